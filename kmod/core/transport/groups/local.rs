//! The memberships of this node's own ports: what they ask for, and what they are told.

use super::table::{Effect, Table};
use crate::errno::Errno;
use crate::map::Map;
use crate::node::NodeId;
use crate::transport::inbox::delivery;
use crate::transport::ports::Ports;
use crate::uapi::{self, Address, Delivery};
use crate::wire::data::{Change, Member, Name};

struct Membership {
    member: Member,
    uid: u32,
    /// Whether the table has it.
    listed: bool,
    /// The `GONE_*` for which it is to leave.
    leaving: Option<u32>,
    /// Whether this view's sequencer has the request for its next change.
    asked: bool,
    /// The port's earlier membership of the group, which must end first.
    after: Option<u32>,
}

impl Membership {
    /// It asks to leave only once it is listed, so no repeated join can come after its leave.
    fn request(&self) -> Option<Change> {
        let Member { node, ticket, .. } = self.member;
        match (self.asked, self.listed, self.leaving) {
            (false, false, _) if self.after.is_none() => Some(Change::Join { member: self.member }),
            (false, true, Some(reason)) => Some(Change::Leave { node, ticket, reason }),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Local {
    /// By ticket.
    memberships: Map<u32, Membership>,
    last_ticket: u32,
    /// Whether some membership may have a request to send.
    pub(super) has_requests: bool,
}

pub(super) fn address_of(member: &Member) -> Address {
    Address { node: member.node.get(), joined: member.joined, port: member.port }
}

impl Local {
    pub(super) fn join(
        &mut self,
        name: Name,
        node: NodeId,
        port: Address,
        uid: u32,
        quota: usize,
    ) -> Result<u32, Errno> {
        let mut after = None;
        for (ticket, other) in self.memberships.iter().filter(|(_, it)| it.member.name == name) {
            if other.uid != uid {
                return Err(Errno::Denied);
            } else if other.member.port == port.port && other.leaving.is_none() {
                return Err(Errno::Exists);
            } else if other.member.port == port.port {
                after = Some(ticket);
            }
        }
        let ticket = self.last_ticket.checked_add(1).filter(|_| self.memberships.len() < quota);
        let ticket = ticket.ok_or(Errno::Full)?;
        let member = Member { name, node, joined: port.joined, port: port.port, ticket };
        let membership =
            Membership { member, uid, listed: false, leaving: None, asked: false, after };
        self.memberships.insert(ticket, membership)?;
        (self.last_ticket, self.has_requests) = (ticket, true);
        Ok(ticket)
    }

    /// Makes `port` leave one group, or all. Says whether it was in any.
    pub(super) fn leave(&mut self, port: u32, ticket: Option<u32>, reason: u32) -> bool {
        let staying = self.memberships.iter_mut().filter(|(key, it)| {
            it.member.port == port
                && it.leaving.is_none()
                && ticket.is_none_or(|ticket| ticket == *key)
        });
        let any = staying.map(|(_, it)| it.leaving = Some(reason)).count() > 0;
        self.has_requests |= any;
        any
    }

    pub(super) fn any_listed(&self) -> bool {
        self.memberships.iter().any(|(_, it)| it.listed)
    }

    /// A new sequencer knows of no request.
    pub(super) fn ask_again(&mut self) {
        self.memberships.iter_mut().for_each(|(_, it)| it.asked = false);
        self.has_requests = !self.memberships.is_empty();
    }

    /// Offers each request to `send`, until that has no more room.
    pub(super) fn ask(&mut self, mut send: impl FnMut(Change) -> bool) {
        self.has_requests = self.has_requests
            && !self.memberships.iter_mut().all(|(_, it)| {
                it.request().is_none_or(|change| {
                    it.asked = send(change);
                    it.asked
                })
            });
    }

    /// Tells the ports in a group of its change.
    pub(super) fn report<T>(&mut self, table: &Table, effect: Effect, ports: &mut Ports<T>) {
        let Effect { stamp, member, left } = effect;
        let notice = |kind, stamp, member: &Member, membership| Delivery {
            stamp,
            membership,
            ..delivery(kind, address_of(member), left.unwrap_or(0))
        };
        let kind = if left.is_some() { uapi::DELIVERY_LEFT } else { uapi::DELIVERY_JOINED };
        let listening =
            self.memberships.iter().filter(|(_, it)| it.listed && it.member.name == member.name);
        for (ticket, listener) in listening {
            ports.notify(listener.member.port, notice(kind, stamp, &member, ticket));
        }

        let Some(own) = self.memberships.get_mut(member.ticket).filter(|it| it.member == member)
        else {
            return;
        };
        if left.is_some() {
            self.memberships.remove(member.ticket);
            for (_, next) in
                self.memberships.iter_mut().filter(|(_, it)| it.after == Some(member.ticket))
            {
                (next.after, self.has_requests) = (None, true);
            }
            return;
        }
        (own.listed, own.asked) = (true, false);
        self.has_requests |= own.leaving.is_some();
        for (stamp, elder) in table.members.iter().filter(|(_, it)| it.name == member.name) {
            ports.notify(member.port, notice(kind, stamp, elder, member.ticket));
        }
    }
}
