//! The transport's own copy of what the control plane knows of keys and sessions, so that no data
//! frame needs the membership's lock.

use crate::host::{List, NoMemory};
use crate::link::{Links, Proven};
use crate::membership::Run;
use crate::node::{NodeId, NodeSet, MAX_NODES};
use crate::wire::{Credentials, Dialect, Envelope, Frame, KeyId, Plane, Rejection, Writer};

pub(super) struct Carrier {
    envelope: Envelope,
    dialect: Dialect,
    pub(super) links: Links,
    sessions: List<Proven>,
    /// The nodes whose frames were refused for want of proof, which the prober is to ask for.
    unproven: NodeSet,
    /// The prober's, when the sessions were copied.
    epoch: u64,
}

impl Carrier {
    pub(super) fn new() -> Result<Self, NoMemory> {
        Ok(Self {
            envelope: Envelope::new(Plane::Data, Credentials::none())?,
            dialect: Dialect::default(),
            links: Links::with_second(false),
            sessions: List::filled(MAX_NODES, || Ok::<_, NoMemory>(Proven::default()))?,
            unproven: NodeSet::EMPTY,
            epoch: 0,
        })
    }

    /// Copies what has changed.
    pub(super) fn follow(&mut self, run: &mut Run) {
        run.prober.greet_members(core::mem::take(&mut self.unproven));
        let is_renewed = match run.is_up() && !run.is_mute {
            true => self.adopt(run.envelope.credentials()),
            false => self.adopt(&Credentials::none()),
        };
        if is_renewed || self.epoch != run.prober.epoch {
            self.sessions.iter_mut().zip(run.prober.sessions()).for_each(|(copy, it)| *copy = it);
        }
        (self.dialect, self.links, self.epoch) =
            (run.prober.dialect, run.prober.links, run.prober.epoch);
    }

    /// Says whether `credentials` are new.
    fn adopt(&mut self, credentials: &Credentials) -> bool {
        let essence = |it: &Credentials| (it.me, it.session, it.keys.slots());
        let is_new = essence(self.envelope.credentials()) != essence(credentials);
        if is_new {
            self.envelope.renew(credentials);
        }
        is_new
    }

    pub(super) fn seal(
        &mut self,
        to: NodeId,
        buffer: &mut [u8],
        body: impl FnOnce(&mut Writer<'_>),
    ) -> Option<usize> {
        self.envelope.seal(Some(to), self.dialect, buffer, body)
    }

    /// Opens a frame of a session that has been proven.
    pub(super) fn open<'a>(&mut self, bytes: &'a mut [u8]) -> Result<Frame<'a>, Rejection> {
        let frame = self.envelope.open(bytes)?;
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
