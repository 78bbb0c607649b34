//! Lets an invocation run again, on another replica, without repeating its nested calls.
//!
//! Whatever refuses a call here depends only on what the execution has done, so that each execution
//! meets the same refusals.

use std::collections::VecDeque;
use std::mem::take;

use bytes::Bytes;

use super::record::{outcome_bytes, Child, ExecutionResult, Identity, Outcome, Phase, Step};
use crate::{limits, Completion, Error, ErrorKind, Selector, Time};

/// What one execution has drawn and called, against what earlier ones recorded.
#[derive(Debug, Default)]
pub struct Recorder {
    recorded: VecDeque<Step>,
    /// What an earlier execution drew after those steps.
    last_draws: Vec<Bytes>,
    /// What was drawn since the last nested call.
    draws: Vec<Bytes>,
    /// The size of its steps so far.
    bytes: usize,
    has_diverged: bool,
    /// Why it may make no call.
    ban: Option<&'static str>,
    transaction: Option<Transaction>,
    patience: Option<Time>,
}

/// Calls that take effect together or not at all.
#[derive(Debug)]
struct Transaction {
    /// That of its next calls: they prepare, until the verdict is reached.
    phase: Phase,
    /// The objects that are prepared, and the last one that was asked to, until it has answered.
    participants: VecDeque<Identity>,
    /// Why one of its calls failed.
    failure: Option<Error>,
}

/// What to do about a nested call.
pub enum Replay {
    /// Go on with this outcome.
    Known(Outcome),
    /// Give this to [`Broker::nest`](crate::Broker::nest), and its outcome to [`Recorder::answered`].
    New(Step),
}

impl Recorder {
    pub(super) fn new(steps: Vec<Step>, last_draws: Vec<Bytes>, ban: Option<&'static str>) -> Self {
        Self { recorded: steps.into(), last_draws, ban, ..Self::default() }
    }

    /// What an earlier execution drew at this point, if one did. [`Self::drew`] must follow.
    pub fn recall(&self) -> Option<Bytes> {
        let draws = self.recorded.front().map_or(&self.last_draws, |step| &step.draws);
        draws.get(self.draws.len()).cloned()
    }

    /// Notes a value that was drawn or recalled.
    pub fn drew(&mut self, value: Bytes) {
        self.draws.push(value);
    }

    /// Has a read run again after the next update, unless it came more than `patience` ago.
    pub fn wait_for_update(&mut self, patience: Time) {
        self.patience = Some(patience);
    }

    /// Whether the next nested call has been made before.
    pub fn is_replaying(&self) -> bool {
        !self.recorded.is_empty()
    }

    /// Notes a nested call.
    pub fn call(&mut self, target: Identity, selector: Selector, arguments: Bytes) -> Replay {
        let phase = self.transaction.as_ref().map_or(Phase::Whole, |it| it.phase);
        let child = Child { target, selector, arguments, phase };
        let step = Step { draws: self.draws.clone(), child, answer: None };
        if let Err(error) = self.admit(&step) {
            return Replay::Known(Err(self.refuse(error)));
        }
        if let Some(transaction) = &mut self.transaction {
            transaction.participants.push_back(step.child.target.clone());
        }
        self.take_step(step.child)
    }

    /// Notes a nested call that could not be made, which aborts a transaction.
    pub fn refuse(&mut self, error: Error) -> Error {
        if let Some(transaction) = &mut self.transaction {
            transaction.failure.get_or_insert_with(|| error.clone());
        }
        error
    }

    /// Notes the outcome of a call that was new.
    pub fn answered(&mut self, outcome: &Outcome) {
        self.bytes += outcome_bytes(outcome);
        if let (Some(Transaction { phase: Phase::Prepare, participants, .. }), Err(error)) =
            (&mut self.transaction, outcome)
        {
            participants.pop_back();
            self.refuse(error.clone());
        }
    }

    /// Has the calls that follow only prepare their objects.
    pub fn begin_transaction(&mut self) -> Result<(), Error> {
        if self.transaction.is_some() {
            return Err(self.refuse(unsupported("a transaction cannot contain another")));
        }
        let participants = VecDeque::new();
        self.transaction = Some(Transaction { phase: Phase::Prepare, participants, failure: None });
        Ok(())
    }

    /// Reaches the verdict: to commit if that is wanted and no call has failed, which it reports.
    /// [`Self::tell_verdict`] is then due until it has no more to do.
    pub fn decide(&mut self, wants_commit: bool) -> Result<(), Error> {
        let Some(Transaction { phase, failure, .. }) = &mut self.transaction else { return Ok(()) };
        *phase = if wants_commit && failure.is_none() { Phase::Commit } else { Phase::Abort };
        failure.take().map_or(Ok(()), Err)
    }

    /// The call that tells the next participant.
    pub fn tell_verdict(&mut self) -> Option<Replay> {
        let mut transaction = self.transaction.take()?;
        let verdict = Child::verdict(transaction.participants.pop_front()?, transaction.phase);
        self.transaction = Some(transaction);
        Some(self.take_step(verdict))
    }

    /// Ends the execution, which fails unless it made all the calls that were recorded, and no others.
    pub fn close(self, outcome: Outcome, update: Option<Bytes>) -> ExecutionResult {
        match self.has_diverged || self.is_replaying() || self.transaction.is_some() {
            true => ExecutionResult::failure(diverged()),
            false => {
                ExecutionResult { outcome, update, draws: self.draws, patience: self.patience }
            }
        }
    }

    fn admit(&self, step: &Step) -> Result<(), Error> {
        let is_prepared = |it: &Transaction| it.participants.contains(&step.child.target);
        if let Some(ban) = self.ban {
            Err(unsupported(ban))
        } else if self.transaction.as_ref().is_some_and(is_prepared) {
            Err(unsupported("a transaction may call each object once"))
        } else if self.bytes + step.bytes() > limits::REPLICATED_BYTES {
            let message = "the nested calls of one invocation exceed 4 MiB";
            Err(Error::refused(ErrorKind::TooLarge, message))
        } else {
            Ok(())
        }
    }

    fn take_step(&mut self, child: Child) -> Replay {
        let step = Step { draws: take(&mut self.draws), child, answer: None };
        self.bytes += step.bytes();
        let outcome = match self.recorded.pop_front() {
            _ if self.has_diverged => Err(diverged()),
            None => return Replay::New(step),
            Some(Step { child, answer: Some(outcome), .. }) if child == step.child => outcome,
            Some(_) => {
                self.has_diverged = true;
                Err(diverged())
            }
        };
        self.answered(&outcome);
        Replay::Known(outcome)
    }
}

fn unsupported(message: &str) -> Error {
    Error::refused(ErrorKind::Unsupported, message)
}

fn diverged() -> Error {
    let message = "the operation ran again after a failure, and its nested calls differed; the \
                   first ones stand, and its own update is dropped; pass what varies through `draw`";
    Error::new(ErrorKind::Diverged, Completion::MayHaveRun, message)
}
