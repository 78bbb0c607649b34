//! Programs that use ports at random. Like real ones they act on a port only when it is woken, so
//! a lost wake-up leaves one stuck, and the run fails.

use std::collections::BTreeMap;

use hidra_core::errno::Errno;
use hidra_core::uapi::{self, Delivery, GroupJoin, GroupLeave, PortCheckIn, PortClose};

use crate::port::{group_name, Port, Token};
use crate::world::Input;
use crate::{ids_in, Id, Time, World};

/// One program, which is started again whenever it ends.
#[derive(Default)]
pub struct Actor {
    pub node: Id,
    port: Option<(Port, Token)>,
    /// The messages that wait to be accepted.
    outbox: Option<(Port, Vec<u32>)>,
    /// It reads nothing before this.
    no_reads_until: Time,
    /// By membership number.
    groups: BTreeMap<u32, u8>,
    /// Whether it is in the middle of a call.
    busy: bool,
}

impl World {
    /// Starts one program on each of `nodes`, which may repeat.
    pub fn start_actors(&mut self, nodes: &[Id]) {
        for &node in nodes {
            self.schedule_at(self.now, node, None, Input::ActorTick(self.actors.len()));
            self.actors.push(Actor { node, ..Actor::default() });
        }
    }

    /// Lets the programs finish what they began. Then everything must have arrived, all must agree
    /// on the groups, and closing the ports must free all memory.
    pub fn finish_actors(&mut self) {
        self.winding_down = true;
        let mut nodes = self.charter().ids();
        nodes.retain(|&id| self.is_up(id));
        let idle = |world: &World| {
            world.actors.iter().all(|it| it.outbox.is_none() && it.no_reads_until == 0)
        };
        self.settle("a send never finished", |world| {
            idle(world).then_some(()).ok_or_else(String::new)
        });
        let open: Vec<Port> = self.actors.iter().filter_map(|it| Some(it.port?.0)).collect();
        self.settle("invariant 6", |world| {
            world
                .checks
                .streams
                .complete(&open, |port| world.joined(port.node) == Some(port.joined))
        });
        self.settle("invariant 7", |world| {
            let wanted = world
                .actors
                .iter()
                .flat_map(|it| it.groups.values().filter_map(|&name| Some((name, it.port?.0))));
            let table = |&id: &Id| world.memory(id).unwrap().transport.group_members().collect();
            let tables = nodes.iter().map(table);
            world.checks.groups.agree(wanted.collect(), tables)
        });
        for place in 0..self.actors.len() {
            self.end_actor(place);
        }
        self.actors.clear();
        self.settle("invariant 15", |world| {
            let mut transports =
                world.setup.machines().filter_map(|id| Some(&world.memory(id)?.transport));
            let drained =
                transports.all(|it| it.committed_bytes() == 0 && it.group_members().count() == 0);
            drained.then_some(()).ok_or("memory or members are left".into())
        });
    }

    fn settle(&mut self, what: &str, condition: impl Fn(&World) -> Result<(), String>) {
        for _ in 0..1000 {
            if condition(self).is_ok() {
                return;
            }
            self.run_for(50 * crate::MS);
        }
        panic!("{what}: {}", condition(self).unwrap_err());
    }

    /// The actor's next turn to do something of its own accord.
    pub(crate) fn tick_actor(&mut self, place: usize) {
        let Some(actor) = self.actors.get_mut(place) else { return };
        let (node, busy) = (actor.node, actor.busy);
        let delay = self.rng.u64(..self.lease() / 3);
        self.schedule_at(self.now + delay, node, None, Input::ActorTick(place));
        if busy || self.running(node).is_none() {
            return;
        }
        match self.actors[place].port {
            Some((port, _)) => self.while_busy(place, |world| world.act_at_random(place, port)),
            None => self.restart_actor(place),
        }
    }

    /// The machine has lost power.
    pub(crate) fn forget_actors(&mut self, node: Id) {
        for actor in self.actors.iter_mut().filter(|it| it.node == node) {
            *actor = Actor { node, ..Actor::default() };
        }
    }

    pub(crate) fn is_in_a_call(&self, node: Id) -> bool {
        self.actors.iter().any(|it| it.node == node && it.busy)
    }

    /// A port's owner is woken.
    pub(crate) fn port_ready(&mut self, id: Id, token: Token) {
        let is_owner = |it: &Actor| it.port.is_some_and(|port| port.1 == token);
        let Some(place) = self.actors.iter().position(is_owner) else { return };
        if self.actors[place].busy {
            return self.schedule_at(self.now + 100 * crate::US, id, None, Input::PortReady(token));
        }
        self.while_busy(place, |world| {
            world.try_send(place);
            world.read(place);
        });
    }

    fn while_busy(&mut self, place: usize, action: impl FnOnce(&mut Self)) {
        self.actors[place].busy = true;
        action(self);
        self.actors[place].busy = false;
    }

    fn restart_actor(&mut self, place: usize) {
        let node = self.actors[place].node;
        self.actors[place] = Actor { node, ..Actor::default() };
        if !self.winding_down {
            let check_in_ms = [0, 0, self.lease() / crate::MS][self.rng.usize(..3)] as u32;
            let token = self.checks.fencing.next_token();
            let port = self.open(node, place as u32 + 1, check_in_ms);
            self.actors[place].port = port.ok().map(|port| (port, token));
        }
    }

    fn end_actor(&mut self, place: usize) {
        let node = self.actors[place].node;
        let ended = std::mem::replace(&mut self.actors[place], Actor { node, ..Actor::default() });
        if let Some((port, ..)) = ended.port {
            self.release(port);
        }
    }

    fn act_at_random(&mut self, place: usize, port: Port) {
        if self.winding_down || self.rng.u32(..8) > 0 {
            let check_in = self.transport(port.node, |it, now| {
                it.check_in(now, port.number, &PortCheckIn { flags: 0 })
            });
            if let Ok(due) = check_in {
                let due = self.memory(port.node).unwrap().clock.when(due);
                self.checks.fencing.published(self.actors[place].port.unwrap().1, due);
            }
        }
        if (1..=self.now).contains(&self.actors[place].no_reads_until) {
            self.actors[place].no_reads_until = 0;
            return self.read(place);
        }
        match self.rng.u32(..100) {
            _ if self.winding_down => {}
            0 => self.end_actor(place),
            1 => {
                let _ = self.transport(port.node, |it, now| {
                    it.close(now, port.number, &PortClose { flags: 0 })
                });
                self.end_actor(place);
            }
            2 | 3 => {
                self.actors[place].no_reads_until = self.now + self.rng.u64(..4 * self.lease())
            }
            4..=15 => {
                let name = self.rng.u8(b'a'..=b'b');
                let mut join = GroupJoin { name: group_name(name), flags: 0, membership: 0 };
                if self.transport(port.node, |it, now| it.join(now, port.number, &mut join)).is_ok()
                {
                    self.actors[place].groups.insert(join.membership, name);
                    self.checks.groups.asked(port, join.membership, name);
                }
            }
            16..=19 => {
                if let Some((membership, _)) = self.actors[place].groups.pop_first() {
                    let _ = self.transport(port.node, |it, now| {
                        it.leave(now, port.number, &GroupLeave { membership })
                    });
                }
            }
            _ if self.actors[place].outbox.is_none() => {
                self.actors[place].outbox = self.draw_messages(place);
                self.try_send(place);
            }
            _ => {}
        }
    }

    fn draw_messages(&mut self, place: usize) -> Option<(Port, Vec<u32>)> {
        let other = self.rng.usize(..self.actors.len());
        // Each pair keeps to one kind of address, so that it has one flow at a time.
        let to = match (place + other) % 2 {
            0 => self.actors[other].port?.0,
            _ => Port { node: self.actors[other].node, joined: 0, number: other as u32 + 1 },
        };
        let (count, largest) = match self.rng.u32(..400) {
            0 => (2, 1_500_000),
            1..=20 => (4, 30_000),
            21..=100 => (8, 2_000),
            _ => (20, 300),
        };
        let lengths = (0..self.rng.u32(1..=count))
            .map(|_| self.rng.u32(..=largest).saturating_sub(largest / 10));
        Some((to, lengths.collect()))
    }

    fn try_send(&mut self, place: usize) {
        while let (Some((from, ..)), Some((to, mut lengths))) =
            (self.actors[place].port, self.actors[place].outbox.take())
        {
            let messages = self.checks.streams.compose(from, to, &lengths);
            let is_lent = self.rng.u32(..4) == 0 && self.send_on_loan(from, to, &messages);
            let sent =
                if is_lent { Ok(messages.len() as u32) } else { self.send(from, to, &messages) };
            match sent {
                Ok(sent) => drop(lengths.drain(..sent as usize)),
                Err(Errno::WouldBlock) => {
                    self.checks.streams.accepted(from, to, 0);
                    self.actors[place].outbox = Some((to, lengths));
                    return;
                }
                Err(errno) => {
                    let expected =
                        [Errno::PortClosed, Errno::NodeGone, Errno::Fenced, Errno::NoMemory];
                    // The transport goes by its view's charter, also once a later one is known.
                    let status = self.status(from.node);
                    let is_listed = ids_in(status.configured).any(|id| id == to.node);
                    let is_too_new = status.charter >= status.view
                        && !self
                            .monitor(from.node)
                            .unwrap()
                            .installed()
                            .members
                            .contains(hidra_core::node::NodeId::new(to.node).unwrap());
                    let unknown = errno == Errno::UnknownNode && (!is_listed || is_too_new);
                    assert!(unknown || expected.contains(&errno), "a send failed with {errno:?}");
                    return self.checks.streams.accepted(from, to, 0);
                }
            }
            self.checks.streams.accepted(from, to, messages.len() - lengths.len());
            self.actors[place].outbox = (!lengths.is_empty()).then_some((to, lengths));
        }
    }

    fn read(&mut self, place: usize) {
        while let (Some((port, ..)), 0) =
            (self.actors[place].port, self.actors[place].no_reads_until)
        {
            let capacity = self.rng.u32(..20_000);
            let view = self.monitor(port.node).unwrap().installed().clone();
            let Ok(deliveries) = self.receive(port, capacity) else { return };
            for (delivery, bytes) in deliveries {
                let Delivery { kind, address, .. } = delivery;
                match kind {
                    uapi::DELIVERY_MESSAGE => {
                        self.checks.streams.delivered(address.into(), port, &bytes, &view)
                    }
                    uapi::DELIVERY_GONE => self.checks.streams.gone(port, address.into()),
                    uapi::DELIVERY_FENCED => self.end_actor(place),
                    _ => self.checks.groups.told(port, &delivery, self.status(port.node).view),
                }
                if kind == uapi::DELIVERY_GONE || kind == uapi::DELIVERY_LEFT {
                    self.checks.fencing.reported(self.now, address.into(), delivery.reason);
                }
            }
        }
    }
}
