//! The memberships of this node's own ports: what they ask for, and what they are told.

use super::table::{Effect, Table};
use crate::errno::Errno;
use crate::node::NodeId;
use crate::transport::inbox::delivery;
use crate::transport::ports::Ports;
use crate::transport::shares::{Claim, PoolSizes, Shares};
use crate::transport::Caller;
use crate::tree::Tree;
use crate::uapi::{self, Address, Delivery};
use crate::wire::data::{Change, GroupMember, Name};

struct GroupMembership {
    member: GroupMember,
    uid: u32,
    claim: Claim,
    /// Whether the table has it.
    listed: bool,
    /// The `GONE_*` for which it is to leave.
    leaving: Option<u32>,
    /// Whether this view's sequencer has the request for its next change.
    asked: bool,
    /// The port's earlier membership of the group, which must end first.
    after: Option<u32>,
}

impl GroupMembership {
    /// It asks to leave only once it is listed, so no repeated join can come after its leave.
    fn request(&self) -> Option<Change> {
        let GroupMember { node, ticket, .. } = self.member;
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
    memberships: Tree<u32, GroupMembership>,
    by_group: Tree<(Name, u32), ()>,
    shares: Shares,
    last_ticket: u32,
    /// The lowest ticket and the highest that may have a request to send.
    unasked: Option<(u32, u32)>,
}

pub(super) fn address_of(member: &GroupMember) -> Address {
    Address { node: member.node.get(), joined: member.joined, port: member.port }
}

/// Only an administrator can join a group whose name begins with this, so its members can trust each other.
const ADMIN_PREFIX: &[u8] = b"admin:";

fn include(range: &mut Option<(u32, u32)>, ticket: u32) {
    let (low, high) = range.unwrap_or((ticket, ticket));
    *range = Some((low.min(ticket), high.max(ticket)));
}

impl Local {
    pub(super) fn join(
        &mut self,
        request: &uapi::GroupJoin,
        node: NodeId,
        port: Address,
        caller: Caller,
        sizes: PoolSizes,
    ) -> Result<u32, Errno> {
        let (name, uid) = (request.name, caller.uid);
        if name.starts_with(ADMIN_PREFIX) && !caller.is_admin {
            return Err(Errno::Denied);
        }
        let mut after = None;
        for other in self.of_group(name) {
            if other.uid != uid {
                return Err(Errno::Denied);
            } else if other.member.port == port.port && other.leaving.is_none() {
                return Err(Errno::Exists);
            } else if other.member.port == port.port {
                after = Some(other.member.ticket);
            }
        }
        let claim = self.shares.claim(caller, sizes, request.flags & uapi::JOIN_RESERVE != 0)?;
        let ticket = self.last_ticket.checked_add(1).ok_or(Errno::Full)?;
        let member = GroupMember { name, node, joined: port.joined, port: port.port, ticket };
        let membership = GroupMembership {
            member,
            uid,
            claim,
            listed: false,
            leaving: None,
            asked: false,
            after,
        };
        self.by_group.reserve(1)?;
        self.memberships.insert(ticket, membership)?;
        self.by_group.insert((name, ticket), ())?;
        self.shares.take(claim);
        self.last_ticket = ticket;
        include(&mut self.unasked, ticket);
        Ok(ticket)
    }

    /// Makes `port` leave one group, or all. Says whether it was in any.
    pub(super) fn leave(&mut self, port: u32, ticket: Option<u32>, reason: u32) -> bool {
        let leave = |it: &mut GroupMembership| {
            let is_staying = it.member.port == port && it.leaving.is_none();
            if is_staying {
                it.leaving = Some(reason);
                include(&mut self.unasked, it.member.ticket);
            }
            is_staying
        };
        match ticket {
            Some(ticket) => self.memberships.get_mut(ticket).is_some_and(leave),
            None => self.memberships.values_mut().map(leave).filter(|&left| left).count() > 0,
        }
    }

    /// The groups that `port` is in, or has asked to join.
    pub(super) fn groups_of(&self, port: u32) -> impl Iterator<Item = Name> + '_ {
        let members = self.memberships.from(0).map(|(_, it)| &it.member);
        members.filter(move |it| it.port == port).map(|it| it.name)
    }

    pub(super) fn any_listed(&self) -> bool {
        self.memberships.from(0).any(|(_, it)| it.listed)
    }

    pub(super) fn has_requests(&self) -> bool {
        self.unasked.is_some()
    }

    /// A new sequencer knows of no request.
    pub(super) fn ask_again(&mut self) {
        self.memberships.values_mut().for_each(|it| it.asked = false);
        self.unasked = (!self.memberships.is_empty()).then_some((0, self.last_ticket));
    }

    /// Offers each request to `send`, until that has no more room.
    pub(super) fn ask(&mut self, mut send: impl FnMut(Change) -> bool) {
        while let Some((low, high)) = self.unasked {
            let next = (self.memberships.from(low).take_while(|&(ticket, _)| ticket <= high))
                .find_map(|(ticket, it)| Some((ticket, it.request()?)));
            self.unasked = next.map(|(ticket, _)| (ticket, high));
            let sent = next.filter(|&(_, change)| send(change));
            let Some(asker) = sent.and_then(|(ticket, _)| self.memberships.get_mut(ticket)) else {
                return;
            };
            asker.asked = true;
        }
    }

    /// Tells the ports in a group of its change.
    pub(super) fn report<T>(&mut self, table: &Table, effect: Effect, ports: &mut Ports<T>) {
        let Effect { stamp, member, left } = effect;
        let notice = |kind, stamp, member: &GroupMember, membership| Delivery {
            stamp,
            membership,
            ..delivery(kind, address_of(member), left.unwrap_or(0))
        };
        let kind = if left.is_some() { uapi::DELIVERY_LEFT } else { uapi::DELIVERY_JOINED };
        for listener in self.of_group(member.name).filter(|it| it.listed) {
            ports
                .notify(listener.member.port, notice(kind, stamp, &member, listener.member.ticket));
        }

        let Some(own) = self.memberships.get_mut(member.ticket).filter(|it| it.member == member)
        else {
            return;
        };
        if left.is_some() {
            return self.forget(&member);
        }
        (own.listed, own.asked) = (true, false);
        if own.leaving.is_some() {
            include(&mut self.unasked, member.ticket);
        }
        for (stamp, existing) in table.members.of_group(member.name, 0) {
            ports.notify(member.port, notice(kind, stamp, existing, member.ticket));
        }
    }

    fn forget(&mut self, member: &GroupMember) {
        self.memberships.remove(member.ticket).inspect(|it| self.shares.give_back(it.claim));
        self.by_group.remove((member.name, member.ticket));
        let next = self.of_group(member.name).find(|it| it.after == Some(member.ticket));
        let next = next.map(|it| it.member.ticket);
        if let Some(next) = next.and_then(|ticket| self.memberships.get_mut(ticket)) {
            next.after = None;
            include(&mut self.unasked, next.member.ticket);
        }
    }

    /// By rising ticket.
    fn of_group(&self, name: Name) -> impl Iterator<Item = &GroupMembership> {
        let keys = self.by_group.from((name, 0)).take_while(move |((group, _), ())| *group == name);
        keys.filter_map(|((_, ticket), ())| self.memberships.get(ticket))
    }
}
