//! The one type of system error.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What is known of a failed call's effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Completion {
    /// The operation did not start, and never will. It is safe to repeat.
    DidNotRun,
    /// It ran to its end, and its result was lost.
    Ran,
    /// It may have run, wholly or in part, or may still run.
    MayHaveRun,
}

/// Why a call failed.
// The order is part of the wire format. `Other` stands for what a later release adds after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The reference is nil, or its object is no more.
    NoSuchObject,
    /// The object's process has ended, or its node has left the cluster.
    Gone,
    /// The deadline passed.
    TimedOut,
    /// The two ends were built from different IDL, or the object is of another interface.
    Mismatch,
    /// A value could not be written or read.
    BadValue,
    /// The servant panicked.
    Panicked,
    /// The servant returned a system error, such as that of a nested call.
    Failed,
    /// A queue or table is full.
    Busy,
    /// The arguments or the result exceed 16 MiB.
    TooLarge,
    /// The call would wait for a call that it is nested in, or is nested too deeply.
    Cycle,
    /// This node has lost touch with the quorum.
    NoQuorum,
    /// This ORB was closed, or fenced.
    Closed,
    /// No object has that name.
    NotBound,
    /// An object has that name, or is being given it.
    AlreadyBound,
    /// The object has no current replica, and resumes when its last ones are back.
    Dormant,
    /// No process in the cluster has the object's state.
    Lost,
    /// The object has fewer replicas than it needs for a write.
    TooFewReplicas,
    /// An operation ran again after a failure, and made other nested calls.
    Diverged,
    /// A replicated object cannot do that.
    Unsupported,
    /// The replicas of a checked object did not agree in time, so it has stopped for good.
    Halted,
    /// A transaction found an object busy with another, and was undone.
    Conflict,
    /// A cause that this release has no name for.
    #[serde(other)]
    Other,
}

/// A failure other than an exception that the IDL declares.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    completion: Completion,
    message: String,
}

/// The rest is cut off, so that an error always fits in a reply.
const MAX_MESSAGE_CHARS: usize = 2_000;

impl Error {
    /// An error with all its parts.
    pub fn new(kind: ErrorKind, completion: Completion, message: impl fmt::Display) -> Self {
        Self { kind, completion, message: format!("{:.MAX_MESSAGE_CHARS$}", message.to_string()) }
    }

    /// One for a call that did not run.
    pub fn refused(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self::new(kind, Completion::DidNotRun, message)
    }

    /// One for a servant to return when no declared exception fits.
    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Failed, Completion::MayHaveRun, message)
    }

    /// Why the call failed.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether it ran.
    pub fn completion(&self) -> Completion {
        self.completion
    }

    /// The cause, in words.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let effect = match self.completion {
            Completion::DidNotRun => "did not run",
            Completion::Ran => "ran",
            Completion::MayHaveRun => "may have run",
        };
        write!(f, "{} (the call {effect})", self.message)
    }
}

/// This is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}
