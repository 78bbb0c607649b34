//! One process with an ORB: the event loop of `hidra-orb`, on a simulated node.

use std::collections::BTreeMap;
use std::time::Duration;

use hidra_core::membership::{Cursor, Owner};
use hidra_core::time::Instant;
use hidra_core::transport::PortState;
use hidra_core::uapi::{Delivery, StepRegister};
use hidra_orb_core::replication::{Origin, Program, Servants};
use hidra_orb_core::{Broker, Interface, NodeEvent, Peer, Readiness, Transport};

use super::platform::{PortTransport, Simulated};
use crate::port::Port;
use crate::{Id, Time, World};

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
    /// Whether it has read that its port is fenced.
    pub is_fenced: bool,
    /// The deliveries for a program that has no use for the broker.
    pub deliveries: Option<Vec<(Delivery, Vec<u8>)>>,
    /// When its machine is next woken for it.
    pub(crate) alarm: Time,
    agenda: BTreeMap<(Time, u64), T>,
    scheduled: u64,
    cursor: Cursor,
    /// Its step's.
    registration: u32,
}

impl<T> Process<T> {
    pub(crate) fn start(
        world: &mut World,
        (slot, node): (Slot, Id),
        root: &'static Interface,
        check_in_ms: u32,
    ) -> Option<Self> {
        let port = world.is_running(node).then(|| world.open(node, 0, check_in_ms).ok())??;
        let mut step = StepRegister { step: 100, deadline_ms: 50, flags: 0, registration: 0 };
        world.with_membership(node, |it, _| it.register(owner_of(port), 0, &mut step)).unwrap();
        let mut broker = Broker::new(peer_of(port), root, world.rng.u64(..1000));
        let lease = Duration::from_nanos(world.lease());
        broker.handle_node_event(NodeEvent::Charter { nodes: Vec::new(), lease });
        if check_in_ms > 0 {
            broker.check_in_within(Duration::from_millis(check_in_ms.into()));
        }
        Some(Self {
            slot,
            port,
            broker,
            stopped_until: 0,
            is_fenced: false,
            deliveries: None,
            alarm: Time::MAX,
            agenda: BTreeMap::new(),
            scheduled: 0,
            cursor: world.membership(node).newest(),
            registration: step.registration,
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
        let due = world.when(self.port.node, Instant(self.broker.deadline().as_nanos() as u64));
        self.agenda.keys().next().map_or(due, |task| due.min(task.0))
    }

    /// Gives the event loop a turn. Says whether the port had deliveries, unless it is fenced.
    pub(crate) fn drive(&mut self, world: &mut World, servants: &mut dyn Servants) -> Option<bool> {
        let (now, state) = (self.now(world), world.port_state(self.port)?);
        let ready = Readiness {
            is_readable: state.readable,
            is_writable: state.writable,
            has_events: true,
        };
        let Self { port, registration, cursor, deliveries, broker, .. } = self;
        let (port, registration) = (*port, *registration);
        let mut platform = Simulated { world, port, registration, cursor, deliveries, servants };
        broker.drive(now, ready, &mut platform).ok().map(|_| state.readable)
    }

    /// Starts a replica.
    pub fn host(&mut self, world: &mut World, name: &str, program: Program, origin: Origin) {
        // It ends at once if the port is fenced.
        let _ = self.broker.host(name, program, origin, &mut PortTransport(world, self.port));
    }

    /// Its port, for a program that has no use for the broker.
    pub fn transport<'a>(&self, world: &'a mut World) -> impl Transport + 'a {
        PortTransport(world, self.port)
    }

    pub(crate) fn flush(&mut self, world: &mut World) {
        self.broker.flush(self.now(world), &mut PortTransport(world, self.port));
    }

    /// Closes its descriptors, on a machine that is on.
    pub(crate) fn exit(self, world: &mut World) {
        world.release(self.port);
        world.with_membership(self.port.node, |it, now| it.release(now, owner_of(self.port)));
    }
}

pub(super) fn owner_of(port: Port) -> Owner {
    Owner(port.number.into())
}

pub(crate) fn peer_of(Port { node, joined, number }: Port) -> Peer {
    Peer { node, joined, port: number }
}

pub(crate) fn port_of(Peer { node, joined, port }: Peer) -> Port {
    Port { node, joined, number: port }
}

/// Whether a port on a machine that is on holds a lease.
pub(crate) fn may_serve(world: &World, port: Port) -> bool {
    let is_valid = |state: PortState| world.clock(port.node) < state.valid_until;
    let is_member = world.joined(port.node) == Some(port.joined);
    is_member && world.serves(port.node) && world.port_state(port).is_some_and(is_valid)
}
