//! Starting calls, and deciding when they leave.

use std::sync::atomic::Ordering;
use std::time::Instant;

use hidra_orb_core::{Payload, Request, Selector, Time};

use super::{now, worker, Answer, Runtime};
use crate::object::Patience;
use crate::{Object, Orb, Result};

/// A program with so many calls open is likely to make more. The next ones are held, and leave
/// together when a caller waits, when anything else is sent, or soon.
const CALLS_BEFORE_HOLDING: usize = 2;

/// Counts a call as open until the program has taken its outcome, or has dropped it.
pub struct OpenCall(pub Orb);

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.0.runtime().open_calls.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Orb {
    pub(crate) fn call(
        &self,
        object: &Object,
        selector: Selector,
        is_oneway: bool,
        arguments: Payload,
    ) -> Result<(OpenCall, oneshot::Receiver<Answer>)> {
        let runtime = self.runtime();
        let timeout = match object.patience {
            Patience::Usual => runtime.options.timeout,
            Patience::Timeout(timeout) => timeout,
            Patience::Deadline(deadline) => deadline.saturating_duration_since(Instant::now()),
        };
        let (now, (caller, answer)) = (now(), oneshot::channel());
        let deadline = now.saturating_add(timeout);
        let mut state = runtime.state.lock();
        state.broker.check_may_call(now, runtime.member_until())?;
        let call = match (object.target(), object.identity()) {
            (Some(target), _) => {
                let ancestors = worker::call_chain();
                let request =
                    Request { target, selector, arguments, is_oneway, deadline, ancestors };
                state.broker.call(now, request)?
            }
            (None, identity) => {
                let identity = identity.expect("a nil reference has no ORB");
                let operation = (selector, arguments.bytes.into());
                state.broker.call_replicated(now, identity, operation, is_oneway, deadline)?
            }
        };
        let others = runtime.open_calls.fetch_add(1, Ordering::Relaxed).max(state.callers.len());
        state.callers.insert(call, caller);
        if is_oneway || others < CALLS_BEFORE_HOLDING {
            runtime.settle(state);
        } else if !state.broker.is_holding() {
            state.broker.hold(now);
            runtime.update_interest(&mut state);
        }
        Ok((OpenCall(self.clone()), answer))
    }
}

impl Runtime {
    /// For a task that awaits a call. In the program's own loop, the other tasks that are ready get to
    /// add their calls first.
    pub fn release_calls(&self) {
        let mut state = self.state.lock();
        if state.broker.is_holding() && self.is_driven {
            self.descriptor.set_alarm(&mut state.interest, Time::ZERO);
        } else if state.broker.is_holding() {
            self.settle(state);
        }
    }
}
