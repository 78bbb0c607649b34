//! Live nodes on a wire that opens each frame, and seals it again as its sender would. So a frame
//! that is changed on the way passes every check of its header, with keys too.

use std::collections::VecDeque;

use hidra_core::errno::Errno;
use hidra_core::link::Links;
use hidra_core::time::Instant;
use hidra_core::transport::limits;
use hidra_core::uapi::{Up, MAX_MTU};
use hidra_core::wire::{Dialect, Plane, Recipient};

use crate::forger::Forger;
use crate::heap;
use crate::node::{Launching, Node, HEARTBEAT, NODES, SPIN};

/// What the heap may hold beyond the nodes' books: their tables, their channels and the wire.
const UNBOOKED_BYTES: usize = 4 << 20;

/// A frame in the clear, between two places in [`Cluster::nodes`].
#[derive(Clone)]
pub struct Frame {
    pub from: usize,
    pub to: usize,
    pub plane: Plane,
    pub recipient: Recipient,
    pub via: Links,
    pub dialect: Dialect,
    pub body: Vec<u8>,
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub usual: Launching,
    pub forger: Forger,
    /// The place of a node that is cut off.
    pub isolated: Option<usize>,
    wire: VecDeque<Frame>,
    runs: u32,
    heap_before: isize,
}

impl Cluster {
    /// Nodes that were never up.
    pub fn new(usual: Launching) -> Self {
        Self {
            heap_before: heap::balance(),
            nodes: (0..NODES).map(|_| Node::new(Instant::ZERO.plus(HEARTBEAT))).collect(),
            usual,
            forger: Forger::default(),
            isolated: None,
            wire: VecDeque::new(),
            runs: 0,
        }
    }

    /// Nodes in an open view.
    pub fn formed(usual: Launching) -> Self {
        let mut cluster = Self::new(usual);
        (0..cluster.nodes.len()).for_each(|place| cluster.start_as_usual(place));
        let serves = |node: &Node| node.now.0 < node.membership.lease_page().serve_until_ns;
        let is_open = (0..40).any(|_| {
            cluster.run_for(1);
            cluster.nodes.iter().all(serves)
        });
        assert!(is_open, "no view opened");
        cluster
    }

    /// The usual request of the node in `place`.
    pub fn launching(&self, place: usize) -> Launching {
        Launching { up: Up { node: place as u32 + 1, ..self.usual.up }, ..self.usual.clone() }
    }

    pub fn start(&mut self, place: usize, launching: &Launching) -> Result<(), Errno> {
        self.runs += 1;
        let mut session = [0; 12];
        session[..4].copy_from_slice(&self.runs.to_be_bytes());
        self.nodes[place].start(launching, session)
    }

    pub fn start_as_usual(&mut self, place: usize) {
        self.start(place, &self.launching(place)).expect("the usual request is valid");
    }

    pub fn run_for(&mut self, heartbeats: usize) {
        for _ in 0..heartbeats {
            for node in &mut self.nodes {
                node.now = node.now.plus(HEARTBEAT);
                node.flush();
            }
            self.settle();
        }
    }

    /// Carries frames until there are none, and then checks the memory.
    pub fn settle(&mut self) {
        (0..self.nodes.len()).for_each(|place| self.collect(place));
        for carried in 0.. {
            let Some(mut frame) = self.wire.pop_front() else { break };
            assert!(carried < SPIN, "the nodes answer each other for ever");
            self.forger.intercept(&mut frame);
            self.deliver(&frame);
        }
        let booked = self.nodes.iter().map(|node| node.exchange.committed_bytes());
        assert!(booked.clone().all(|it| it <= limits::INBOUND.node + limits::OUTBOUND.node));
        let (booked, used) = (booked.sum::<usize>(), heap::balance() - self.heap_before);
        assert!(used <= (booked + UNBOOKED_BYTES) as isize, "{used} bytes used, {booked} booked");
    }

    pub fn deliver(&mut self, frame: &Frame) {
        let &Frame { from, to, plane, recipient, via, dialect, ref body } = frame;
        let mut bytes = vec![0; body.len() + 64];
        let twin = self.nodes[from].twin(plane);
        let length = twin.seal(recipient, dialect, &mut bytes, |writer| writer.bytes(body));
        let Some(length) = length.filter(|&length| length <= MAX_MTU as usize) else { return };
        let node = &mut self.nodes[to];
        for link in Links::with_second(node.has_second_link) {
            let bytes = &mut bytes[..length].to_vec();
            match plane {
                _ if !via.contains(link) => {}
                Plane::Control => _ = node.membership.handle_frame(node.now, link, bytes),
                Plane::Data => node.exchange.handle_frame(node.now, link, bytes),
            }
        }
        node.flush();
        self.collect(to);
    }

    fn collect(&mut self, from: usize) {
        for (plane, transmit, bytes) in std::mem::take(&mut self.nodes[from].sent) {
            for (to, node) in self.nodes.iter_mut().enumerate() {
                let is_cut = self.isolated.is_some_and(|place| place == from || place == to);
                if to == from || is_cut || transmit.to.is_some_and(|id| id != node.id()) {
                    continue;
                }
                // What its twin cannot open, the node could not either.
                if let Ok(opened) = node.twin(plane).open(&mut bytes.clone()) {
                    let (dialect, body) = (opened.header.dialect(), opened.body.0.to_vec());
                    let (recipient, via) = (transmit.to, transmit.via);
                    self.wire.push_back(Frame { from, to, plane, recipient, via, dialect, body });
                }
            }
        }
    }
}
