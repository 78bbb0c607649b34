//! What an ORB's event loop has around it in the simulator.

use std::time::Duration;

use hidra_core::errno::Errno;
use hidra_core::membership::Cursor;
use hidra_core::uapi::{self, GroupJoin, GroupLeave, PortCheckIn, StepComplete};
use hidra_orb_core::replication::{Execution, ExecutionResult, Servants};
use hidra_orb_core::{Delivery, Error, Failure, NodeEvent, Peer, Platform, RebuildStep};
use hidra_orb_core::{Refusal, Transport};

use super::process::{may_serve, owner_of, peer_of, port_of};
use crate::port::Port;
use crate::World;

/// The fields are those of a [`Process`](super::Process).
pub(super) struct Simulated<'a> {
    pub world: &'a mut World,
    pub port: Port,
    pub registration: u32,
    pub cursor: &'a mut Cursor,
    pub deliveries: &'a mut Option<Vec<(uapi::Delivery, Vec<u8>)>>,
    pub servants: &'a mut dyn Servants,
}

impl Platform for Simulated<'_> {
    fn transport(&mut self) -> impl Transport + '_ {
        PortTransport(self.world, self.port)
    }

    fn receive(&mut self, mut deliver: impl FnMut(&mut Self, Delivery)) -> Result<(), Failure> {
        let capacity = self.world.rng.u32(..2_000);
        for (delivery, bytes) in self.world.receive(self.port, capacity).or(Err("it has ended"))? {
            let uapi::Delivery { kind, membership, stamp, reason, .. } = delivery;
            if kind == uapi::DELIVERY_FENCED {
                return Err("it is fenced".into());
            } else if let Some(deliveries) = self.deliveries {
                deliveries.push((delivery, bytes));
                continue;
            }
            let peer = peer_of(delivery.address.into());
            let was_fenced = ![uapi::GONE_CLOSED, uapi::GONE_DIED].contains(&reason);
            let delivery = match kind {
                uapi::DELIVERY_MESSAGE => Delivery::Message { from: peer, bytes: &bytes },
                uapi::DELIVERY_GONE => Delivery::Gone { peer, was_fenced },
                uapi::DELIVERY_JOINED => Delivery::Joined { membership, peer, stamp },
                uapi::DELIVERY_LEFT => Delivery::Left { membership, peer, stamp },
                _ => continue,
            };
            deliver(self, delivery);
        }
        Ok(())
    }

    fn node_events(&mut self) -> Result<Vec<NodeEvent>, Failure> {
        let (world, node, owner) = (&mut *self.world, self.port.node, owner_of(self.port));
        let mut events = Vec::new();
        while let Some((event, next)) =
            world.membership(node).peek(world.clock(node), owner, *self.cursor)
        {
            *self.cursor = next;
            if [uapi::EVENT_OPEN, uapi::EVENT_RESUMED].contains(&event.kind) {
                events.push(NodeEvent::Lease);
            } else if event.kind == uapi::EVENT_RUN_STEP {
                world.with_membership(node, |it, _| it.consume(&event));
                let status = world.status(node);
                let members = status.members[..status.member_count as usize].iter();
                let members = members.map(|it| (it.id, it.joined)).collect();
                events.push(NodeEvent::Step(RebuildStep { view: event.view, members }));
            }
        }
        Ok(events)
    }

    fn complete_step(&mut self, view: u32) -> Result<(), Failure> {
        let (owner, done) =
            (owner_of(self.port), StepComplete { registration: self.registration, view, flags: 0 });
        // It is refused if it comes too late.
        let _ =
            self.world.with_membership(self.port.node, |it, now| it.complete(now, owner, &done));
        Ok(())
    }

    fn check_in(&mut self) -> Result<(), Failure> {
        let Port { node, number, .. } = self.port;
        let _ = self
            .world
            .transport(node, |it, now| it.check_in(now, number, &PortCheckIn { flags: 0 }));
        Ok(())
    }

    fn member_until(&self) -> Option<Duration> {
        let page = self.world.membership(self.port.node).lease_page();
        let is_member = self.world.joined(self.port.node) == Some(self.port.joined);
        is_member.then(|| Duration::from_nanos(page.member_until_ns))
    }
}

impl Servants for Simulated<'_> {
    fn execute(&mut self, name: &str, execution: Execution) -> ExecutionResult {
        self.servants.execute(name, execution)
    }

    fn apply(&mut self, name: &str, format: u32, update: &[u8]) -> Result<(), Error> {
        self.servants.apply(name, format, update)
    }
}

pub(super) struct PortTransport<'a>(pub &'a mut World, pub Port);

impl Transport for PortTransport<'_> {
    fn view(&self) -> u32 {
        self.0.membership(self.1.node).lease_page().view as u32
    }

    fn send(&mut self, messages: &[(Peer, &[u8])]) -> Result<usize, Refusal> {
        let (to, messages): (Vec<_>, Vec<_>) =
            messages.iter().map(|&(to, bytes)| (port_of(to), bytes.to_vec())).unzip();
        let sent = self.0.send_each(self.1, to, &messages);
        sent.map(|count| count as usize).map_err(|errno| match errno {
            Errno::WouldBlock => Refusal::Blocked,
            Errno::NodeGone | Errno::UnknownNode => Refusal::Absent,
            Errno::PortClosed => Refusal::Closed,
            _ => Refusal::Other,
        })
    }

    fn may_serve(&self) -> bool {
        may_serve(self.0, self.1)
    }

    fn has_node(&self, node: u32) -> bool {
        let status = self.0.status(self.1.node);
        status.members[..status.member_count as usize].iter().any(|member| member.id == node)
    }

    fn join(&mut self, group: &str) -> Result<u32, Error> {
        let mut request = GroupJoin { name: name_of(group), flags: 0, membership: 0 };
        let (Port { node, number, .. }, scarcity) =
            (self.1, std::mem::take(&mut self.0.alloc_failure_rate));
        let joined = self.0.transport(node, |it, now| it.join(now, number, &mut request));
        self.0.alloc_failure_rate = scarcity;
        joined.map(|()| request.membership).map_err(|errno| Error::failed(format!("{errno:?}")))
    }

    /// No run uses up a node's share.
    fn join_reserved(&mut self, group: &str) -> Result<u32, Error> {
        self.join(group)
    }

    fn leave(&mut self, membership: u32) {
        let Port { node, number, .. } = self.1;
        let _ = self.0.transport(node, |it, now| it.leave(now, number, &GroupLeave { membership }));
    }

    fn members(&self, group: &str) -> Vec<Peer> {
        let members = self.0.group_members(self.1.node).into_iter();
        members
            .filter(|it| it.name == name_of(group))
            .map(|it| peer_of(it.address.into()))
            .collect()
    }
}

fn name_of(group: &str) -> [u8; uapi::NAME_BYTES] {
    std::array::from_fn(|place| group.as_bytes().get(place).copied().unwrap_or(0))
}
