//! Telling the neighbours where a floating address is.
//!
//! The address is not on the interface that they reach it on. Linux answers their ARP requests all the
//! same, unless `arp_ignore` is set, but never their IPv6 solicitations. So those are answered here.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hidra_cli::Signals;
use nix::sys::socket::{bind, LinkAddr};
use socket2::{Domain, Protocol, Socket, Type};

use super::Address;

/// When the address is announced. A frame may be lost, and a switch's port may still be coming up.
const ANNOUNCEMENTS_MS: [u64; 6] = [0, 50, 250, 1_000, 2_000, 5_000];
const ETHERTYPE_ARP: u16 = 0x0806;
/// Ethernet and IPv4, with the lengths of their addresses.
const ARP_KINDS: [u8; 6] = [0, 1, 8, 0, 6, 4];
const ARP_REQUEST: [u8; 2] = [0, 1];
const ARP_REPLY: [u8; 2] = [0, 2];
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

pub struct Neighbours {
    /// It is a raw socket, which this type reads and writes just as well.
    socket: UdpSocket,
    ip: IpAddr,
    link: LinkAddr,
    answers: bool,
}

impl Neighbours {
    pub fn open(Address { ip, interface, .. }: &Address, link: LinkAddr) -> Result<Self> {
        let is_ignored = |it| {
            fs::read_to_string(format!("/proc/sys/net/ipv4/conf/{it}/arp_ignore"))
                .is_ok_and(|it| it.trim() != "0")
        };
        let answers = ip.is_ipv6() || ["all", interface].into_iter().any(is_ignored);
        let socket = match *ip {
            IpAddr::V4(_) => {
                // Without a protocol it receives nothing.
                let protocol = answers.then_some(i32::from(ETHERTYPE_ARP.to_be()).into());
                let socket = Socket::new(Domain::PACKET, Type::RAW, protocol)?;
                bind(socket.as_raw_fd(), &link)?;
                socket
            }
            IpAddr::V6(ip) => {
                let socket = Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6))?;
                socket.bind_device(Some(interface.as_bytes()))?;
                socket.bind(&SocketAddrV6::new(ip, 0, 0, 0).into())?;
                socket.set_multicast_hops_v6(255)?;
                socket.set_unicast_hops_v6(255)?;
                socket.set_multicast_loop_v6(false)?;
                let solicited = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0).to_bits()
                    | ip.to_bits() & 0xff_ffff;
                socket
                    .join_multicast_v6(&solicited.into(), link.ifindex() as u32)
                    .context("cannot use IPv6 there")?;
                socket
            }
        };
        socket.set_nonblocking(true)?;
        Ok(Self { socket: socket.into(), ip: *ip, link, answers })
    }

    /// Goes on until it is asked to stop.
    pub fn serve(&self, signals: &Signals) -> Result<()> {
        let began = Instant::now();
        let mut due =
            ANNOUNCEMENTS_MS.into_iter().map(|it| began + Duration::from_millis(it)).peekable();
        loop {
            if due.next_if(|it| *it <= Instant::now()).is_some() {
                self.announce();
            }
            let limit = due.peek().map(|it| it.saturating_duration_since(Instant::now()));
            if signals.sleep(self.answers.then(|| self.socket.as_fd()), limit)?.stop {
                return Ok(());
            }
            self.answer();
        }
    }

    fn announce(&self) {
        match self.ip {
            IpAddr::V4(ip) => {
                self.send_arp(ip, ARP_REQUEST, [&[0xff; 6][..], &ip.octets()].concat())
            }
            IpAddr::V6(ip) => self.advertise(ip, ALL_NODES, OVERRIDE),
        }
    }

    fn answer(&self) -> Option<()> {
        let mut packet = [0; 128];
        match self.ip {
            IpAddr::V4(ip) => {
                let length = self.socket.recv(&mut packet).ok()?;
                let arp = packet[..length]
                    .get(14..42)
                    .filter(|it| it[..6] == ARP_KINDS && it[6..8] == ARP_REQUEST)?;
                // An announcement is no question.
                (arp[24..] == ip.octets() && arp[14..18] != ip.octets())
                    .then(|| self.send_arp(ip, ARP_REPLY, arp[8..18].into()))
            }
            IpAddr::V6(ip) => {
                let (length, SocketAddr::V6(from)) = self.socket.recv_from(&mut packet).ok()?
                else {
                    return None;
                };
                packet[..length]
                    .get(..24)
                    .filter(|it| it[..2] == [SOLICITATION, 0] && it[8..] == ip.octets())?;
                match from.ip().is_unspecified() {
                    true => self.advertise(ip, ALL_NODES, OVERRIDE),
                    false => self.advertise(ip, *from.ip(), SOLICITED | OVERRIDE),
                }
                Some(())
            }
        }
    }

    /// `target` is an Ethernet address and an IP address.
    fn send_arp(&self, ip: Ipv4Addr, operation: [u8; 2], target: Vec<u8>) {
        let own = self.link.addr().unwrap_or_default();
        let header = [&target[..6], &own, &ETHERTYPE_ARP.to_be_bytes()].concat();
        let _ = self
            .socket
            .send(&[&header[..], &ARP_KINDS, &operation, &own, &ip.octets(), &target].concat());
    }

    /// The kernel adds the checksum.
    fn advertise(&self, ip: Ipv6Addr, to: Ipv6Addr, flags: u8) {
        let own = self.link.addr().unwrap_or_default();
        let message =
            [&[ADVERTISEMENT, 0, 0, 0, flags, 0, 0, 0][..], &ip.octets(), &[2, 1], &own].concat();
        let _ =
            self.socket.send_to(&message, SocketAddrV6::new(to, 0, 0, self.link.ifindex() as u32));
    }
}
