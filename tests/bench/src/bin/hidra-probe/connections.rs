//! The connections between two guests, behind one interface. The server is guest 2.

use std::io::{IoSlice, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::AsRawFd;

use anyhow::{bail, Result};
use hidra::{Address, Deliveries, Delivery, Inbox, Message, Port, PortOptions, Wait};
use nix::libc;
use nix::sys::socket::{sendmmsg, MsgFlags, MultiHeaders};
use socket2::{Domain, SockAddr, SockAddrStorage, Socket, Type};

const SERVER: u8 = 2;
const SERVICE: u16 = 4000;
/// One that HIDRA does not use.
const ETHER_TYPE: u16 = 0x88b7;
const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Protocol {
    Hidra,
    Tcp,
    /// A stream, which keeps no boundaries.
    Tipc,
    /// `SOCK_SEQPACKET`, which does.
    TipcPackets,
    /// Bare Ethernet frames, which nothing repeats.
    Raw,
}

pub trait Connection {
    /// Sends `count` messages of these bytes, with as few calls as can keep them apart.
    fn send(&mut self, message: &[u8], count: usize) -> Result<()>;
    /// Waits for bytes, and says how many came.
    fn receive(&mut self) -> Result<usize>;

    /// The one and then the other, in as few calls as it can.
    fn send_and_receive(&mut self, message: &[u8]) -> Result<usize> {
        self.send(message, 1).and_then(|()| self.receive())
    }
}

impl Protocol {
    /// With `is_prompt`, TCP does not wait to fill a segment.
    pub fn open(self, is_server: bool, is_prompt: bool) -> Result<Box<dyn Connection>> {
        let server = match self {
            Self::Hidra => return Ok(Box::new(HidraConnection::open(is_server)?)),
            Self::Raw => return Ok(Box::new(RawConnection::open(is_server)?)),
            Self::Tcp => SocketAddrV4::new(Ipv4Addr::new(10, 0, 0, SERVER), SERVICE).into(),
            Self::Tipc | Self::TipcPackets => tipc_service(),
        };
        let kind = if self == Self::TipcPackets { Type::SEQPACKET } else { Type::STREAM };
        let mut socket = Socket::new(server.domain(), kind, None)?;
        if is_server {
            socket.set_reuse_address(true)?;
            socket.bind(&server)?;
            socket.listen(1)?;
            println!("ready");
            socket = socket.accept()?.0;
        } else {
            // TIPC's directory hears of the server a moment after that is ready.
            while let Err(error) = socket.connect(&server) {
                if error.raw_os_error() != Some(libc::EHOSTUNREACH) {
                    return Err(error.into());
                }
            }
        }
        if self == Self::Tcp {
            socket.set_tcp_nodelay(is_prompt)?;
        }
        Ok(Box::new(SocketConnection { socket, buffer: vec![0; BUFFER_BYTES] }))
    }
}

struct HidraConnection {
    port: Port,
    inbox: Inbox,
    peer: Address,
}

impl HidraConnection {
    fn open(is_server: bool) -> Result<Self> {
        let port = Port::open(PortOptions::default().service(if is_server { SERVICE } else { 0 }))?;
        if is_server {
            println!("ready");
        }
        let peer = Address::service(SERVER.into(), SERVICE);
        Ok(Self { port, inbox: Inbox::with_capacity(BUFFER_BYTES), peer })
    }
}

impl Connection for HidraConnection {
    fn send(&mut self, message: &[u8], count: usize) -> Result<()> {
        let (batch, mut sent) = (vec![Message::new(self.peer, message); count], 0);
        while sent < count {
            sent += self.port.send_many(&batch[sent..], Wait::Forever)?;
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<usize> {
        count(self.port.receive(&mut self.inbox, Wait::Forever)?, &mut self.peer)
    }

    fn send_and_receive(&mut self, message: &[u8]) -> Result<usize> {
        let Self { port, inbox, peer } = self;
        count(port.send_and_receive(*peer, message, inbox, Wait::Forever)?, peer)
    }
}

/// The bytes of some messages, whose sender becomes the `peer`.
fn count(deliveries: Deliveries, peer: &mut Address) -> Result<usize> {
    let mut total = 0;
    for delivery in deliveries {
        let Delivery::Message { from, bytes } = delivery else { bail!("{delivery:?}") };
        (*peer, total) = (from, total + bytes.len());
    }
    Ok(total)
}

struct SocketConnection {
    socket: Socket,
    buffer: Vec<u8>,
}

impl Connection for SocketConnection {
    fn send(&mut self, message: &[u8], count: usize) -> Result<()> {
        if count == 1 {
            return Ok(self.socket.write_all(message)?);
        }
        let (slices, nowhere) = (vec![[IoSlice::new(message)]; count], vec![None::<()>; count]);
        let mut headers = MultiHeaders::preallocate(count, None);
        sendmmsg(self.socket.as_raw_fd(), &mut headers, &slices, nowhere, [], MsgFlags::empty())?;
        Ok(())
    }

    fn receive(&mut self) -> Result<usize> {
        match self.socket.read(&mut self.buffer)? {
            0 => bail!("the other end has closed"),
            length => Ok(length),
        }
    }
}

struct RawConnection {
    socket: Socket,
    peer: SockAddr,
}

impl RawConnection {
    fn open(is_server: bool) -> Result<Self> {
        let socket = Socket::new(Domain::PACKET, Type::DGRAM, None)?;
        let peer = address_of(libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: ETHER_TYPE.to_be(),
            sll_ifindex: nix::net::if_::if_nametoindex("eth0")? as i32,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 6,
            sll_addr: [2, 0, 0, 0, 0, if is_server { 1 } else { SERVER }, 0, 0],
        });
        // Binding takes only the interface and the EtherType from an address.
        socket.bind(&peer)?;
        if is_server {
            println!("ready");
        }
        Ok(Self { socket, peer })
    }
}

impl Connection for RawConnection {
    fn send(&mut self, message: &[u8], count: usize) -> Result<()> {
        Ok((0..count).try_for_each(|_| self.socket.send_to(message, &self.peer).map(drop))?)
    }

    fn receive(&mut self) -> Result<usize> {
        Ok(self.socket.read(&mut [0; 1500])?)
    }
}

/// `struct sockaddr_tipc`, as the address of a service.
#[repr(C)]
struct TipcService {
    family: u16,
    address_type: u8,
    scope: i8,
    service: u32,
    instance: u32,
    domain: u32,
}

fn tipc_service() -> SockAddr {
    const TIPC_SERVICE_ADDR: u8 = 2;
    const TIPC_CLUSTER_SCOPE: i8 = 2;
    address_of(TipcService {
        family: libc::AF_TIPC as u16,
        address_type: TIPC_SERVICE_ADDR,
        scope: TIPC_CLUSTER_SCOPE,
        service: SERVICE.into(),
        instance: 1,
        domain: 0,
    })
}

/// `T` is one of the two `sockaddr` types above.
fn address_of<T>(address: T) -> SockAddr {
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: Each of them is valid when zeroed, fits the storage, and starts with its family.
    unsafe {
        *storage.view_as::<T>() = address;
        SockAddr::new(storage, size_of::<T>() as libc::socklen_t)
    }
}
