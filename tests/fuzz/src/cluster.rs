//! Live nodes on a wire that opens each frame, and seals it again as its sender would. So a frame
//! that is changed on the way passes every check of its header, with keys too.

use std::collections::VecDeque;

use hidra_core::errno::Errno;
use hidra_core::link::Links;
use hidra_core::membership::Owner;
use hidra_core::time::Instant;
use hidra_core::transport::limits;
use hidra_core::uapi::{Up, MAX_MTU};
use hidra_core::wire::{Encoding, Plane, Recipient};
use hidra_driver::Platform;

use crate::call::Call;
use crate::forger::Forger;
use crate::heap;
use crate::node::Node;
use crate::setup::{keys, UpRequest, HEARTBEAT, NODES};
use crate::SPIN;

/// What the heap may hold beyond what the nodes count: their tables, their channels and the wire.
const UNCOUNTED_BYTES: usize = 4 << 20;

/// A frame in the clear, between two places in [`Cluster::nodes`].
#[derive(Clone)]
pub struct Frame {
    pub from: usize,
    pub to: usize,
    pub plane: Plane,
    pub recipient: Recipient,
    pub via: Links,
    pub encoding: Encoding,
    pub body: Vec<u8>,
}

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub usual: UpRequest,
    pub forger: Forger,
    /// The place of a node that is cut off.
    pub isolated: Option<usize>,
    wire: VecDeque<Frame>,
    heap_before: isize,
}

impl Cluster {
    /// Nodes that were never up.
    pub fn new(usual: UpRequest) -> Self {
        Self {
            heap_before: heap::balance(),
            nodes: (0..NODES)
                .map(|place| Node::new(place, Instant::ZERO.plus(HEARTBEAT)))
                .collect(),
            usual,
            forger: Forger::default(),
            isolated: None,
            wire: VecDeque::new(),
        }
    }

    /// Nodes in an open view.
    pub fn formed(usual: UpRequest) -> Self {
        let mut cluster = Self::new(usual);
        (0..cluster.nodes.len()).for_each(|place| cluster.start_as_usual(place));
        let serves = |node: &Node| node.machine.now().0 < node.machine.lease_page.get()[0];
        let is_open = (0..40).any(|_| {
            cluster.run_for(1);
            cluster.nodes.iter().all(serves)
        });
        assert!(is_open, "no view opened");
        cluster
    }

    /// The usual request of the node in `place`.
    pub fn up_request(&self, place: usize) -> UpRequest {
        UpRequest { up: Up { node: place as u32 + 1, ..self.usual.up }, ..self.usual.clone() }
    }

    pub fn start(&mut self, place: usize, request: &UpRequest) -> Result<(), Errno> {
        let mut call = Call::default().with_array(&request.nodes).with_array(&keys(&request.keys));
        self.nodes[place].ask_as(Owner(0), None, &mut call, &mut { request.up })
    }

    pub fn start_as_usual(&mut self, place: usize) {
        self.start(place, &self.up_request(place)).expect("the usual request is valid");
    }

    pub fn run_for(&mut self, heartbeats: usize) {
        for _ in 0..heartbeats {
            for node in &mut self.nodes {
                node.machine.now.set(node.machine.now().plus(HEARTBEAT));
                node.run_threads();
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
        let counted =
            self.nodes.iter().map(|node| node.machine.data_path().transport().committed_bytes());
        assert!(counted.clone().all(|it| it <= limits::INBOUND.node + limits::OUTBOUND.node));
        let (counted, used) = (counted.sum::<usize>(), heap::balance() - self.heap_before);
        assert!(
            used <= (counted + UNCOUNTED_BYTES) as isize,
            "{used} bytes used, {counted} counted"
        );
    }

    pub fn deliver(&mut self, frame: &Frame) {
        let &Frame { from, to, plane, recipient, via, encoding, ref body } = frame;
        let mut bytes = vec![0; body.len() + 64];
        let codec = self.nodes[from].codec(plane);
        let length = codec.seal(recipient, encoding, &mut bytes, |writer| writer.bytes(body));
        let Some(length) = length.filter(|&length| length <= MAX_MTU as usize) else { return };
        let node = &self.nodes[to];
        for link in Links::with_second(node.has_second_link.get()) {
            if via.contains(link) && node.has_sockets() {
                node.nic.put(plane, link, &bytes[..length]);
            }
        }
        node.run_threads();
        self.collect(to);
    }

    fn collect(&mut self, from: usize) {
        for (plane, transmit, bytes) in self.nodes[from].nic.take_sent() {
            for (to, node) in self.nodes.iter_mut().enumerate() {
                let is_cut = self.isolated.is_some_and(|place| place == from || place == to);
                if to == from || is_cut || transmit.to.is_some_and(|id| id != node.id()) {
                    continue;
                }
                // What its codec cannot open, the node could not either.
                if let Ok(opened) = node.codec(plane).open(&mut bytes.clone()) {
                    let (encoding, body) = (opened.header.encoding(), opened.body.0.to_vec());
                    let (recipient, via) = (transmit.to, transmit.via);
                    self.wire.push_back(Frame { from, to, plane, recipient, via, encoding, body });
                }
            }
        }
    }
}
