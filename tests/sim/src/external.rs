//! Support for external programs, such as those of the ORB's simulator. Their driver runs the world
//! until a machine is woken, and then lets that machine's programs look at their ports and events.

use std::time::Duration;

use hidra_core::membership::Membership;
use hidra_core::time::Instant;
use hidra_core::transport::PortState;
use hidra_core::uapi::{self, Delivery, GroupEntry, GroupJoin, PortCheckIn, PortClose};

use crate::port::Port;
use crate::world::Input;
use crate::{Id, Time, World};

impl World {
    /// From now on a machine is woken whenever it has an event, or one of its ports becomes ready.
    pub fn enable_wakeups(&mut self) {
        self.woken = Some(Default::default());
    }

    /// Wakes a machine at this time too. A paused one is woken when it resumes.
    pub fn wake_at(&mut self, time: Time, id: Id) {
        self.schedule_at(time.max(self.now), id, None, Input::Wake);
    }

    /// Runs until a machine that is running is woken, or until `end`.
    pub fn run_until_woken(&mut self, end: Time) -> Option<Id> {
        loop {
            let any = |world: &Self| world.woken.as_ref().is_some_and(|it| !it.is_empty());
            self.run_until(end.saturating_sub(self.now), any);
            let id = self.woken.as_mut()?.pop_first()?;
            if self.is_running(id) {
                return Some(id);
            }
            self.wake_at(self.now, id);
        }
    }

    /// Whether the machine is on, and not paused.
    pub fn is_running(&self, id: Id) -> bool {
        self.memory(id).is_some_and(|memory| memory.backlog.is_none())
    }

    /// What the clock of a machine that is on shows.
    pub fn clock(&self, id: Id) -> Instant {
        self.memory(id).unwrap().clock.read(self.now)
    }

    /// The true time at which it will show `instant`.
    pub fn when(&self, id: Id, instant: Instant) -> Time {
        self.memory(id).unwrap().clock.when(instant)
    }

    /// The membership of a machine that is on.
    pub fn membership(&self, id: Id) -> &Membership {
        &self.memory(id).unwrap().membership
    }

    /// Makes a call on it.
    pub fn with_membership<R>(
        &mut self,
        id: Id,
        action: impl FnOnce(&mut Membership, Instant) -> R,
    ) -> R {
        let now = self.clock(id);
        let outcome = action(&mut self.machine(id).memory.as_mut().unwrap().membership, now);
        self.flush(id);
        outcome
    }

    /// What `poll` and the page say of a port on a machine that is on.
    pub fn port_state(&self, port: Port) -> Option<PortState> {
        self.memory(port.node)?.transport.state(port.number)
    }

    /// The table of groups on a machine that is on.
    pub fn group_members(&self, id: Id) -> Vec<GroupEntry> {
        self.memory(id).unwrap().transport.group_members().collect()
    }

    /// Whether no view, known to its node or not, has yet gone on without the port's node.
    pub fn is_member(&self, port: Port) -> bool {
        let newest = self.checks.views.committed.values().next_back();
        let entry = |view: &hidra_core::view::View| {
            view.members
                .into_iter()
                .any(|id| (id.get(), view.entries[id].joined) == (port.node, port.joined))
        };
        newest.is_some_and(entry)
    }

    pub(crate) fn wake(&mut self, id: Id) {
        if let Some(woken) = &mut self.woken {
            woken.insert(id);
        }
    }
}

/// What a process does with its port.
impl World {
    pub(crate) fn steady(&self, id: Id) -> Duration {
        Duration::from_nanos(self.clock(id).0)
    }

    /// Returns the number of the membership.
    pub(crate) fn join_group(&mut self, port: Port, group: &str) -> Option<u32> {
        let name = std::array::from_fn(|place| group.as_bytes().get(place).copied().unwrap_or(0));
        let mut request = GroupJoin { name, flags: 0, membership: 0 };
        self.transport(port.node, |it, now| it.join(now, port.number, &mut request)).ok()?;
        Some(request.membership)
    }

    /// There is nothing once the port is fenced.
    pub(crate) fn deliveries(
        &mut self,
        port: Port,
        checks_in: bool,
    ) -> Option<Vec<(Delivery, Vec<u8>)>> {
        if checks_in {
            let promise = PortCheckIn { flags: 0 };
            self.transport(port.node, |it, now| it.check_in(now, port.number, &promise)).ok()?;
        }
        let mut all = Vec::new();
        while self.port_state(port)?.readable {
            all.extend(self.receive(port, 1 << 16).ok()?);
        }
        all.iter().all(|it| it.0.kind != uapi::DELIVERY_FENCED).then_some(all)
    }

    /// Says whether that is settled, which it also is if the receiver has gone.
    pub(crate) fn offer(&mut self, from: Port, to: Port, bytes: &[u8]) -> bool {
        self.send(from, to, &[bytes.to_vec()]) != Err(hidra_core::errno::Errno::WouldBlock)
    }

    pub(crate) fn close(&mut self, port: Port) {
        let _ = self
            .transport(port.node, |it, now| it.close(now, port.number, &PortClose { flags: 0 }));
        self.release(port);
    }
}
