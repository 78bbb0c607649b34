//! Lets an invocation run again, on another replica, without repeating its nested calls.

use std::collections::VecDeque;
use std::mem::take;

use bytes::Bytes;

use super::record::{Child, Outcome, Step};
use crate::{Completion, Error, ErrorKind};

/// What one execution has drawn and called, against what earlier ones recorded.
#[derive(Debug, Default)]
pub struct Journal {
    recorded: VecDeque<Step>,
    /// What was drawn since the last nested call.
    draws: Vec<Bytes>,
    has_diverged: bool,
}

/// What to do about a nested call.
pub enum Replay {
    /// Go on with this outcome.
    Known(Outcome),
    /// Give this to [`Broker::nest`](crate::Broker::nest), and wait.
    New(Step),
}

impl Journal {
    pub(super) fn new(recorded: Vec<Step>) -> Self {
        Self { recorded: recorded.into(), ..Self::default() }
    }

    /// What an earlier execution drew at this point, if one did. [`Self::drew`] must follow.
    pub fn recall(&self) -> Option<Bytes> {
        self.recorded.front()?.draws.get(self.draws.len()).cloned()
    }

    /// Notes a value that was drawn or recalled.
    pub fn drew(&mut self, value: Bytes) {
        self.draws.push(value);
    }

    /// Notes a nested call.
    pub fn call(&mut self, child: Child) -> Replay {
        let draws = take(&mut self.draws);
        match self.recorded.pop_front() {
            _ if self.has_diverged => Replay::Known(Err(diverged())),
            None => Replay::New(Step { draws, child, answer: None }),
            Some(Step { child: earlier, answer: Some(outcome), .. }) if earlier == child => {
                Replay::Known(outcome)
            }
            Some(_) => {
                self.has_diverged = true;
                Replay::Known(Err(diverged()))
            }
        }
    }

    /// Checks that a finished execution made all the calls that were recorded, and no others.
    pub fn close(&self) -> Result<(), Error> {
        match self.has_diverged || !self.recorded.is_empty() {
            true => Err(diverged()),
            false => Ok(()),
        }
    }
}

fn diverged() -> Error {
    let message = "the operation ran again after a failure, and its nested calls differed; the \
                   first ones stand, and its own update is dropped; pass what varies through `draw`";
    Error::new(ErrorKind::Diverged, Completion::MayHaveRun, message)
}
