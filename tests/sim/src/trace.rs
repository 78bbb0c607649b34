//! A record of all that goes into and comes out of the nodes, for comparing two runs.

use std::cell::RefCell;
use std::rc::Rc;

use hidra_core::link::{Link, Links};
use hidra_core::wire::Recipient;

use crate::{Id, Time};

thread_local! {
    /// A run makes its own worlds, so the trace is kept beside them.
    static TRACE: RefCell<Option<Vec<Entry>>> = const { RefCell::new(None) };
}

/// The true time, the machine, and what happened there.
pub type Entry = (Time, Id, Action);

/// One input or output of a node, with all its bytes.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// It got a frame.
    Received(Link, Rc<[u8]>),
    /// Its timer went off.
    TimedOut,
    /// It sent a frame.
    Sent(Recipient, Links, Rc<[u8]>),
    /// It began to write a record to its state file.
    Wrote(Vec<u8>),
    /// Its programs read an event.
    Reported(Vec<u8>),
    /// A program read deliveries from this port.
    Delivered(u32, Vec<u8>),
}

/// The trace of every world that `run` drives on this thread.
pub fn of<R>(run: impl FnOnce() -> R) -> Vec<Entry> {
    TRACE.set(Some(Vec::new()));
    run();
    TRACE.take().unwrap()
}

/// `action` is called only while a trace is taken.
pub(crate) fn record(now: Time, id: Id, action: impl FnOnce() -> Action) {
    TRACE.with_borrow_mut(|trace| {
        if let Some(trace) = trace {
            trace.push((now, id, action()));
        }
    });
}
