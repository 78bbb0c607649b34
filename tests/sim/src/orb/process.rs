//! One process with an ORB: what the pump of `hidra-orb` does, on a simulated node.

use std::collections::BTreeMap;
use std::time::Duration;

use hidra_core::errno::Errno;
use hidra_core::membership::{Cursor, Owner};
use hidra_core::time::Instant;
use hidra_core::transport::PortState;
use hidra_core::uapi::{
    self, Delivery, GroupJoin, GroupLeave, PortCheckIn, StepComplete, StepRegister,
};
use hidra_orb_core::replication::{Origin, Program};
use hidra_orb_core::{Broker, Error, Interface, Peer, Refusal, Transport};

use crate::port::Port;
use crate::{Id, Time, World, MS};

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
    check_in_ms: u32,
    check_in_at: Time,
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
        check_in_ms: u32,
    ) -> Option<Self> {
        let port = world.is_running(node).then(|| world.open(node, 0, check_in_ms).ok())??;
        let mut step = StepRegister { step: 100, deadline_ms: 50, flags: 0, registration: 0 };
        world.with_membership(node, |it, _| it.register(owner_of(port), 0, &mut step)).unwrap();
        Some(Self {
            slot,
            port,
            broker: Broker::new(peer_of(port), root, world.rng.u64(..1000)),
            stopped_until: 0,
            is_fenced: false,
            deliveries: None,
            alarm: Time::MAX,
            check_in_ms,
            check_in_at: if check_in_ms == 0 { Time::MAX } else { 0 },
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
        self.broker
            .deadline()
            .map(true_time)
            .into_iter()
            .chain(task)
            .fold(self.check_in_at, Time::min)
    }

    /// Gives the broker a few deliveries. Says whether there were any, unless the port is fenced.
    pub(crate) fn receive(&mut self, world: &mut World) -> Option<bool> {
        if world.now() >= self.check_in_at {
            self.check_in_at = world.now() + Time::from(self.check_in_ms) * MS / 4;
            let Port { node, number, .. } = self.port;
            let _ = world
                .transport(node, |it, now| it.check_in(now, number, &PortCheckIn { flags: 0 }));
        }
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
            if let Some(deliveries) =
                self.deliveries.as_mut().filter(|_| delivery.kind != uapi::DELIVERY_FENCED)
            {
                deliveries.push((delivery, bytes));
                continue;
            }
            let peer = peer_of(delivery.address.into());
            match delivery.kind {
                uapi::DELIVERY_MESSAGE => self.broker.handle_message(now, peer, &bytes),
                uapi::DELIVERY_GONE => {
                    if ![uapi::GONE_CLOSED, uapi::GONE_DIED].contains(&delivery.reason) {
                        self.broker.handle_fenced(peer);
                    }
                    self.broker.handle_gone(peer);
                }
                uapi::DELIVERY_JOINED => {
                    self.broker.handle_joined(delivery.membership, peer, delivery.stamp)
                }
                uapi::DELIVERY_LEFT => {
                    self.broker.handle_left(delivery.membership, peer, delivery.stamp)
                }
                uapi::DELIVERY_FENCED => return None,
                _ => {}
            }
        }
        Some(true)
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

    /// Lets the view go on once the counts are rebuilt.
    pub(crate) fn do_step(&mut self, world: &mut World) {
        let (node, owner) = (self.port.node, owner_of(self.port));
        while let Some((event, next)) =
            world.membership(node).peek(world.clock(node), owner, self.cursor)
        {
            self.cursor = next;
            if [uapi::EVENT_OPEN, uapi::EVENT_RESUMED].contains(&event.kind) {
                self.broker.handle_lease();
            }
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

pub(crate) fn peer_of(Port { node, joined, number }: Port) -> Peer {
    Peer { node, joined, port: number }
}

pub(crate) fn port_of(Peer { node, joined, port }: Peer) -> Port {
    Port { node, joined, number: port }
}

struct PortTransport<'a>(&'a mut World, Port);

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

/// Whether a port on a machine that is on holds a lease.
pub(crate) fn may_serve(world: &World, port: Port) -> bool {
    let is_valid = |state: PortState| world.clock(port.node) < state.valid_until;
    let is_member = world.joined(port.node) == Some(port.joined);
    is_member && world.serves(port.node) && world.port_state(port).is_some_and(is_valid)
}

fn name_of(group: &str) -> [u8; uapi::NAME_BYTES] {
    std::array::from_fn(|place| group.as_bytes().get(place).copied().unwrap_or(0))
}
