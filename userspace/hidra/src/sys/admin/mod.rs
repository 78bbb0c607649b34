//! What starting a node asks of the host: its interfaces, groups, files and watchdog.

pub mod watchdog;

use std::fs::{self, File};
use std::io;
use std::mem::offset_of;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::Group;
use nix::{libc, Result};

use crate::{Interface, NodeAddress};

/// The Ethernet interfaces of this network namespace.
pub fn interfaces() -> Result<Vec<Interface>> {
    let ethernet = nix::ifaddrs::getifaddrs()?.filter_map(|entry| {
        let link = *entry.address?.as_link_addr()?;
        let mac = link.addr().filter(|_| link.hatype() == libc::ARPHRD_ETHER)?;
        let is_up = entry.flags.contains(nix::net::if_::InterfaceFlags::IFF_UP);
        let (name, index) = (entry.interface_name, link.ifindex() as u32);
        Some(Interface { master: master_of(&name, index), name, index, mac, is_up })
    });
    Ok(ethernet.collect())
}

/// The bridge, bond or the like that takes an interface's frames. A VRF takes none.
fn master_of(name: &str, index: u32) -> Option<String> {
    let read = |file| fs::read_to_string(format!("/sys/class/net/{name}/{file}")).ok();
    // The sysfs that is mounted may be another namespace's.
    read("ifindex").filter(|text| text.trim() == index.to_string())?;
    let master = read("master/uevent").filter(|text| !text.contains("DEVTYPE=vrf"))?;
    master.lines().find_map(|line| line.strip_prefix("INTERFACE=")).map(Into::into)
}

/// An interface's MTU. Unlike sysfs, the ioctl always answers for the caller's namespace.
pub fn mtu(interface: &Interface) -> io::Result<u32> {
    let socket = UnixDatagram::unbound()?;
    let mut request = [0u8; size_of::<libc::ifreq>()];
    let name = &interface.name.as_bytes()[..interface.name.len().min(libc::IFNAMSIZ - 1)];
    request[..name.len()].copy_from_slice(name);
    // SAFETY: SIOCGIFMTU reads and writes one `ifreq`, and follows no pointer in it.
    Errno::result(unsafe {
        libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, request.as_mut_ptr())
    })?;
    let value = request[offset_of!(libc::ifreq, ifr_ifru)..].first_chunk();
    Ok(u32::from_ne_bytes(*value.expect("the union holds an int")))
}

/// Whether this host has the address. Binding would not tell, since `ip_nonlocal_bind` allows any.
pub fn is_local(address: IpAddr) -> bool {
    let ip = |entry: nix::ifaddrs::InterfaceAddress| {
        let v4 = entry.address?.as_sockaddr_in().map(|it| IpAddr::from(it.ip()));
        v4.or(entry.address?.as_sockaddr_in6().map(|it| it.ip().into()))
    };
    // The loopback interface answers to all of 127.0.0.0/8.
    let covers = |own: IpAddr| {
        own == address || [own, address].iter().all(|it| it.is_ipv4() && it.is_loopback())
    };
    nix::ifaddrs::getifaddrs().is_ok_and(|all| all.filter_map(ip).any(covers))
}

/// Whether something holds one of the two UDP ports of the address.
pub fn is_taken(address: NodeAddress) -> bool {
    let NodeAddress::Udp(udp) = address else { return false };
    (udp.port()..=udp.port() + 1).any(|port| UdpSocket::bind((udp.ip(), port)).is_err())
}

/// The id of the group with this name.
pub fn group_id(name: &str) -> Result<Option<u32>> {
    Ok(Group::from_name(name)?.map(|group| group.gid.as_raw()))
}

/// Opens a file for reading and writing. If it or its directories are new, they survive a crash.
pub fn create_durably(path: &Path) -> io::Result<File> {
    let path = std::path::absolute(path)?;
    let directories = || path.ancestors().skip(1);
    let missing = directories().take_while(|directory| !directory.exists()).count();
    directories().take(1).try_for_each(fs::create_dir_all)?;
    let mut options = File::options();
    let file = options.read(true).write(true).create(true).mode(0o600).open(&path)?;
    directories().take(missing + 1).try_for_each(|directory| File::open(directory)?.sync_all())?;
    Ok(file)
}

/// Takes a lock that lasts until the file's last holder closes it, and says whether it could.
/// nix's `Flock` would not do: it unlocks on drop, while the node still has the file.
pub fn try_lock(file: &File) -> io::Result<bool> {
    // SAFETY: `flock` touches no memory.
    match Errno::result(unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) }) {
        Ok(_) => Ok(true),
        Err(Errno::EWOULDBLOCK) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}
