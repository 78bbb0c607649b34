//! Replicating a state by the updates that its operations make.

use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::Serialize;

use super::machine::{decode, encode, Capture, Machine, NO_STATE};
use crate::servant::{Request, Response, Servant};
use crate::{Interface, Skeleton};

/// The state of a replicated object that is too large to send with each write, or whose writes may
/// overlap. The interface's trait is implemented for its [`Draft`].
pub trait Replicated: Send + Sync + Sized + 'static {
    /// One change. Those of concurrent operations must commute: "add 2", and not "the sum is 7".
    type Update: Serialize + DeserializeOwned + Send;
    /// The whole state. It is written out while the object goes on, so it should share its bulk
    /// with the state, and not copy it. Equal states must give equal bytes for digests to agree.
    type Snapshot: Serialize + DeserializeOwned + Send;

    /// The version of those two types. Replicas and snapshot files of another are refused.
    const FORMAT: u32 = 1;

    /// Makes the change. Every replica does, so it must depend on nothing else. A panic ends the
    /// replica.
    fn apply(&mut self, update: Self::Update);

    /// Takes a snapshot. This replica runs nothing else meanwhile.
    fn snapshot(&self) -> Self::Snapshot;

    /// The state that a snapshot was taken of.
    fn restore(snapshot: Self::Snapshot) -> Self;
}

/// What an operation sees of a [`Replicated`] state: it can read it, and ask for changes.
pub struct Draft<S: Replicated> {
    state: Arc<S>,
    updates: Mutex<Vec<S::Update>>,
}

impl<S: Replicated> Draft<S> {
    /// Has every replica apply `update` once the operation has returned a result or an exception.
    /// The operation itself does not see it. After a panic or a system error, none is applied.
    pub fn checkpoint(&self, update: S::Update) {
        self.updates.lock().push(update);
    }
}

impl<S: Replicated> Deref for Draft<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.state
    }
}

pub struct ByUpdates<S: Replicated> {
    interface: &'static Interface,
    dispatch: fn(&Servant<Draft<S>>, &Request) -> Response,
    state: Mutex<Option<Arc<S>>>,
}

impl<S: Replicated> ByUpdates<S> {
    pub fn new<R: Skeleton<Draft<S>>>(state: Option<S>) -> Self {
        Self { interface: R::INTERFACE, dispatch: R::dispatch, state: state.map(Arc::new).into() }
    }
}

impl<S: Replicated> Machine for ByUpdates<S> {
    fn kind(&self) -> (&'static Interface, u32) {
        (self.interface, S::FORMAT)
    }

    fn execute(&self, request: &Request) -> Result<(Response, Option<Vec<u8>>), String> {
        let state = self.state.lock().clone().ok_or(NO_STATE)?;
        let draft = Servant::new(Draft { state, updates: Mutex::default() });
        let response = (self.dispatch)(&draft, request);
        let updates = std::mem::take(&mut *draft.shared().updates.lock());
        if updates.is_empty() {
            return Ok((response, None));
        } else if self.interface.operations[request.operation].is_local {
            return Err("a local operation made a checkpoint; take `local` out of its IDL".into());
        }
        Ok((response, Some(encode(&updates, Vec::new())?)))
    }

    fn apply(&self, update: &[u8]) -> Result<(), String> {
        let mut state = self.state.lock();
        let state =
            Arc::get_mut(state.as_mut().ok_or(NO_STATE)?).ok_or("an operation is running")?;
        decode::<Vec<S::Update>>(update)?.into_iter().for_each(|update| state.apply(update));
        Ok(())
    }

    fn capture(&self) -> Result<Capture, String> {
        let snapshot = self.state.lock().as_ref().ok_or(NO_STATE)?.snapshot();
        Ok(Box::new(move |prefix| encode(&snapshot, prefix)))
    }

    fn restore(&self, snapshot: &[u8]) -> Result<(), String> {
        *self.state.lock() = Some(Arc::new(S::restore(decode(snapshot)?)));
        Ok(())
    }
}
