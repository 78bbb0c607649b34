//! What a connection owns, and the requests that any connection may make.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use hidra_core::errno::only_flags;
use hidra_core::membership::Owner;
use hidra_socket::{NR_MAP, NR_READ};
use hidra_uapi as uapi;
use nix::errno::Errno;
use nix::Result;

use super::port::Port;
use super::{Call, Peer};
use crate::node::{refused, Beacon, LocalNode, Roster};

/// Dropping it reports its owner's death.
pub struct Session {
    node: Arc<LocalNode>,
    peer: Peer,
    owner: Owner,
    beacon: Arc<Beacon>,
    port: Option<Port>,
}

impl Session {
    pub fn open(node: Arc<LocalNode>, peer: Peer) -> Result<Self> {
        let beacon = Arc::new(Beacon::new()?);
        Ok(Self { owner: node.add_reader(beacon.clone()), node, peer, beacon, port: None })
    }

    pub fn answer(&mut self, call: &mut Call) -> Result<()> {
        let (node, peer, owner) = (&self.node, &self.peer, self.owner);
        match call.number {
            NR_READ => call.serve(|event, _| node.read_event(owner).map(|next| *event = next)),
            NR_MAP => call.serve(|number: &mut u32, call| {
                call.returned = Some(match *number {
                    uapi::MAP_LEASE_PAGE => node.lease_page.share()?,
                    uapi::MAP_PORT_PAGE => self.port()?.share_page()?,
                    _ => return Err(Errno::EINVAL),
                });
                Ok(())
            }),
            uapi::NR_VERSION => call.serve(|version, _| {
                *version = uapi::Version { abi: uapi::ABI_VERSION, backend: uapi::BACKEND_DAEMON };
                Ok(())
            }),
            uapi::NR_UP => call.serve(|up: &mut uapi::Up, call| {
                peer.require_admin()?;
                let nodes = call.read_array(up.node_count, uapi::MAX_NODES)?;
                let keys = call.read_keys(up.key_count)?;
                let roster = read_roster(call, nodes, up.second_link)?;
                node.up(up, &roster, &keys.0, call.received.take().ok_or(Errno::EBADF)?.into())
            }),
            uapi::NR_SET_KEYS => call.serve(|request: &mut uapi::SetKeys, call| {
                peer.require_admin()?;
                let keys = call.read_keys(request.key_count)?;
                node.command(|it, now| it.set_keys(now, request, &keys.0))
            }),
            uapi::NR_RECONFIGURE => call.serve(|request: &mut uapi::Reconfigure, call| {
                peer.require_admin()?;
                let nodes = call.read_array(request.node_count, uapi::MAX_NODES)?;
                let roster = read_roster(call, nodes, request.second_link)?;
                node.reconfigure(request, &roster)
            }),
            uapi::NR_FORCE_QUORUM => call.serve(|request, _| {
                peer.require_admin()?;
                node.command(|it, now| it.force_quorum(now, request))
            }),
            uapi::NR_LINK_LIST => call.serve(|request: &mut uapi::LinkList, call| {
                // Made beforehand, so that no heartbeat waits for the allocator.
                let mut list = Vec::with_capacity(uapi::MAX_NODES * uapi::MAX_LINKS);
                node.inspect(|it, now| list.extend(it.link_entries(now)));
                call.write_array(request.capacity, &list).map(|count| request.count = count)
            }),
            uapi::NR_DOWN => call.serve(|down: &mut uapi::Down, _| {
                peer.require_admin()?;
                only_flags(down.flags, 0).map(|()| node.down()).map_err(refused)
            }),
            uapi::NR_STATUS => call.serve(|status, _| {
                node.inspect(|it, _| it.status(crate::sys::clocks(), status));
                Ok(())
            }),
            uapi::NR_COUNTERS => call.serve(|counters, _| {
                node.inspect(|it, now| it.counters(now, counters));
                node.transport(|path, _| path.exchange.tally().add_to(counters));
                Ok(())
            }),
            uapi::NR_REWIND => call.serve(|request, _| node.rewind(owner, request)),
            uapi::NR_STEP_REGISTER => call.serve(|request, _| {
                peer.require_admin()?;
                node.inspect(|it, _| it.register(owner, peer.caller.pid, request)).map_err(refused)
            }),
            uapi::NR_STEP_COMPLETE => {
                call.serve(|request, _| node.command(|it, now| it.complete(now, owner, request)))
            }
            uapi::NR_STEP_DROP => {
                call.serve(|request, _| node.command(|it, now| it.unregister(now, owner, request)))
            }
            uapi::NR_PORT_OPEN => call.serve(|request, _| self.open_port(request)),
            uapi::NR_PORT_CLOSE..=uapi::NR_GROUP_LEAVE => self.port()?.answer(call),
            uapi::NR_PORT_LIST => call.serve(|request: &mut uapi::PortList, call| {
                peer.require_port_user(node)?;
                let list = node.transport(|path, _| Vec::from_iter(path.exchange.ports()));
                call.write_array(request.capacity, &list).map(|count| request.count = count)
            }),
            uapi::NR_GROUP_LIST => call.serve(|request: &mut uapi::GroupList, call| {
                peer.require_port_user(node)?;
                let name = request.name;
                let list = node.transport(|path, _| Vec::from_iter(path.exchange.members_of(name)));
                call.write_array(request.capacity, &list).map(|count| request.count = count)
            }),
            _ => Err(Errno::ENOTTY),
        }
    }

    fn port(&self) -> Result<&Port> {
        self.port.as_ref().ok_or(Errno::ENOTCONN)
    }

    fn open_port(&mut self, request: &mut uapi::PortOpen) -> Result<()> {
        if self.port.is_some() {
            return Err(Errno::EISCONN);
        }
        let port = Port::open(self.node.clone(), &self.peer, self.beacon.clone(), request)?;
        self.node.remove_reader(self.owner);
        // Until now, an event could overwrite what the beacon showed of the port.
        self.port.insert(port).refresh();
        Ok(())
    }
}

/// Takes the addresses that `nodes` have on the second link, if the request names one.
fn read_roster(call: &mut Call, nodes: Vec<uapi::NodeEntry>, second_link: u64) -> Result<Roster> {
    let second_link =
        (second_link != 0).then(|| call.read_array(nodes.len() as u32, uapi::MAX_NODES));
    Ok(Roster { nodes, second_link: second_link.transpose()? })
}

/// The client's end of the beacon.
impl AsFd for Session {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.beacon.as_fd()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.node.release(self.owner);
    }
}
