//! The state of a cluster, and the schedule that it follows while no fault happens.

use std::sync::Arc;

use hidra_core::membership::monitor::Monitor;
use hidra_core::node::{NodeId, NodeSet};
use hidra_core::time::Instant;
use hidra_core::uapi::MIN_MTU;
use hidra_core::wire::control::{Barrier, Message};
use hidra_core::wire::Writer;

use crate::charters::{equal, first_nodes};
use crate::history::{Goal, History};
use crate::machine::{Machine, Written};
use crate::network::{Frame, Network};

/// What happens next. Frames come before writes, and time passes only once both are done.
pub enum Next<'a> {
    Frame(&'a Frame),
    Write(NodeId),
    Timers(Instant),
}

#[derive(Clone, PartialEq, Hash)]
pub struct World {
    pub now: Instant,
    /// The nodes of the first charter. The other machines wait to be added.
    initial_nodes: NodeSet,
    pub machines: Vec<Machine>,
    pub network: Network,
    pub history: History,
}

impl World {
    /// So many machines, all off.
    pub fn new(initial_nodes: usize, newcomers: usize) -> Self {
        let (nodes, initial_nodes) = (initial_nodes + newcomers, first_nodes(initial_nodes));
        Self {
            now: Instant::ZERO,
            initial_nodes,
            machines: vec![Machine::default(); nodes],
            network: Network::default(),
            history: History::new(nodes, equal(initial_nodes)),
        }
    }

    pub fn ids(&self) -> NodeSet {
        first_nodes(self.machines.len())
    }

    pub fn machine(&self, id: NodeId) -> &Machine {
        &self.machines[id.index()]
    }

    pub fn running(&self) -> NodeSet {
        self.ids().filter(|id| self.machine(id).monitor.is_some())
    }

    pub fn paused(&self) -> NodeSet {
        self.ids().filter(|id| self.machine(id).backlog.is_some())
    }

    pub fn awake(&self) -> impl Iterator<Item = &Monitor> {
        let awake = self.machines.iter().filter(|machine| machine.backlog.is_none());
        awake.filter_map(|machine| machine.monitor.as_deref())
    }

    pub fn next(&self) -> Next<'_> {
        let can_write = |it: &Machine| it.is_writing() && !it.disk_stalled && it.backlog.is_none();
        if let Some(frame) = self.network.queue.front() {
            Next::Frame(frame)
        } else if let Some(place) = self.machines.iter().position(can_write) {
            Next::Write(NodeId::new(place as u32 + 1).unwrap())
        } else {
            let deadlines = self.awake().map(|monitor| monitor.deadline(self.now));
            Next::Timers(deadlines.min().unwrap_or(Instant::NEVER))
        }
    }

    pub fn step(&mut self) {
        match self.next() {
            Next::Frame(_) => {
                let frame = self.network.queue.pop_front().unwrap();
                self.deliver(frame);
            }
            Next::Write(id) => {
                self.machines[id.index()].end_write(Written::All);
                self.input(id, |monitor, now| monitor.handle_written(now, true));
            }
            Next::Timers(time) => {
                let is_due = |monitor: &&Monitor| monitor.deadline(self.now) <= time;
                let due: NodeSet = self.awake().filter(is_due).map(|it| it.identity().id).collect();
                self.now = self.now.max(time);
                // All before any of their frames, so that nodes which time out together race.
                due.into_iter().for_each(|id| self.input(id, Monitor::handle_timeout));
            }
        }
    }

    pub fn boot(&mut self, id: NodeId) {
        let is_initial = self.initial_nodes.contains(id);
        let charter = equal(if is_initial { self.initial_nodes } else { self.ids() });
        let machine = &mut self.machines[id.index()];
        machine.boot(self.now, id, &charter, is_initial);
        self.history.booted(machine.monitor.as_ref().unwrap());
    }

    pub fn deliver(&mut self, frame: Frame) {
        if let Some(backlog) = &mut self.machines[frame.to.index()].backlog {
            return backlog.push(frame);
        }
        let (from, charter_tag, message) = (frame.from, frame.charter_tag, frame.message());
        self.history.note(Goal::Extension, matches!(message, Message::Extended { .. }));
        self.input(frame.to, |monitor, now| {
            monitor.handle_message(now, from, charter_tag, message)
        });
    }

    /// Gives a node an input if it runs, and does what a driver does after that.
    pub fn input(&mut self, id: NodeId, action: impl FnOnce(&mut Monitor, Instant)) {
        let (now, others) = (self.now, self.running().without(id));
        let machine = &mut self.machines[id.index()];
        let Some(monitor) = machine.running() else { return };
        action(monitor, now);
        // No program has registered a step.
        monitor.handle_next_step(Barrier::OPEN);

        let (from, charter_tag) = (monitor.identity(), monitor.charter_tag());
        let mut buffer = [0; MIN_MTU as usize];
        while let Some((recipient, message)) = monitor.poll_message(now) {
            let mut writer = Writer::new(&mut buffer);
            writer.put(&message);
            let body = Arc::<[u8]>::from(&*writer.finish().expect("a message fits a frame"));
            for to in recipient.map_or(others, |to| others & NodeSet::of(to)) {
                self.network.send(Frame { from, to, charter_tag, body: body.clone() });
            }
        }
        machine.start_write();
        let monitor = self.machines[id.index()].monitor.as_ref().unwrap();
        self.history.inspect(now, monitor, &self.machines);
    }
}
