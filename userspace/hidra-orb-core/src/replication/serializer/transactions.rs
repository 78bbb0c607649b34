//! Two-phase commit.
//!
//! A participant runs its call alone, records the update without applying it, and then starts
//! nothing until it hears the verdict. The coordinator's calls are nested ones, so its intent has
//! the participants and the verdict, and any successor tells the rest.

use bytes::Bytes;

use super::writes::{Request, WriteStage};
use super::Serializer;
use crate::replication::context::Context;
use crate::replication::metadata::{Intent, Lookup};
use crate::replication::record::{Effect, Phase, RequestId, Step};
use crate::replication::state::{PendingReply, ReplicaState, ReplyKind};
use crate::schedule::ALONE;
use crate::{Error, ErrorKind};

impl Serializer {
    /// No transaction waits for an object that is itself waiting for another. So none is ever part
    /// of a deadlock.
    pub(super) fn refuse_to_prepare(&mut self, state: &mut ReplicaState, cx: &mut Context) {
        let is_free = state.metadata.prepared.is_none() && state.metadata.intents.is_empty();
        if is_free || self.preparing.is_empty() {
            return;
        }
        let refused = std::mem::take(&mut self.preparing);
        self.schedule.retain(ALONE, |request_id| !refused.contains(request_id));
        let message =
            format!("{:?} is busy with another transaction or nested call", state.group.name);
        for request_id in refused {
            self.fail(state, cx, &request_id, Error::refused(ErrorKind::Conflict, &message));
        }
    }

    /// A verdict is not queued, and waits for no more replicas, since other participants wait for it.
    pub(super) fn handle_verdict(
        &mut self,
        state: &mut ReplicaState,
        cx: &mut Context,
        request: Request,
    ) {
        let Request { caller: (caller, call), request_id, floor, invocation, .. } = request;
        let is_awaited =
            state.metadata.prepared.as_ref().is_some_and(|it| it.0 == request_id.session)
                && matches!(state.metadata.look_up(&request_id), Lookup::Unknown);
        let effect = match invocation.phase {
            _ if !is_awaited => Effect::None,
            Phase::Commit => Effect::Commit,
            _ => Effect::Abort,
        };
        self.record(state, cx, (&request_id, floor), Ok(Bytes::new()), (effect, None));
        let reply =
            PendingReply { caller, call, outcome: Ok(Bytes::new()), kind: ReplyKind::Receipt };
        state.reply_after(state.metadata.end, reply);
    }

    /// An invocation may not end while a participant is in doubt, whatever has become of its
    /// execution. Tells one of them, and says whether there was any.
    pub(super) fn tells_participant(
        &mut self,
        state: &mut ReplicaState,
        cx: &Context,
        request_id: &RequestId,
    ) -> bool {
        let Some(child) = state.metadata.intents.get(request_id).and_then(Intent::next_verdict)
        else {
            return false;
        };
        self.unassign(request_id, WriteStage::Granted);
        self.handle_nest(
            state,
            cx,
            request_id.clone(),
            Step { draws: Vec::new(), child, answer: None },
        );
        true
    }
}
