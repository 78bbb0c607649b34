//! The requests on ports that move no messages. Each takes the port's own number.

use super::limits::NODE_FLOWS;
use super::outflows::refusal;
use super::{Caller, PortState, Transport};
use crate::errno::{name_in, only_flags, Errno};
use crate::node::NodeId;
use crate::time::Instant;
use crate::uapi::{self, Address};
use crate::wire::data::{Flow, Name};

/// A flow that is known to be open.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub(super) node: NodeId,
    pub(super) flow: Flow,
    pub(super) serial: u64,
    pub(super) credit: usize,
}

impl<T> Transport<T> {
    /// Answers `PortOpen`, for a caller that the driver permits.
    pub fn open(
        &mut self,
        now: Instant,
        request: &mut uapi::PortOpen,
        caller: Caller,
        token: T,
    ) -> Result<(), Errno> {
        only_flags(request.flags, uapi::PORT_RESERVE | uapi::PORT_YIELDS | uapi::PORT_DRAINS)?;
        if request.flags & uapi::PORT_DRAINS != 0 && !caller.is_admin {
            return Err(Errno::Denied);
        }
        if request.service > uapi::MAX_SERVICE {
            return Err(Errno::Invalid);
        }
        let endpoint = self.endpoint.as_ref().ok_or(Errno::NotMember)?;
        if endpoint.settings.is_witness {
            return Err(Errno::Witness);
        }
        request.address = self.ports.open(now, endpoint.local_address(), request, caller, token)?;
        Ok(())
    }

    /// Answers `PortClose`.
    pub fn close(
        &mut self,
        now: Instant,
        port: u32,
        request: &uapi::PortClose,
    ) -> Result<(), Errno> {
        only_flags(request.flags, 0)?;
        self.ports.usable_port(now, port)?;
        self.fence(port, uapi::GONE_CLOSED);
        Ok(())
    }

    /// Reports that the port's descriptor was closed. No wakeup for it follows, so if its page can
    /// still be read the driver voids that first.
    pub fn release(&mut self, port: u32) {
        self.fence(port, uapi::GONE_DIED);
        self.ports.remove(port);
    }

    /// Answers `PortCheckIn`. Returns the new time for the port's page.
    pub fn check_in(
        &mut self,
        now: Instant,
        port: u32,
        request: &uapi::PortCheckIn,
    ) -> Result<Instant, Errno> {
        only_flags(request.flags, 0)?;
        self.ports.check_in(now, port)
    }

    /// Tries `PortWatch` once. After [`Errno::WouldBlock`], a wakeup says when to try again.
    pub fn watch(
        &mut self,
        now: Instant,
        port: u32,
        request: &uapi::PortWatch,
    ) -> Result<(), Errno> {
        only_flags(request.flags, 0)?;
        let outcome = self.route(now, port, request.address);
        self.note_wait(port, outcome).map(drop)
    }

    /// Answers `GroupJoin`.
    pub fn join(
        &mut self,
        now: Instant,
        port: u32,
        request: &mut uapi::GroupJoin,
    ) -> Result<(), Errno> {
        only_flags(request.flags, uapi::JOIN_RESERVE)?;
        name_in(&request.name)?;
        let (port, endpoint) =
            (self.ports.usable_port(now, port)?, self.endpoint.as_mut().ok_or(Errno::Fenced)?);
        let quota = endpoint.share_of(uapi::MAX_GROUP_MEMBERS);
        request.membership = endpoint.groups.join(request, port.address, port.opener, quota)?;
        Ok(())
    }

    /// Answers `GroupLeave`.
    pub fn leave(
        &mut self,
        now: Instant,
        port: u32,
        request: &uapi::GroupLeave,
    ) -> Result<(), Errno> {
        self.ports.usable_port(now, port)?;
        let groups = &mut self.endpoint.as_mut().ok_or(Errno::Fenced)?.groups;
        groups
            .leave(port, Some(request.membership), uapi::GONE_CLOSED)
            .then_some(())
            .ok_or(Errno::NotFound)
    }

    /// What `poll` reports.
    pub fn state(&self, port: u32) -> Option<PortState> {
        self.ports.state(port)
    }

    /// The entries of `PortList`.
    pub fn ports(&self) -> impl Iterator<Item = uapi::PortEntry> + '_ {
        self.ports.entries()
    }

    /// The members of all groups.
    pub fn group_members(&self) -> impl Iterator<Item = uapi::GroupEntry> + '_ {
        self.members_of([0; uapi::NAME_BYTES])
    }

    /// The entries of `GroupList`.
    pub fn members_of(&self, name: Name) -> impl Iterator<Item = uapi::GroupEntry> + '_ {
        let from = move |stamp| self.endpoint.as_ref()?.groups.entry_from(name, stamp);
        core::iter::successors(from(0), move |last| from(last.stamp.checked_add(1)?))
    }

    /// The flow from `port` to `to`. The first call starts it, and has to wait.
    pub(super) fn route(&mut self, now: Instant, port: u32, to: Address) -> Result<Route, Errno> {
        let inbox = &self.ports.usable_port(now, port)?.inbox;
        let endpoint = self.endpoint.as_mut().ok_or(Errno::Fenced)?;
        let node = NodeId::new(to.node).filter(|&id| endpoint.settings.configured.contains(id));
        let node = node.ok_or(Errno::UnknownNode)?;
        if !endpoint.view.members.contains(node)
            || ![0, endpoint.view.entries[node].joined].contains(&to.joined)
        {
            return Err(Errno::NodeGone);
        }
        let (flow, quota) = (Flow { from: port, to: to.port }, endpoint.share_of(NODE_FLOWS));
        if !endpoint.peer(node)?.outflows.contains(flow) {
            // Otherwise a program could go on to a successor without knowing what was lost.
            if let Some(reason) = inbox.unread_gone(to.node, to.port) {
                return Err(refusal(reason));
            }
            let outflows = &endpoint.peer(node)?.outflows;
            let is_reserved = !outflows.has_room_for(port, quota, false, &self.ports);
            if is_reserved
                && !(outflows.has_room_for(port, quota, true, &self.ports)
                    && endpoint.groups.share_group(port, node, to.port))
            {
                return Err(Errno::TooManyPeers);
            }
            self.flows_started = self.flows_started.wrapping_add(1);
            endpoint.peer(node)?.outflows.open(flow, self.flows_started, quota, is_reserved)?;
        }
        let (serial, credit) = endpoint.peer(node)?.outflows.established(flow)?;
        Ok(Route { node, flow, serial, credit })
    }

    /// Remembers that the port is to be woken, if its request has to wait.
    pub(super) fn note_wait<R>(
        &mut self,
        port: u32,
        outcome: Result<R, Errno>,
    ) -> Result<R, Errno> {
        if let Some(port) = self.ports.open_port(port) {
            port.last_waited = matches!(outcome, Err(Errno::WouldBlock));
            port.blocked |= port.last_waited;
        }
        outcome
    }
}
