//! The ORB, with code that the IDL compiler made.

mod account;
mod calls;
mod enrolment;
mod event_loop;
mod names;
mod nested;
mod operator;
mod references;
mod replicas;
mod restarts;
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

use anyhow::Context;
use hidra_conformance::{eventually, PATIENCE};
use hidra_orb::{CallError, Completion, ErrorKind, Orb, Replicas};

/// Waits until an object's replicas are as `is_so` wants them.
fn await_object(
    orb: &Orb,
    name: &str,
    is_so: impl Fn(&Replicas) -> bool,
) -> anyhow::Result<Replicas> {
    let mut last = None;
    let found = eventually(&format!("the replicas of {name}"), || {
        let binding = orb.bindings(PATIENCE)?.into_iter().find(|it| it.name == name);
        last = binding.and_then(|it| it.replication);
        Ok(last.clone().filter(&is_so))
    });
    found.with_context(|| format!("they are {last:?}"))
}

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
