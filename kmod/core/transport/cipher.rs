//! The transport's own copy of what the control plane knows of keys and sessions, so that no data
//! frame needs the membership's lock.

use crate::host::{List, NoMemory};
use crate::link::{Links, ProvenSessions};
use crate::membership::Run;
use crate::node::{NodeId, NodeSet, MAX_NODES};
use crate::wire::{Encoding, Frame, FrameCodec, KeyId, Plane, Rejection, SessionParams, Writer};

pub(super) struct CipherContext {
    codec: FrameCodec,
    encoding: Encoding,
    pub(super) links: Links,
    sessions: List<ProvenSessions>,
    /// The nodes whose frames were refused for want of proof, which the prober is to ask for.
    unproven: NodeSet,
    /// The prober's, when the sessions were copied.
    epoch: u64,
}

impl CipherContext {
    pub(super) fn new() -> Result<Self, NoMemory> {
        Ok(Self {
            codec: FrameCodec::new(Plane::Data, SessionParams::none())?,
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
        let is_new = fingerprint(self.codec.session_params()) != fingerprint(session_params);
        if is_new {
            self.codec.renew(session_params);
        }
        is_new
    }

    pub(super) fn seal(
        &mut self,
        to: NodeId,
        buffer: &mut [u8],
        body: impl FnOnce(&mut Writer<'_>),
    ) -> Option<usize> {
        self.codec.seal(Some(to), self.encoding, buffer, body)
    }

    /// Opens a frame of a session that has been proven.
    pub(super) fn open<'a>(&mut self, bytes: &'a mut [u8]) -> Result<Frame<'a>, Rejection> {
        let frame = self.codec.open(bytes)?;
        let proven = self.sessions.get(frame.header.sender.id.index());
        let is_live = frame.header.key == KeyId::NONE
            || proven.is_some_and(|it| it.contains(&Some(frame.header.session)));
        if !is_live {
            self.unproven.insert(frame.header.sender.id);
            return Err(Rejection::Replayed);
        }
        Ok(frame)
    }
}
