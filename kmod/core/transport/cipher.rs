//! The transport's own copy of what the control plane knows of keys and sessions, so that no data
//! frame needs the membership's lock.
//!
//! Frames are sealed and opened without the transport's lock too. Each peer has a cipher for each
//! direction, which a driver borrows meanwhile. There is only one, so the peer's frames keep their order.

use super::burst::Burst;
use crate::host::{boxed, Boxed, List, NoMemory};
use crate::link::{Links, ProvenSessions};
use crate::membership::Run;
use crate::node::{NodeId, NodeSet, PerNode, MAX_NODES};
use crate::wire::{Encoding, FrameCodec, Header, KeyId, Rejection, SessionParams};

/// Checks and decrypts the frames of one peer.
pub struct Opener {
    peer: NodeId,
    codec: FrameCodec,
    generation: u64,
}

/// What an [`Opener`] has found a frame to be.
#[derive(Clone, Copy)]
pub struct Opened {
    header: Result<Header, Rejection>,
    generation: u64,
}

impl Opener {
    /// Checks a frame, and decrypts it in place.
    pub fn open(&mut self, bytes: &mut [u8]) -> Opened {
        Opened { header: self.codec.open(bytes).map(|it| it.header), generation: self.generation }
    }
}

/// A `T` for each peer, which is made when it is first borrowed.
struct Lender<T> {
    kept: Boxed<PerNode<Option<Boxed<T>>>>,
    lent: NodeSet,
}

impl<T> Lender<T> {
    fn new() -> Result<Self, NoMemory> {
        Ok(Self { kept: PerNode::boxed()?, lent: NodeSet::EMPTY })
    }

    fn lend(
        &mut self,
        peer: NodeId,
        make: impl FnOnce() -> Result<T, NoMemory>,
    ) -> Result<Boxed<T>, NoMemory> {
        let item = self.kept[peer].take().map_or_else(|| boxed(make()?), Ok)?;
        self.lent.insert(peer);
        Ok(item)
    }

    fn take_back(&mut self, peer: NodeId, item: Option<Boxed<T>>) {
        self.lent.remove(peer);
        self.kept[peer] = item;
    }

    fn clear(&mut self) {
        NodeSet::ALL.into_iter().for_each(|peer| self.kept[peer] = None);
    }
}

pub(super) struct CipherContext {
    session_params: SessionParams,
    /// It grows when those change.
    generation: u64,
    /// Whether ciphers of an earlier generation have yet to be wiped.
    has_stale_ciphers: bool,
    openers: Lender<Opener>,
    bursts: Lender<Burst>,
    /// The last counter that each node was sent. They never go back, even for a new session.
    counters: Boxed<PerNode<u64>>,
    encoding: Encoding,
    pub(super) links: Links,
    sessions: List<ProvenSessions>,
    /// The nodes whose frames were refused for want of proof, which the prober is to ask for.
    pub(super) unproven: NodeSet,
    /// The prober's, when the sessions were copied.
    epoch: u64,
}

impl CipherContext {
    pub(super) fn new() -> Result<Self, NoMemory> {
        Ok(Self {
            session_params: SessionParams::none(),
            generation: 0,
            has_stale_ciphers: false,
            openers: Lender::new()?,
            bursts: Lender::new()?,
            counters: PerNode::boxed()?,
            encoding: Encoding::default(),
            links: Links::with_second(false),
            sessions: List::filled(MAX_NODES, || Ok::<_, NoMemory>(ProvenSessions::default()))?,
            unproven: NodeSet::EMPTY,
            epoch: 0,
        })
    }

    /// Copies what has changed.
    pub(super) fn follow(&mut self, run: &mut Run) {
        run.prober.challenge_members(core::mem::take(&mut self.unproven));
        let is_renewed = match run.is_up() && !run.is_mute {
            true => self.adopt(run.codec.session_params()),
            false => self.adopt(&SessionParams::none()),
        };
        if is_renewed || self.epoch != run.prober.epoch {
            self.sessions.iter_mut().zip(run.prober.sessions()).for_each(|(copy, it)| *copy = it);
        }
        (self.encoding, self.links, self.epoch) =
            (run.prober.encoding, run.prober.links, run.prober.epoch);
    }

    /// Says whether `session_params` are new.
    fn adopt(&mut self, session_params: &SessionParams) -> bool {
        let fingerprint = |it: &SessionParams| (it.me, it.session, it.keys.slots());
        let is_new = fingerprint(&self.session_params) != fingerprint(session_params);
        if is_new {
            self.session_params.clone_from(session_params);
            (self.generation, self.has_stale_ciphers) = (self.generation.wrapping_add(1), true);
        }
        is_new
    }

    /// Frees the ciphers of earlier keys and sessions, which [`Self::follow`] may not do.
    pub(super) fn wipe_stale_ciphers(&mut self) {
        if core::mem::take(&mut self.has_stale_ciphers) {
            self.openers.clear();
            self.bursts.clear();
        }
    }

    /// The peers to which no frame can be sent for now.
    pub(super) fn unavailable(&self) -> NodeSet {
        self.bursts.lent
    }

    /// Whether the node seals no frame, as when it is about to sleep.
    pub(super) fn is_mute(&self) -> bool {
        !self.session_params.versions.range().contains(&self.encoding.version)
    }

    /// An empty burst for a peer that is not [`Self::unavailable`].
    pub(super) fn lend_burst(&mut self, to: NodeId) -> Result<Boxed<Burst>, NoMemory> {
        self.wipe_stale_ciphers();
        self.bursts.lend(to, || Burst::new(to, &self.session_params, self.generation))
    }

    /// Gives the frames of a burst their counters.
    pub(super) fn number(&mut self, burst: &mut Burst) {
        let last = &mut self.counters[burst.to];
        (burst.encoding, burst.last_counter) = (self.encoding, *last);
        *last = last.saturating_add(burst.frames() as u64);
    }

    pub(super) fn take_back_burst(&mut self, mut burst: Boxed<Burst>) {
        burst.clear();
        self.bursts.take_back(burst.to, Some(burst).filter(|it| it.generation == self.generation));
    }

    /// The peers whose openers are lent.
    pub(super) fn being_opened(&self) -> NodeSet {
        self.openers.lent
    }

    pub(super) fn lend_opener(&mut self, peer: NodeId) -> Result<Boxed<Opener>, NoMemory> {
        self.wipe_stale_ciphers();
        self.openers.lend(peer, || {
            let codec = FrameCodec::for_one_peer(self.session_params.clone())?;
            Ok(Opener { peer, codec, generation: self.generation })
        })
    }

    pub(super) fn take_back_opener(&mut self, opener: Boxed<Opener>) {
        let peer = opener.peer;
        self.openers.take_back(peer, Some(opener).filter(|it| it.generation == self.generation));
    }

    /// The header of an intact frame of a session that has been proven. It has none if the keys have
    /// changed since it was opened, and then counts as lost.
    pub(super) fn admit(&mut self, opened: Opened) -> Result<Option<Header>, Rejection> {
        if opened.generation != self.generation {
            return Ok(None);
        }
        let header = opened.header?;
        let proven = self.sessions.get(header.sender.id.index());
        let is_live = header.key == KeyId::NONE
            || proven.is_some_and(|it| it.contains(&Some(header.session)));
        if !is_live {
            self.unproven.insert(header.sender.id);
            return Err(Rejection::Replayed);
        }
        Ok(Some(header))
    }
}
