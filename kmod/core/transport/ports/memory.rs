//! The memory that is charged to each port, to its user and to the node.

use super::{Caller, Port, Ports};
use crate::transport::limits::{self, Limit};
use crate::transport::shares;

impl<T> Ports<T> {
    /// Whether the port may be charged `more` inbound bytes.
    pub(in super::super) fn fits(&self, number: u32, more: usize, limit: Limit) -> bool {
        let Some(port) = self.table.get(number).filter(|_| more > 0) else { return true };
        let own = || self.held_by(port.opener, |it| it.inbound);
        port.inbound.saturating_add(more) <= limit.port
            && more <= shares::room(port.opener, limit.node, self.inbound, more, own)
    }

    /// Whether the port may be charged the first window of a flow from a member of its groups.
    pub(in super::super) fn fits_reserve(&self, number: u32) -> bool {
        let Limit { port, node } = limits::INBOUND_RESERVE;
        self.table.get(number).is_some_and(|it| {
            it.inbound < port
                && self.inbound < node
                && (it.opener.is_admin || self.held_by(it.opener, |own| own.inbound) < node / 2)
        })
    }

    /// Who opened the port.
    pub(in super::super) fn opener(&self, number: u32) -> Option<Caller> {
        self.table.get(number).map(|port| port.opener)
    }

    /// The sum over all ports of one user.
    fn held_by(&self, user: Caller, amount: impl Fn(&Port<T>) -> usize) -> usize {
        let own = self.table.iter().filter(|(_, port)| port.opener.uid == user.uid);
        own.map(|(_, port)| amount(port)).fold(0, usize::saturating_add)
    }

    /// Replaces an inbound charge to an open port.
    pub(in super::super) fn recharge(&mut self, number: u32, before: usize, after: usize) {
        if let Some(port) = self.open_port(number) {
            port.inbound = port.inbound.saturating_add(after).saturating_sub(before);
            self.inbound = self.inbound.saturating_add(after).saturating_sub(before);
        }
    }

    /// How much more the port may queue for sending. If that is less than it `needs`, it is told
    /// when some has drained.
    pub(in super::super) fn outbound_room(&mut self, number: u32, needs: usize) -> usize {
        let Some(&Port { outbound: port, opener, .. }) = self.table.get(number).map(|it| &**it)
        else {
            return 0;
        };
        let own = || self.held_by(opener, |it| it.outbound);
        let shared = shares::room(opener, limits::OUTBOUND.node, self.outbound, needs, own);
        // Whatever other ports hold, this one can send a little.
        let assured = limits::BASE_WINDOW.saturating_sub(port);
        let room = limits::OUTBOUND.port.saturating_sub(port).min(shared).max(assured);
        self.wants_room |= room < needs;
        room
    }

    /// Replaces an outbound charge. It may outlast its port.
    pub(in super::super) fn recharge_outbound(&mut self, number: u32, before: usize, after: usize) {
        if let Some(port) = self.table.get_mut(number) {
            port.outbound = port.outbound.saturating_add(after).saturating_sub(before);
        }
        self.outbound = self.outbound.saturating_add(after).saturating_sub(before);
        if after < before && core::mem::take(&mut self.wants_room) {
            self.unblock_all();
        }
    }

    pub(in super::super) fn committed(&self) -> usize {
        self.inbound.saturating_add(self.outbound)
    }

    /// The bytes that wait to be read, and to be sent.
    pub(in super::super) fn backlog(&self) -> (usize, usize) {
        (self.unread, self.outbound)
    }
}
