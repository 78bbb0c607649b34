//! One process with an ORB: what the pump of `hidra-orb` does, on a simulated node.

use std::collections::BTreeMap;
use std::time::Duration;

use hidra_core::errno::Errno;
use hidra_core::membership::{Cursor, Owner};
use hidra_core::time::Instant;
use hidra_core::uapi::{self, StepComplete, StepRegister};
use hidra_orb_core::{Broker, Interface, Peer, Refusal, Transport};
use hidra_sim::port::Port;
use hidra_sim::{Id, Time, World};

/// A place for one process at a time, on one machine.
pub type Slot = usize;

/// A process. `T` is what its program has put off until later.
pub struct Process<T> {
    /// Its place.
    pub slot: Slot,
    /// Its port.
    pub port: Port,
    /// Its broker.
    pub broker: Broker,
    /// It stands still until this true time.
    pub stopped_until: Time,
    /// When its machine is next woken for it.
    pub(crate) alarm: Time,
    agenda: BTreeMap<(Time, u64), T>,
    scheduled: u64,
    cursor: Cursor,
    /// The registration and view of the step that is waiting for it.
    step: Option<(u32, u32)>,
}

impl<T> Process<T> {
    pub(crate) fn start(
        world: &mut World,
        (slot, node): (Slot, Id),
        root: &'static Interface,
    ) -> Option<Self> {
        let port = world.is_running(node).then(|| world.open(node, 0, 0).ok())??;
        let mut step = StepRegister { step: 100, deadline_ms: 50, flags: 0, registration: 0 };
        world.with_membership(node, |it, _| it.register(owner_of(port), 0, &mut step)).unwrap();
        Some(Self {
            slot,
            port,
            broker: Broker::new(peer_of(port), root, world.rng.u64(..1000)),
            stopped_until: 0,
            alarm: Time::MAX,
            agenda: BTreeMap::new(),
            scheduled: 0,
            cursor: world.membership(node).newest(),
            step: None,
        })
    }

    /// Its address.
    pub fn peer(&self) -> Peer {
        peer_of(self.port)
    }

    /// What its clock shows.
    pub fn now(&self, world: &World) -> Duration {
        Duration::from_nanos(world.clock(self.port.node).0)
    }

    /// Has the program do `task` at a true time.
    pub fn plan(&mut self, time: Time, task: T) {
        self.scheduled += 1;
        self.agenda.insert((time, self.scheduled), task);
    }

    pub(crate) fn next_task(&mut self, now: Time) -> Option<T> {
        self.agenda.first_entry().filter(|task| task.key().0 <= now).map(|task| task.remove())
    }

    /// When it next has something to do unasked.
    pub(crate) fn deadline(&self, world: &World) -> Time {
        let true_time = |it: Duration| world.when(self.port.node, Instant(it.as_nanos() as u64));
        let task = self.agenda.keys().next().map(|key| key.0);
        self.broker.deadline().map(true_time).into_iter().chain(task).min().unwrap_or(Time::MAX)
    }

    /// Gives the broker a few deliveries. Says whether there were any, unless the port is fenced.
    pub(crate) fn receive(&mut self, world: &mut World) -> Option<bool> {
        let state = world.port_state(self.port)?;
        let now = self.now(world);
        self.broker.handle_timeout(now);
        if state.writable {
            self.broker.handle_writable();
        }
        if !state.readable {
            return Some(false);
        }
        let capacity = world.rng.u32(..2_000);
        for (delivery, bytes) in world.receive(self.port, capacity).ok()? {
            let peer = peer_of(delivery.address.into());
            match delivery.kind {
                uapi::DELIVERY_MESSAGE => self.broker.handle_message(now, peer, &bytes),
                uapi::DELIVERY_GONE => self.broker.handle_gone(peer),
                uapi::DELIVERY_FENCED => return None,
                _ => {}
            }
        }
        Some(true)
    }

    pub(crate) fn flush(&mut self, world: &mut World) {
        self.broker.flush(self.now(world), &mut Wire(world, self.port));
    }

    /// Lets the view go on once the counts are rebuilt.
    pub(crate) fn do_step(&mut self, world: &mut World) {
        let (node, owner) = (self.port.node, owner_of(self.port));
        while let Some((event, next)) =
            world.membership(node).peek(world.clock(node), owner, self.cursor)
        {
            self.cursor = next;
            if event.kind == uapi::EVENT_RUN_STEP {
                world.with_membership(node, |it, _| it.consume(&event));
                self.step = Some((event.registration, event.view));
            }
        }
        let Some((registration, view)) = self.step else { return };
        let status = world.status(node);
        let members = status.members[..status.member_count as usize].iter();
        if self.broker.is_rebuilt(view, &Vec::from_iter(members.map(|it| (it.id, it.joined)))) {
            let done = StepComplete { registration, view, flags: 0 };
            // It is refused if it comes too late.
            let _ = world.with_membership(node, |it, now| it.complete(now, owner, &done));
            self.step = None;
        }
    }

    /// Closes its descriptors, on a machine that is on.
    pub(crate) fn exit(self, world: &mut World) {
        world.release(self.port);
        world.with_membership(self.port.node, |it, now| it.release(now, owner_of(self.port)));
    }
}

fn owner_of(port: Port) -> Owner {
    Owner(port.number.into())
}

fn peer_of(Port { node, joined, number }: Port) -> Peer {
    Peer { node, joined, port: number }
}

pub(crate) fn port_of(Peer { node, joined, port }: Peer) -> Port {
    Port { node, joined, number: port }
}

struct Wire<'a>(&'a mut World, Port);

impl Transport for Wire<'_> {
    fn view(&self) -> u32 {
        self.0.membership(self.1.node).lease_page().view as u32
    }

    fn send(&mut self, to: Peer, messages: &[&[u8]]) -> Result<usize, Refusal> {
        let messages = Vec::from_iter(messages.iter().map(|bytes| bytes.to_vec()));
        let sent = self.0.send(self.1, port_of(to), &messages);
        sent.map(|count| count as usize).map_err(|errno| match errno {
            Errno::WouldBlock => Refusal::Blocked,
            Errno::NodeGone | Errno::UnknownNode => Refusal::Absent,
            Errno::PortClosed => Refusal::Closed,
            _ => Refusal::Other,
        })
    }
}
