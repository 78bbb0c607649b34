//! What can go wrong in a lab.

use std::{fmt, io, time::Duration};

use crate::{KernelWarning, Output};

/// The result of anything done to a lab.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, worded for the person who ran the lab.
#[derive(thiserror::Error)]
#[allow(missing_docs)] // Each message documents its variant.
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("there is no guest {node}; choose from 1 to {nodes}")]
    NoSuchNode { node: usize, nodes: usize },
    #[error("guest {0} is not running; start it first")]
    Stopped(usize),
    #[error("guest {0} is paused; resume it first")]
    Paused(usize),
    #[error("guest {0} is already started; kill it first to boot it again")]
    AlreadyStarted(usize),
    #[error("guest {node} did not boot: {cause}\n{log}")]
    Boot { node: usize, cause: io::Error, log: String },
    #[error("cannot run {command}: {cause}")]
    Spawn { command: String, cause: String },
    #[error("the guest stopped while running {command}")]
    Lost { command: String },
    #[error("{} ended with status {}\n{}{}", .0.command, .0.status, .0.stdout, .0.stderr)]
    Exited(Output),
    #[error("waited {timeout:?} in vain for {what}")]
    Timeout { what: String, timeout: Duration },
    #[error("a guest's kernel complained\n{}", .0.iter().map(ToString::to_string).collect::<String>())]
    KernelWarnings(Vec<KernelWarning>),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

// A failing test prints its error with `Debug`, and console logs are unreadable once escaped.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// For `map_err`: says what an I/O error prevented.
pub(crate) fn cannot<E: Into<io::Error>>(action: impl Into<String>) -> impl FnOnce(E) -> Error {
    move |cause| Error::Io { action: action.into(), cause: cause.into() }
}
