//! This node's ports: their lifecycles, and what waits for their owners.

mod drain;
mod memory;

use super::inbox::{delivery, Charge, Inbox, PendingRead, Portion};
use super::limits;
use super::shares::{Claim, PoolSizes, Shares};
use crate::errno::Errno;
use crate::host::{boxed, Boxed, NoMemory};
use crate::map::Map;
use crate::node::NodeId;
use crate::queue::Queue;
use crate::time::{Instant, Span};
use crate::uapi::{self, Address, Delivery, PortEntry};
use crate::wire::data::Flow;

/// Who opens a port.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    /// The process.
    pub pid: u32,
    /// Its user.
    pub uid: u32,
    /// Whether it may stop the node.
    pub is_admin: bool,
}

/// What a driver tells a port's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortState {
    /// Whether receiving would not wait.
    pub readable: bool,
    /// Whether sending is worth trying.
    pub writable: bool,
    /// For the port's page.
    pub valid_until: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lifecycle {
    Open,
    /// It is fenced for a `GONE_*` reason, which its owner has been `told` or is yet to be.
    Ended {
        reason: u32,
        told: bool,
    },
}

pub(super) struct Port<T> {
    token: T,
    pub(super) address: Address,
    pub(super) opener: Caller,
    claim: Claim,
    /// `PORT_*`.
    flags: u32,
    service: u32,
    lifecycle: Lifecycle,
    check_in: Option<Span>,
    valid_until: Instant,
    pub(super) inbox: Inbox,
    /// Its flows' windows, the unread messages of flows that have closed, and its notices.
    inbound: usize,
    outbound: usize,
    pub(super) inflows: usize,
    /// The flows that wait for memory, oldest first.
    pub(super) waiting: Queue<(NodeId, Flow)>,
    /// Whether some send had to wait, so that the port is to be woken.
    pub(super) blocked: bool,
    /// Whether the last one had to.
    pub(super) last_waited: bool,
    is_wakeup_queued: bool,
}

pub(super) struct Ports<T> {
    table: Map<u32, Boxed<Port<T>>>,
    shares: Shares,
    last_number: u32,
    inbound: usize,
    outbound: usize,
    /// What the unread messages cost.
    unread: usize,
    /// Whether a send waits for others to drain.
    wants_room: bool,
    /// The ports whose state has changed. It has room for all.
    wakeups: Queue<u32>,
    /// No port is overdue before this.
    pub(super) deadline: Instant,
}

impl<T> Ports<T> {
    pub(super) fn new() -> Self {
        Self {
            table: Map::default(),
            shares: Shares::default(),
            last_number: uapi::MAX_SERVICE,
            inbound: 0,
            outbound: 0,
            unread: 0,
            wants_room: false,
            wakeups: Queue::default(),
            deadline: Instant::NEVER,
        }
    }

    /// Opens a port on the node at `local_address`.
    pub(super) fn open(
        &mut self,
        now: Instant,
        local_address: Address,
        request: &uapi::PortOpen,
        opener: Caller,
        token: T,
    ) -> Result<Address, Errno> {
        if request.service != 0 && self.resolve(request.service).is_some() {
            return Err(Errno::InUse);
        }
        if request.flags & uapi::PORT_YIELDS != 0 && self.is_draining() {
            return Err(Errno::NotMember);
        }
        let sizes = PoolSizes { common: uapi::MAX_PORTS, reserve: uapi::RESERVE_PORTS };
        let is_service = request.service != 0 || request.flags & uapi::PORT_RESERVE != 0;
        let claim = self.shares.claim(opener, sizes, is_service)?;
        let number = self.last_number.checked_add(1);
        let address = Address { port: number.ok_or(Errno::Full)?, ..local_address };
        let check_in = (request.check_in_ms != 0).then(|| Span::millis(request.check_in_ms.into()));
        let valid_until = check_in.map_or(Instant::NEVER, |period| now.plus(period));
        self.wakeups.reserve(self.table.len().saturating_add(1))?;
        let port = Port {
            token,
            address,
            opener,
            claim,
            flags: request.flags,
            service: request.service,
            lifecycle: Lifecycle::Open,
            check_in,
            valid_until,
            inbox: Inbox::default(),
            inbound: 0,
            outbound: 0,
            inflows: 0,
            waiting: Queue::default(),
            blocked: false,
            last_waited: false,
            is_wakeup_queued: false,
        };
        self.table.insert(address.port, boxed(port)?)?;
        self.shares.take(claim);
        (self.last_number, self.deadline) = (address.port, self.deadline.min(valid_until));
        self.queue_wakeup(address.port);
        if request.flags & uapi::PORT_DRAINS != 0 {
            self.start_drain();
        }
        Ok(address)
    }

    /// The number of the open port that answers to `number`.
    pub(super) fn resolve(&self, number: u32) -> Option<u32> {
        let answers = |it: &Port<T>| {
            it.lifecycle == Lifecycle::Open && (it.service == number || it.address.port == number)
        };
        self.table.iter().find(|(_, port)| number != 0 && answers(port)).map(|(number, _)| number)
    }

    /// The port, unless it is fenced.
    pub(super) fn open_port(&mut self, number: u32) -> Option<&mut Port<T>> {
        self.table
            .get_mut(number)
            .map(|port| &mut **port)
            .filter(|port| port.lifecycle == Lifecycle::Open)
    }

    /// The port, if its owner may act. That ends with its promise, whether or not a timer has run.
    pub(super) fn usable_port(&mut self, now: Instant, number: u32) -> Result<&mut Port<T>, Errno> {
        self.open_port(number).filter(|port| now < port.valid_until).ok_or(Errno::Fenced)
    }

    pub(super) fn check_in(&mut self, now: Instant, number: u32) -> Result<Instant, Errno> {
        let port = self.usable_port(now, number)?;
        port.valid_until = port.check_in.map_or(Instant::NEVER, |period| now.plus(period));
        Ok(port.valid_until)
    }

    /// An open port that is to be fenced, and why.
    pub(super) fn overdue(&mut self, now: Instant) -> Option<(u32, u32)> {
        if now < self.deadline {
            return None;
        }
        let open = self.table.iter().filter(|(_, port)| port.lifecycle == Lifecycle::Open);
        let first = open.map(|(number, port)| (port.valid_until, number)).min();
        self.deadline = first.map_or(Instant::NEVER, |(valid_until, _)| valid_until);
        first.filter(|_| self.deadline <= now).map(|(valid_until, number)| match valid_until {
            Instant::ZERO => (number, uapi::GONE_OVERFLOW),
            _ => (number, uapi::GONE_MISSED_CHECK_IN),
        })
    }

    /// Fences an open port, and frees all that it was yet to read. Says whether it was open.
    pub(super) fn end(&mut self, number: u32, reason: u32) -> bool {
        let Some(port) = self.open_port(number) else { return false };
        port.lifecycle = Lifecycle::Ended { reason, told: reason == uapi::GONE_CLOSED };
        let yields = port.flags & uapi::PORT_YIELDS != 0;
        // A buffer that a reader is copying stays charged until it is back.
        let (being_read, unread) = (port.inbox.being_read(), port.inbox.unread());
        (port.valid_until, port.inbox, port.waiting) =
            (Instant::ZERO, Inbox::default(), Queue::default());
        let freed = core::mem::replace(&mut port.inbound, being_read).saturating_sub(being_read);
        self.inbound = self.inbound.saturating_sub(freed);
        self.unread = self.unread.saturating_sub(unread);
        self.queue_wakeup(number);
        if yields {
            self.report_if_drained();
        }
        true
    }

    /// Fences every port. What they had yet to send is dropped with the channels.
    pub(super) fn end_all(&mut self) {
        let mut next = 0;
        while let Some(number) = self.number_after(next) {
            self.end(number, uapi::GONE_NODE_LEFT);
            next = number;
        }
    }

    pub(super) fn number_after(&self, number: u32) -> Option<u32> {
        self.table.from(number.checked_add(1)?).next().map(|(number, _)| number)
    }

    pub(super) fn remove(&mut self, number: u32) {
        let Some(port) = self.table.remove(number) else { return };
        self.shares.give_back(port.claim);
        self.inbound = self.inbound.saturating_sub(port.inbound);
        self.wakeups.retain(|&other| other != number);
    }

    /// Gives an open port messages, for which their flow has been charged.
    pub(super) fn deliver(
        &mut self,
        number: u32,
        charge: Charge,
        push: impl FnOnce(&mut Inbox) -> Result<(), NoMemory>,
    ) -> Result<(), NoMemory> {
        if let Some(port) = self.open_port(number) {
            push(&mut port.inbox)?;
            self.unread = self.unread.saturating_add(charge.cost);
            self.queue_wakeup(number);
        }
        Ok(())
    }

    /// Gives a port a notice. A port that cannot keep it must not go on as if it knew all.
    pub(super) fn notify(&mut self, number: u32, notice: Delivery) {
        let room = self.fits(number, limits::OVERHEAD, limits::INBOUND);
        let Some(port) = self.open_port(number).filter(|port| port.valid_until != Instant::ZERO)
        else {
            return;
        };
        let limit = if room { limits::PORT_NOTICES } else { limits::ASSURED_NOTICES };
        if port.inbox.notices() < limit && port.inbox.push_notice(notice).is_ok() {
            self.recharge(number, 0, limits::OVERHEAD);
        } else {
            port.valid_until = Instant::ZERO;
            self.deadline = Instant::ZERO;
        }
        self.queue_wakeup(number);
    }

    pub(super) fn begin_read(&mut self, number: u32) -> Result<PendingRead, Errno> {
        let port = self.table.get_mut(number).ok_or(Errno::Fenced)?;
        match port.lifecycle {
            Lifecycle::Open => port.inbox.begin_read().ok_or(Errno::WouldBlock),
            Lifecycle::Ended { told: true, .. } => Err(Errno::Fenced),
            Lifecycle::Ended { reason, .. } => {
                Ok(PendingRead::Notice(delivery(uapi::DELIVERY_FENCED, port.address, reason)))
            }
        }
    }

    /// Ends a read that copied `portion`. Returns what messages that frees.
    pub(super) fn end_read(
        &mut self,
        number: u32,
        pending: PendingRead,
        portion: Portion,
    ) -> Option<Charge> {
        let port = self.table.get_mut(number)?;
        if let Lifecycle::Ended { told, .. } = &mut port.lifecycle {
            let is_last = matches!(
                pending,
                PendingRead::Notice(Delivery { kind: uapi::DELIVERY_FENCED, .. })
            );
            *told |= is_last && portion.count > 0;
            self.inbound = self.inbound.saturating_sub(core::mem::take(&mut port.inbound));
            return None;
        }
        let notices = port.inbox.notices();
        let freed = port.inbox.end_read(pending, portion);
        if port.inbox.notices() < notices {
            self.recharge(number, limits::OVERHEAD, 0);
        }
        freed.inspect(|charge| self.unread = self.unread.saturating_sub(charge.cost))
    }

    /// Drops all that `node` has sent and nobody has read.
    pub(super) fn purge(&mut self, node: NodeId) {
        for (_, port) in self.table.iter_mut() {
            let freed = port.inbox.purge(node);
            port.inbound = port.inbound.saturating_sub(freed);
            self.inbound = self.inbound.saturating_sub(freed);
            self.unread = self.unread.saturating_sub(freed);
            port.waiting.retain(|&(from, _)| from != node);
        }
    }

    /// Tells a port whose send had to wait that it is worth trying again.
    pub(super) fn unblock(&mut self, number: u32) {
        if self.table.get_mut(number).is_some_and(|port| core::mem::take(&mut port.blocked)) {
            self.queue_wakeup(number);
        }
    }

    pub(super) fn unblock_all(&mut self) {
        let mut next = 0;
        while let Some(number) = self.number_after(next) {
            self.unblock(number);
            next = number;
        }
    }

    pub(super) fn queue_wakeup(&mut self, number: u32) {
        if self
            .table
            .get_mut(number)
            .is_some_and(|port| !core::mem::replace(&mut port.is_wakeup_queued, true))
        {
            // It cannot fail: `open` reserved the room.
            let _ = self.wakeups.push(number);
        }
    }

    pub(super) fn poll_wakeup(&mut self) -> Option<(&T, PortState)> {
        let port = self.table.get_mut(self.wakeups.pop()?)?;
        port.is_wakeup_queued = false;
        Some((&port.token, port.state()))
    }

    pub(super) fn state(&self, number: u32) -> Option<PortState> {
        self.table.get(number).map(|port| port.state())
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = PortEntry> + '_ {
        self.table.iter().map(|(_, port)| PortEntry {
            inbound_bytes: port.inbox.unread() as u64,
            outbound_bytes: port.outbound as u64,
            address: port.address,
            service: port.service,
            pid: port.opener.pid,
            uid: port.opener.uid,
            fenced: if let Lifecycle::Ended { reason, .. } = port.lifecycle { reason } else { 0 },
            check_in_ms: port.check_in.map_or(0, |period| period.over(Span::millis(1).0).0 as u32),
        })
    }
}

impl<T> Port<T> {
    fn state(&self) -> PortState {
        let ended = self.lifecycle != Lifecycle::Open;
        PortState {
            readable: ended || !self.inbox.is_empty(),
            writable: ended || !(self.blocked && self.last_waited),
            valid_until: self.valid_until,
        }
    }
}
