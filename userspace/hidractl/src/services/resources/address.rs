//! A floating IP address.
//!
//! It is on a TUN interface of its own, which the kernel removes when the last descriptor for it is
//! closed. So it ends with its process, and has no lifetime that could run out by mistake. Linux takes
//! packets for any of its addresses on any interface, so none passes through that one.

use std::fs::File;
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use anyhow::{bail, ensure, Context, Result};
use netlink_packet_core::{
    NetlinkMessage, NetlinkPayload, NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE, NLM_F_REQUEST,
};
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};
use netlink_packet_route::route::{
    RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use nix::errno::Errno;
use nix::ifaddrs::{getifaddrs, InterfaceAddress};
use nix::libc;
use nix::net::if_::{if_nametoindex, InterfaceFlags};
use nix::sys::socket::{self, LinkAddr, MsgFlags, SockFlag, SockProtocol, SockType};
use serde::{Deserialize, Serialize};

/// The route to the address's subnet gives way to any that the node has already.
const ROUTE_METRIC: u32 = 4096;

#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    pub ip: IpAddr,
    pub prefix: u8,
    pub interface: String,
}

fn bits_of(ip: IpAddr) -> u8 {
    if ip.is_ipv4() {
        32
    } else {
        128
    }
}

fn ip_of(entry: &InterfaceAddress) -> Option<IpAddr> {
    let address = entry.address.as_ref()?;
    address
        .as_sockaddr_in()
        .map(|it| it.ip().into())
        .or(address.as_sockaddr_in6().map(|it| it.ip().into()))
}

impl Address {
    pub fn parse(text: &str) -> Result<(IpAddr, u8), &'static str> {
        let advice = "write an address with the length of its prefix, like 192.0.2.10/24";
        let (ip, prefix) = text.split_once('/').ok_or(advice)?;
        let (ip, prefix): (IpAddr, u8) = ip.parse().ok().zip(prefix.parse().ok()).ok_or(advice)?;
        let is_link_local = matches!(ip, IpAddr::V6(it) if it.is_unicast_link_local());
        match ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || is_link_local {
            true => Err("an address of this kind cannot move between nodes"),
            false => (1..=bits_of(ip)).contains(&prefix).then_some((ip, prefix)).ok_or(advice),
        }
    }

    /// The interface that the neighbours reach it on, if that works.
    pub fn link(&self) -> Result<Option<LinkAddr>> {
        let entry = getifaddrs()?.find(|it| it.interface_name == self.interface);
        let entry = entry.with_context(|| format!("there is no interface {}", self.interface))?;
        let is_up = entry.flags.contains(InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING);
        ensure!(is_up, "{} is down, or has no carrier", self.interface);
        let has_neighbours =
            !entry.flags.intersects(InterfaceFlags::IFF_NOARP | InterfaceFlags::IFF_LOOPBACK);
        Ok(entry
            .address
            .and_then(|it| it.as_link_addr().copied())
            .filter(|it| has_neighbours && it.halen() == 6))
    }

    pub fn check(&self) -> Result<()> {
        ensure!(self.carrier()?.is_some(), "something has removed it");
        self.link().map(drop)
    }

    fn carrier(&self) -> Result<Option<String>> {
        Ok(getifaddrs()?.find(|it| ip_of(it) == Some(self.ip)).map(|it| it.interface_name))
    }

    /// The node has the address for as long as this file is open.
    pub fn acquire(&self, alias: String) -> Result<File> {
        if let Some(other) = self.carrier()? {
            bail!("{other} has it already, where it would not end with the lease; remove it there");
        }
        let (tun, index) = create_interface()
            .context("cannot create a TUN interface; is the module `tun` there?")?;
        let family = if self.ip.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };

        let mut link = LinkMessage::default();
        (link.header.index, link.header.flags, link.header.change_mask) =
            (index, LinkFlags::Up, LinkFlags::Up);
        link.attributes.push(LinkAttribute::IfAlias(alias));
        request(RouteNetlinkMessage::SetLink(link), 0).context("cannot bring its interface up")?;

        let mut address = AddressMessage::default();
        (address.header.family, address.header.index) = (family, index);
        (address.header.prefix_len, address.header.flags) =
            (bits_of(self.ip), AddressHeaderFlags::Nodad);
        address.attributes.push(AddressAttribute::Local(self.ip));
        request(RouteNetlinkMessage::NewAddress(address), NLM_F_CREATE)
            .context("the kernel refuses it")?;

        match self.add_route(family) {
            Ok(()) | Err(Errno::EEXIST) => Ok(tun),
            Err(errno) => Err(errno).context("cannot add the route to its subnet"),
        }
    }

    /// The node may have no address of its own in the subnet. An IPv4 route goes with its source.
    fn add_route(&self, family: AddressFamily) -> nix::Result<()> {
        let host_bits = bits_of(self.ip) - self.prefix;
        let subnet: IpAddr = match self.ip {
            _ if host_bits == 0 => return Ok(()),
            IpAddr::V4(ip) => {
                std::net::Ipv4Addr::from_bits(ip.to_bits() >> host_bits << host_bits).into()
            }
            IpAddr::V6(ip) => {
                std::net::Ipv6Addr::from_bits(ip.to_bits() >> host_bits << host_bits).into()
            }
        };
        let mut route = RouteMessage::default();
        route.header = RouteHeader {
            address_family: family,
            destination_prefix_length: self.prefix,
            table: RouteHeader::RT_TABLE_MAIN,
            protocol: RouteProtocol::Static,
            scope: RouteScope::Link,
            kind: RouteType::Unicast,
            ..RouteHeader::default()
        };
        route.attributes = vec![
            RouteAttribute::Destination(subnet.into()),
            RouteAttribute::Oif(if_nametoindex(&*self.interface)?),
            RouteAttribute::Priority(ROUTE_METRIC),
        ];
        route
            .attributes
            .extend(self.ip.is_ipv4().then(|| RouteAttribute::PrefSource(self.ip.into())));
        request(RouteNetlinkMessage::NewRoute(route), NLM_F_CREATE | NLM_F_APPEND)
    }
}

/// Returns its descriptor and its index.
fn create_interface() -> Result<(File, u32)> {
    let tun = File::options().read(true).write(true).open("/dev/net/tun")?;
    // A `struct ifreq`: the name, which the kernel completes, and then the flags.
    let mut request = [0u8; size_of::<libc::ifreq>()];
    request[..7].copy_from_slice(b"hidra%d");
    request[libc::IFNAMSIZ..][..2]
        .copy_from_slice(&((libc::IFF_TUN | libc::IFF_NO_PI) as u16).to_ne_bytes());
    // SAFETY: The call reads and writes one `struct ifreq`, whose size the buffer has.
    Errno::result(unsafe { libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) })?;
    Ok((tun, if_nametoindex(std::ffi::CStr::from_bytes_until_nul(&request)?)?))
}

fn request(message: RouteNetlinkMessage, flags: u16) -> nix::Result<()> {
    let netlink = socket::socket(
        socket::AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkRoute,
    )?;
    let mut message = NetlinkMessage::from(message);
    message.header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    message.finalize();
    let mut buffer = vec![0; 4096];
    message.serialize(&mut buffer);
    socket::send(netlink.as_raw_fd(), &buffer[..message.buffer_len()], MsgFlags::empty())?;
    let length = socket::recv(netlink.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
    match NetlinkMessage::<RouteNetlinkMessage>::deserialize(&buffer[..length]).map(|it| it.payload)
    {
        Ok(NetlinkPayload::Error(answer)) => {
            answer.code.map_or(Ok(()), |code| Err(Errno::from_raw(-code.get())))
        }
        _ => Err(Errno::EPROTO),
    }
}
