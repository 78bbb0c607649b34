//! Replicating a state by the updates that its operations make.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::Serialize;

use super::machine::{check_spent, decode, decode_next, encode, Capture, Machine, NO_STATE};
use super::ticker::TickDemand;
use crate::marshal::USUAL_BYTES;
use crate::servant::{Request, Response, Servant};
use crate::{Completion, Error, ErrorKind, Interface, Skeleton};

/// The state of a replicated object that is too large to send with each write, or whose writes may
/// overlap. The interface's trait is implemented for its [`Draft`].
pub trait Replicated: Send + Sync + Sized + 'static {
    /// One change. Those of concurrent operations must commute: "add 2", and not "the sum is 7".
    type Update: Serialize + DeserializeOwned + Send;
    /// The whole state. It is written out while the object goes on, so it should share its bulk
    /// with the state, and not copy it. Equal states must give equal bytes for digests to agree.
    type Snapshot: Serialize + DeserializeOwned + Send;

    /// The version of those two types.
    const FORMAT: u32 = 1;
    /// The earliest version that this program can still read, through the `migrate` methods.
    /// Replicas, stored data and snapshot files outside that range are refused. An object of
    /// [`Host::replicate`](crate::Host::replicate) has format 0, whose snapshot is its servant.
    const OLDEST_FORMAT: u32 = Self::FORMAT;

    /// Makes the change. Every replica does, so it must depend on nothing else. A panic ends the
    /// replica.
    fn apply(&mut self, update: Self::Update);

    /// Takes a snapshot. This replica runs nothing else meanwhile.
    fn snapshot(&self) -> Self::Snapshot;

    /// The state that a snapshot was taken of.
    fn restore(snapshot: Self::Snapshot) -> Self;

    /// Changes a state that [`Start::restore`](crate::Start::restore) has read from a file, before
    /// it becomes the object's. It runs on one replica only, so it may read the clock.
    fn after_restore(&mut self) {}

    /// For a state with [`Timers`](crate::Timers), what their `next_tick` says.
    fn next_tick(&self) -> Option<Duration> {
        None
    }

    /// Reads a snapshot of an earlier format. By default it is read as the present type.
    fn migrate_snapshot(earlier: &mut Earlier) -> crate::Result<Self::Snapshot> {
        earlier.read()
    }

    /// Reads an update of an earlier format, likewise. That is right if variants were only added at
    /// the end.
    fn migrate_update(earlier: &mut Earlier) -> crate::Result<Self::Update> {
        earlier.read()
    }

    /// Whether an update is written just as a program of that earlier format would write it. An
    /// object keeps its format until all its replicas know a later one. Until then, an operation
    /// that makes any other update fails with [`ErrorKind::Unsupported`].
    fn is_readable_in(_update: &Self::Update, _format: u32) -> bool {
        false
    }
}

/// A snapshot or an update, as an earlier program wrote it.
pub struct Earlier<'a> {
    format: u32,
    bytes: &'a [u8],
}

impl Earlier<'_> {
    /// That program's [`Replicated::FORMAT`].
    pub fn format(&self) -> u32 {
        self.format
    }

    /// Reads it as the type that it had then.
    pub fn read<T: DeserializeOwned>(&mut self) -> crate::Result<T> {
        decode_next(&mut self.bytes).map_err(|cause| Error::refused(ErrorKind::BadValue, cause))
    }

    fn migrate<T>(mut self, read: impl FnOnce(&mut Self) -> crate::Result<T>) -> Result<T, String> {
        let value = read(&mut self).map_err(|error| error.message().into());
        let value = value.and_then(|value| check_spent(self.bytes).map(|()| value));
        value.map_err(|cause| format!("cannot migrate from format {}: {cause}", self.format))
    }
}

/// What an operation sees of a [`Replicated`] state: it can read it, and ask for changes.
pub struct Draft<S: Replicated> {
    state: Arc<S>,
    format: u32,
    updates: Mutex<Vec<S::Update>>,
}

impl<S: Replicated> Draft<S> {
    /// A state on which a unit test can call operations, with no cluster.
    pub fn new(state: S) -> Self {
        Self { state: Arc::new(state), format: S::FORMAT, updates: Mutex::default() }
    }

    /// Applies the updates that were asked for, as the replicas do after each operation.
    ///
    /// # Panics
    ///
    /// If postcard cannot write an update, or cannot read it back.
    pub fn commit(&mut self) {
        let bytes = encode(&std::mem::take(self.updates.get_mut()), Vec::new());
        let updates = bytes.and_then(|it| decode::<Vec<S::Update>>(&it)).expect("an update");
        let state = Arc::get_mut(&mut self.state).expect("only a running operation shares it");
        updates.into_iter().for_each(|update| state.apply(update));
    }

    /// The format that the object is in. It is below [`Replicated::FORMAT`] until all replicas are upgraded.
    /// It is no method, so that it hides none of the state's.
    pub fn format_of(draft: &Self) -> u32 {
        draft.format
    }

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
    ticks: Arc<TickDemand>,
}

impl<S: Replicated> ByUpdates<S> {
    pub fn new<R: Skeleton<Draft<S>>>(state: Option<S>, ticks: Arc<TickDemand>) -> Self {
        let state = state.map(Arc::new).into();
        Self { interface: R::INTERFACE, dispatch: R::dispatch, state, ticks }
    }
}

impl<S: Replicated> Machine for ByUpdates<S> {
    fn kind(&self) -> (&'static Interface, u32, u32) {
        (self.interface, S::OLDEST_FORMAT, S::FORMAT)
    }

    fn execute(
        &self,
        request: &Request,
        format: u32,
    ) -> Result<(Response, Option<Vec<u8>>), String> {
        let state = self.state.lock().clone().ok_or(NO_STATE)?;
        let draft = Servant::new(Draft { state, format, updates: Mutex::default() });
        let response = (self.dispatch)(&draft, request);
        let updates = std::mem::take(&mut *draft.shared().updates.lock());
        // In format 0 an update is a whole state.
        let is_readable = |update| format > 0 && S::is_readable_in(update, format);
        if updates.is_empty() {
            return Ok((response, None));
        } else if self.interface.operations[request.operation].is_local {
            return Err("a local operation made a checkpoint; take `local` out of its IDL".into());
        } else if format < S::FORMAT && !updates.iter().all(is_readable) {
            let message = format!(
                "the operation needs format {}, and the object is in format {format} until all its \
                 replicas are upgraded and current",
                S::FORMAT
            );
            let error = Error::new(ErrorKind::Unsupported, Completion::MayHaveRun, message);
            return Ok((Response(Err(error)), None));
        }
        Ok((response, Some(encode(&updates, Vec::with_capacity(USUAL_BYTES))?)))
    }

    fn apply(&self, format: u32, bytes: &[u8]) -> Result<(), String> {
        let updates = match format {
            _ if format == S::FORMAT => decode(bytes)?,
            0 => return self.restore(format, bytes),
            _ => Earlier { format, bytes }.migrate(|earlier| {
                (0..earlier.read::<usize>()?).map(|_| S::migrate_update(earlier)).collect()
            })?,
        };
        let mut state = self.state.lock();
        let state =
            Arc::get_mut(state.as_mut().ok_or(NO_STATE)?).ok_or("an operation is running")?;
        Vec::into_iter(updates).for_each(|update| state.apply(update));
        self.ticks.update(state.next_tick())
    }

    fn capture(&self) -> Result<Capture, String> {
        let snapshot = self.state.lock().as_ref().ok_or(NO_STATE)?.snapshot();
        Ok(Box::new(move |chunks| chunks.encode(&snapshot)))
    }

    fn restore(&self, format: u32, bytes: &[u8]) -> Result<(), String> {
        let snapshot = match format == S::FORMAT {
            true => decode(bytes)?,
            false => Earlier { format, bytes }.migrate(S::migrate_snapshot)?,
        };
        *self.state.lock() = Some(Arc::new(S::restore(snapshot)));
        self.request_ticks()
    }

    fn after_restore(&self) {
        self.state.lock().as_mut().and_then(Arc::get_mut).into_iter().for_each(S::after_restore);
    }

    fn request_ticks(&self) -> Result<(), String> {
        self.ticks.update(self.state.lock().as_ref().and_then(|state| state.next_tick()))
    }
}
