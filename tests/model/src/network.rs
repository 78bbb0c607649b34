//! The frames between the nodes. They arrive at once and in order, unless a fault says otherwise.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use hidra_core::charter::CharterTag;
use hidra_core::node::{Identity, NodeId};
use hidra_core::wire::control::Message;
use hidra_core::wire::Reader;

/// One message in its wire form, on its way to one node.
#[derive(Clone, PartialEq, Hash)]
pub struct Frame {
    pub from: Identity,
    pub to: NodeId,
    pub charter_tag: CharterTag,
    pub body: Arc<[u8]>,
}

impl Frame {
    pub fn message(&self) -> Message<'_> {
        Reader(&self.body).get().expect("the monitor sends what it can read")
    }

    /// The number of the view that it asks for or renews.
    pub fn view(&self) -> Option<u32> {
        match self.message() {
            Message::Change { ballot } | Message::Lease { ballot, .. } => Some(ballot.round),
            Message::SetMem { view, .. } | Message::NewMem { view } => Some(view.ballot.round),
            _ => None,
        }
    }

    /// Whether it is one of those that repeat even while no view changes.
    pub fn is_routine(&self) -> bool {
        use Message::{Echo, EndP, Here, Join, Lease, Ping};
        matches!(
            self.message(),
            Echo { .. } | EndP { .. } | Here { .. } | Join { .. } | Lease { .. } | Ping { .. }
        )
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = format!("{:?}", self.message());
        let kind = message.split(' ').next().unwrap_or_default().to_uppercase();
        write!(f, "{kind} from {:?} to {:?}", self.from.id, self.to)
    }
}

#[derive(Clone, Default, PartialEq, Hash)]
pub struct Network {
    pub queue: VecDeque<Frame>,
    /// The frames that come at any later moment, or never.
    pub held: Vec<Frame>,
    /// Senders, each with a node that it does not reach.
    pub broken: Vec<(NodeId, NodeId)>,
}

impl Network {
    pub fn send(&mut self, frame: Frame) {
        if !self.broken.contains(&(frame.from.id, frame.to)) {
            self.queue.push_back(frame);
        }
    }

    pub fn cut(&mut self, from: NodeId, to: NodeId) {
        if let Err(place) = self.broken.binary_search(&(from, to)) {
            self.broken.insert(place, (from, to));
        }
        self.queue.retain(|frame| (frame.from.id, frame.to) != (from, to));
    }
}
