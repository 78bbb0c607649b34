//! Two-phase commit.
//!
//! A participant runs its call alone, records the update without applying it, and then starts
//! nothing until it hears the verdict. The coordinator's calls are nested ones, so its intent has
//! the participants and the verdict, and any successor tells the rest.

use bytes::Bytes;

use super::writes::{Request, Stage};
use super::Serializer;
use crate::replication::annals::{Intent, Precedent};
use crate::replication::post::Post;
use crate::replication::record::{Effect, Phase, Roi, Step};
use crate::replication::replica::{Copy, Pledge};
use crate::schedule::ALONE;
use crate::{Error, ErrorKind};

impl Serializer {
    /// No transaction waits for an object that is itself waiting for another. So none is ever part
    /// of a deadlock.
    pub(super) fn refuse_to_prepare(&mut self, copy: &mut Copy, post: &mut Post) {
        let is_free = copy.annals.prepared.is_none() && copy.annals.intents.is_empty();
        if is_free || self.preparing.is_empty() {
            return;
        }
        let refused = std::mem::take(&mut self.preparing);
        self.schedule.retain(ALONE, |roi| !refused.contains(roi));
        let message =
            format!("{:?} is busy with another transaction or nested call", copy.group.name);
        for roi in refused {
            self.fail(copy, post, &roi, Error::refused(ErrorKind::Conflict, &message));
        }
    }

    /// A verdict waits in no line and for no more replicas, since other participants wait for it.
    pub(super) fn handle_verdict(&mut self, copy: &mut Copy, post: &mut Post, request: Request) {
        let Request { caller: (caller, call), roi, floor, invocation, .. } = request;
        let is_awaited = copy.annals.prepared.as_ref().is_some_and(|it| it.0 == roi.session)
            && matches!(copy.annals.precedent(&roi), Precedent::Unknown);
        let effect = match invocation.phase {
            _ if !is_awaited => Effect::None,
            Phase::Commit => Effect::Commit,
            _ => Effect::Abort,
        };
        self.record(copy, post, (&roi, floor), Ok(Bytes::new()), (effect, None));
        let pledge = Pledge { caller, call, outcome: Ok(Bytes::new()), is_write: false };
        copy.pledge(copy.annals.end, pledge);
    }

    /// An invocation may not end while a participant is in doubt, whatever has become of its
    /// execution. Tells one of them, and says whether there was any.
    pub(super) fn tells_participant(&mut self, copy: &mut Copy, roi: &Roi) -> bool {
        let Some(child) = copy.annals.intents.get(roi).and_then(Intent::untold) else {
            return false;
        };
        self.unassign(roi, Stage::Granted);
        self.handle_nest(copy, roi.clone(), Step { draws: Vec::new(), child, answer: None });
        true
    }
}
