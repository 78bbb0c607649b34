//! Data frames between their socket and the transport. Each peer's wait apart, so that one thread can
//! open them without the transport's lock while another opens those of the next peer.

use super::sockets::ReceivedFrame;
use crate::host::{Boxed, List, NoMemory};
use crate::link::Link;
use crate::node::{NodeId, NodeSet, PerNode};
use crate::time::Instant;
use crate::transport::{Opened, Opener, Transport};

/// Two windows. More pile up only while the thread that has the peer's opener stands still.
const WAITING_FRAMES: usize = 256;

struct Arrival<F> {
    link: Link,
    frame: F,
    opened: Option<Opened>,
}

pub(super) struct Intake<F> {
    waiting: Boxed<PerNode<List<Arrival<F>>>>,
    /// The peers that have some.
    peers: NodeSet,
    /// The last one served, so that they take turns.
    last_served: NodeId,
}

/// One peer's frames, and its opener.
pub(super) struct Batch<F> {
    peer: NodeId,
    opener: Boxed<Opener>,
    arrivals: List<Arrival<F>>,
}

impl<F: ReceivedFrame> Intake<F> {
    pub(super) fn new() -> Result<Self, NoMemory> {
        Ok(Self { waiting: PerNode::boxed()?, peers: NodeSet::EMPTY, last_served: NodeId::FIRST })
    }

    /// Keeps a frame. One for which there is no room counts as lost.
    pub(super) fn push<T>(&mut self, transport: &Transport<T>, link: Link, frame: F) {
        let Some(peer) = transport.opener_for(frame.bytes()) else { return };
        let waiting = &mut self.waiting[peer];
        if waiting.len() < WAITING_FRAMES
            && waiting.reserve(1).is_ok()
            && waiting.push(Arrival { link, frame, opened: None }).is_ok()
        {
            self.peers.insert(peer);
        }
    }

    /// Whether frames wait that no thread is about to see to.
    pub(super) fn is_due<T>(&self, transport: &Transport<T>) -> bool {
        !self.peers.minus(transport.being_opened()).is_empty()
    }

    /// The next peer's frames, which are to be opened and then given to [`Self::finish`].
    pub(super) fn next_batch<T>(&mut self, transport: &mut Transport<T>) -> Option<Batch<F>> {
        let ready = self.peers.minus(transport.being_opened());
        let peer = ready.after(self.last_served).or(ready.first())?;
        (self.peers, self.last_served) = (self.peers.without(peer), peer);
        let arrivals = core::mem::take(&mut self.waiting[peer]);
        Some(Batch { peer, opener: transport.lend_opener(peer).ok()?, arrivals })
    }

    /// Has the transport act on frames that were opened.
    pub(super) fn finish<T>(
        &mut self,
        transport: &mut Transport<T>,
        now: Instant,
        batch: Batch<F>,
    ) {
        let Batch { peer, opener, mut arrivals } = batch;
        transport.take_back_opener(opener);
        for Arrival { link, frame, opened } in arrivals.iter() {
            opened.inspect(|&opened| transport.handle_frame(now, *link, opened, frame.bytes()));
        }
        if self.waiting[peer].is_empty() {
            arrivals.clear();
            self.waiting[peer] = arrivals;
        }
    }

    /// Drops all that wait.
    pub(super) fn clear(&mut self) {
        NodeSet::ALL.into_iter().for_each(|peer| self.waiting[peer] = List::default());
        self.peers = NodeSet::EMPTY;
    }
}

impl<F: ReceivedFrame> Batch<F> {
    /// Checks and decrypts them all.
    pub(super) fn open(&mut self) {
        for Arrival { frame, opened, .. } in self.arrivals.iter_mut() {
            *opened = frame.make_whole().map(|bytes| self.opener.open(bytes));
        }
    }
}
