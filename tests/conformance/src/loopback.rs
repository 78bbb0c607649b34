//! The daemons' network. Addresses are local to a node, so each can be told that the others are at
//! a relay, which cuts links with no privilege.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result};
use hidra::NodeId;
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};

use crate::plan::{Plan, HOSTS};

/// Below the ports that Linux hands out by itself.
static NEXT_UDP_PORT: AtomicU16 = AtomicU16::new(7400);

/// A node, and one of its links.
type Plug = (NodeId, u32);

pub struct Loopback {
    /// By the node whose configuration has the address, and the plug that it leads to.
    addresses: BTreeMap<(NodeId, Plug), SocketAddr>,
    unplugged: Arc<Mutex<BTreeSet<Plug>>>,
    /// Closing it ends the relay.
    _shutdown: UnixStream,
}

/// One UDP port of the relay.
struct Hop {
    socket: UdpSocket,
    ends: [Plug; 2],
    to: SocketAddr,
}

impl Loopback {
    pub fn new(plan: &Plan) -> Result<Self> {
        let (mut addresses, mut hops) = (BTreeMap::new(), Vec::new());
        for (id, link) in
            HOSTS.into_iter().flat_map(|id| (1..=plan.links).map(move |link| (id, link)))
        {
            let real = bind_pair()?[0].local_addr()?;
            for sender in HOSTS {
                let mut address = real;
                if plan.is_faulty && sender != id {
                    let pair = bind_pair()?;
                    address = pair[0].local_addr()?;
                    hops.extend(pair.into_iter().zip(real.port()..).map(|(socket, port)| Hop {
                        socket,
                        ends: [(sender, link), (id, link)],
                        to: (real.ip(), port).into(),
                    }));
                }
                addresses.insert((sender, (id, link)), address);
            }
        }
        let (_shutdown, far_end) = UnixStream::pair()?;
        let unplugged = Arc::<Mutex<_>>::default();
        let shared = unplugged.clone();
        thread::spawn(move || relay(&hops, &shared, &far_end).expect("the relay works"));
        Ok(Self { addresses, unplugged, _shutdown })
    }

    /// Where `sender` is to look for a node on a link.
    pub fn address(&self, sender: NodeId, plug: Plug) -> SocketAddr {
        self.addresses[&(sender, plug)]
    }

    pub fn set_plugged(&self, plug: Plug, is_plugged: bool) {
        let mut unplugged = self.unplugged.lock().expect("the relay works");
        match is_plugged {
            true => unplugged.remove(&plug),
            false => unplugged.insert(plug),
        };
    }
}

fn relay(hops: &[Hop], unplugged: &Mutex<BTreeSet<Plug>>, shutdown: &UnixStream) -> Result<()> {
    let sources = hops.iter().map(|hop| hop.socket.as_fd()).chain([shutdown.as_fd()]);
    let mut fds = Vec::from_iter(sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
    let mut buffer = vec![0; 1 << 16];
    while fds[hops.len()].any() == Some(false) {
        poll(&mut fds, PollTimeout::NONE)?;
        let unplugged = unplugged.lock().expect("the test has not failed");
        for (hop, _) in hops.iter().zip(&fds).filter(|(_, fd)| fd.any() == Some(true)) {
            let length = hop.socket.recv(&mut buffer)?;
            if !hop.ends.iter().any(|end| unplugged.contains(end)) {
                hop.socket.send_to(&buffer[..length], hop.to)?;
            }
        }
    }
    Ok(())
}

/// Two consecutive ports that no other cluster is given, on an address that is this process's alone.
fn bind_pair() -> Result<[UdpSocket; 2]> {
    let host = Ipv4Addr::from_bits(Ipv4Addr::new(127, 64, 0, 0).to_bits() | std::process::id());
    let bind = |port: u16| UdpSocket::bind((host, port)).ok();
    let mut candidates = (0..1000).map(|_| NEXT_UDP_PORT.fetch_add(2, Ordering::Relaxed));
    candidates.find_map(|port| Some([bind(port)?, bind(port + 1)?])).context("loopback is down")
}
