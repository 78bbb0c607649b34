//! What an operation of a replicated object can do beyond its own state.

use std::cell::RefCell;
use std::time::Duration;

use hidra_orb_core::replication::{Outcome, Recorder, Replay, TaskId};
use hidra_orb_core::Selector;
use serde::de::DeserializeOwned;
use serde::Serialize;

use super::machine::{decode, encode};
use crate::{Error, ErrorKind, Object, Orb};

/// The task on whose behalf nested calls are made.
pub struct Caller {
    pub orb: Orb,
    pub name: String,
    pub task: TaskId,
}

/// The operation that a thread is running.
pub struct Executing {
    /// One that runs as it arrives has no task, and its recorder refuses all calls.
    pub caller: Option<Caller>,
    pub recorder: RefCell<Recorder>,
}

scoped_tls::scoped_thread_local!(pub static EXECUTING: Executing);

/// A value that may differ from run to run, such as the time or a random number.
///
/// A replicated operation that has made a nested call runs again if its replica dies, and must then
/// make the same calls. In the active and checked styles, every operation runs on several replicas,
/// and must come to the same. What comes through here is the same each time.
///
/// # Panics
///
/// If postcard cannot write the value, or the first run drew one of another type here.
pub fn draw<T: Serialize + DeserializeOwned>(make: impl FnOnce() -> T) -> T {
    if !EXECUTING.is_set() {
        return make();
    }
    EXECUTING.with(|Executing { recorder, .. }| {
        let recalled = recorder.borrow().recall();
        let value = recalled.map_or_else(|| Ok(make()), |bytes| decode(&bytes));
        let value = value.expect("the operation draws as it did before");
        recorder.borrow_mut().drew(encode(&value, Vec::new()).expect("a drawn value").into());
        value
    })
}

/// Makes a `local` operation a feed of commits: its result is dropped, and it runs again after the
/// object's next update. Once the call has waited for `patience`, or for 10 s, its result stands.
///
/// Call it when there is nothing new to tell, and return the result that says so. The wait costs no
/// thread, and a failover only moves it to another replica. It does nothing in a write, in a nested
/// call, or in the checked style, so a caller that loops should pause after an early, empty answer.
pub fn wait_for_update(patience: Duration) {
    if EXECUTING.is_set() {
        EXECUTING.with(|it| it.recorder.borrow_mut().wait_for_update(patience));
    }
}

/// Makes a call and waits for it, if this thread is running an operation of a replicated object.
pub fn nested_call(object: &Object, selector: &Selector, arguments: &[u8]) -> Option<Outcome> {
    let call = |executing: &Executing| {
        let Some(target) = object.identity().cloned() else {
            let message = "a replicated object can only call replicated objects exactly once";
            let error =
                object.orb().err().unwrap_or(Error::refused(ErrorKind::Unsupported, message));
            return Err(executing.recorder.borrow_mut().refuse(error));
        };
        let arguments = arguments.to_vec().into();
        let replay = executing.recorder.borrow_mut().call(target, selector.clone(), arguments);
        executing.follow(replay)
    };
    EXECUTING.is_set().then(|| EXECUTING.with(call))
}

impl Executing {
    /// The outcome of a nested call, which it makes unless an earlier execution has.
    pub(super) fn follow(&self, replay: Replay) -> Outcome {
        match replay {
            Replay::Known(outcome) => outcome,
            Replay::New(step) => {
                let Caller { orb, name, task } = self.caller.as_ref().expect("it may call");
                let outcome = orb.runtime().nest(name, *task, step);
                self.recorder.borrow_mut().answered(&outcome);
                outcome
            }
        }
    }
}
