//! For a driver whose programs send and receive through shared memory, without asking it.
//!
//! Such a program accepts its own messages, so it is *lent* some of a flow's credit. A flow does not
//! end while it has a loan out, and so what was accepted arrives before the notice of its port's end.
//! The driver takes all of a port's loans back before any other request on the port, and soon after the
//! port is fenced.

use super::inbox::PendingRead;
use super::outflows::Outflows;
use super::send_buffer::{leading_run, SendBuffer};
use super::{Memory, Transport};
use crate::errno::Errno;
use crate::node::{NodeId, NodeSet};
use crate::time::Instant;
use crate::uapi::{self, Address, Outgoing};
use crate::wire::data::Flow;

impl<T> Transport<T> {
    /// Lends up to `most` of the credit from `port` to `to`, and returns how much. There is none if
    /// either end is gone, or they have no flow.
    pub fn lend(&mut self, now: Instant, port: u32, to: Address, most: usize) -> Option<usize> {
        self.ports.usable_port(now, port).ok()?;
        let most = most.min(self.ports.outbound_room(port, most));
        self.outflows_to(to)?.lend(Flow { from: port, to: to.port }, most)
    }

    /// Takes back what is unspent of a loan.
    pub fn repay(&mut self, now: Instant, port: u32, to: Address, amount: usize) {
        if let Some(outflows) = self.outflows_to(to) {
            outflows.repay(Flow { from: port, to: to.port }, amount);
        }
        self.endpoint.iter_mut().for_each(|endpoint| endpoint.sweep_later(now));
    }

    /// Queues messages that loans have paid for. Those of a flow that has ended are lost with it.
    /// `memory` must not make it wait.
    pub fn send_on_loan(
        &mut self,
        now: Instant,
        memory: &mut impl Memory,
        port: u32,
        mut messages: &[Outgoing],
    ) {
        while let (run @ [first, ..], cost) = leading_run(messages, usize::MAX) {
            messages = messages.get(run.len()..).unwrap_or_default();
            let flow = Flow { from: port, to: first.to.port };
            let serial = self.outflows_to(first.to).and_then(|it| it.spend_loan(flow, cost));
            let Some((node, serial)) = NodeId::new(first.to.node).zip(serial) else { continue };
            self.ports.recharge_outbound(port, 0, cost);
            let whole = SendBuffer::copy(memory, run)
                .and_then(|it| (it.count == run.len()).then_some(it).ok_or(Errno::BadAddress));
            if self.enqueue(now, (node, flow, serial), cost, whole).is_err() {
                // Nothing may follow a message that was accepted and is lost.
                self.outflows_to(first.to).into_iter().for_each(|it| it.cancel_loans(flow));
                self.fence(port, uapi::GONE_OVERFLOW);
            }
        }
        let _ = self.note_wait(port, Ok(()));
    }

    /// Gives `take` the messages at the front of the port's inbox, as far as they fit in `room`. It
    /// stops at a notice, since reading one changes what the port may do.
    pub fn take_messages(
        &mut self,
        now: Instant,
        port: u32,
        mut room: usize,
        mut take: impl FnMut(&[u8]),
    ) {
        while let Ok(pending @ PendingRead::Messages { .. }) = self.ports.begin_read(port) {
            let portion = pending.portion(room, u32::MAX);
            take(pending.bytes().get(..portion.bytes).unwrap_or_default());
            room = room.saturating_sub(portion.bytes);
            let is_whole = portion.bytes == pending.bytes().len();
            self.end_read(now, port, pending, portion);
            if !is_whole {
                break;
            }
        }
    }

    /// Whether a sender's node is still in the view. If not, the driver must drop its unread messages.
    pub fn has_member(&self, from: Address) -> bool {
        self.member_at(from).is_some()
    }

    /// Has a port's notices say that the driver has dropped messages from these nodes.
    pub fn blame_departures(&mut self, port: u32, nodes: NodeSet) {
        if let Some(port) = self.ports.open_port(port) {
            nodes.into_iter().for_each(|node| port.inbox.blame_departure(node.get()));
        }
    }

    fn member_at(&self, address: Address) -> Option<NodeId> {
        let view = &self.endpoint.as_ref()?.view;
        NodeId::new(address.node).filter(|&id| {
            view.members.contains(id) && [0, view.entries[id].joined].contains(&address.joined)
        })
    }

    fn outflows_to(&mut self, to: Address) -> Option<&mut Outflows> {
        let node = self.member_at(to)?;
        Some(&mut self.endpoint.as_mut()?.known_peer(node)?.outflows)
    }
}
