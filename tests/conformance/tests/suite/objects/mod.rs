//! The ORB, with code that the IDL compiler made.

mod account;
mod calls;
mod names;
mod references;
mod replicas;
mod styles;
mod till;
mod transactions;
pub mod vault;

mod idl {
    hidra_orb::include_idl!("shop");
}

mod other_idl {
    hidra_orb::include_idl!("other_shop");
}

pub mod vault_idl {
    hidra_orb::include_idl!("vault");
}

use std::fmt::Debug;

use hidra_orb::{CallError, Completion, ErrorKind};

/// Why a call failed, and whether it ran.
#[track_caller]
fn failure<T: Debug>(outcome: hidra_orb::Result<T>) -> (ErrorKind, Completion) {
    let error = outcome.unwrap_err();
    (error.kind(), error.completion())
}

/// The same outcome, which must not be an exception.
#[track_caller]
fn system<T, E: Debug>(outcome: Result<T, CallError<E>>) -> hidra_orb::Result<T> {
    outcome.map_err(|error| match error {
        CallError::System(error) => error,
        CallError::Raised(exception) => panic!("it raised {exception:?}"),
    })
}
