//! The gateway's way to the store. An ORB ends with its node's membership, so this opens the next.

use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hidra_kv::{StoreAsync, StoreRef};
use hidra_orb::{CallError, ErrorKind, EventLoop, Orb, Reference, Replicas};
use parking_lot::{Condvar, Mutex};
use tokio::io::unix::AsyncFd;
use tokio::io::Interest;
use tokio::sync::Notify;
use tokio::task::{spawn_blocking, yield_now};
use tonic::Status;

use super::errors::{self, IntoStatus};
use crate::Target;

const RETRY: Duration = Duration::from_millis(50);
/// A replica that stands still must not hold up a status for long.
const STATUS_PATIENCE: Duration = Duration::from_secs(1);
/// How long `serve` waits for the first connection before it says that it serves.
const START_PATIENCE: Duration = Duration::from_secs(2);

pub struct Connection {
    target: Target,
    session: Mutex<Option<Arc<Session>>>,
    opened: Condvar,
}

struct Session {
    orb: Orb,
    store: StoreAsync,
    /// The store's reference as text.
    reference: String,
    /// The store has been restored or created anew, so its name must be resolved again.
    replaced: Notify,
}

impl Connection {
    pub fn new(target: Target) -> Self {
        Self { target, session: Mutex::new(None), opened: Condvar::new() }
    }

    /// Calls `replaced` when the name has come to mean another store, before any call goes to that.
    pub async fn maintain(&self, replaced: impl Fn()) {
        let mut last = None;
        loop {
            let target = self.target.clone();
            if let Ok(Ok((session, event_loop))) = spawn_blocking(move || open(&target)).await {
                if last.replace(session.reference.clone()).is_some_and(|it| it != session.reference)
                {
                    replaced();
                }
                let session = self.session.lock().insert(Arc::new(session)).clone();
                self.opened.notify_all();
                tokio::select! {
                    _ = drive(event_loop) => {}
                    () = session.replaced.notified() => {}
                }
                *self.session.lock() = None;
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    pub fn await_opening(&self) {
        self.opened.wait_while_for(&mut self.session.lock(), |it| it.is_none(), START_PATIENCE);
    }

    /// Makes calls, and keeps their exceptions apart from the errors that only a client can handle.
    pub async fn attempt<T, E, F>(
        &self,
        calls: impl FnOnce(StoreAsync) -> F,
    ) -> Result<Result<T, E>, Status>
    where
        F: Future<Output = Result<T, CallError<E>>>,
    {
        let session = self.session()?;
        match calls(session.store.clone()).await {
            Ok(value) => Ok(Ok(value)),
            Err(CallError::Raised(exception)) => Ok(Err(exception)),
            Err(CallError::System(error)) => {
                if error.kind() == ErrorKind::Lost {
                    session.replaced.notify_one();
                }
                Err(error.into_status())
            }
        }
    }

    /// The same, with exceptions as etcd's errors.
    pub async fn call<T, E: IntoStatus, F>(
        &self,
        calls: impl FnOnce(StoreAsync) -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<T, CallError<E>>>,
    {
        self.attempt(calls).await?.map_err(E::into_status)
    }

    /// The same for a call that has no exceptions.
    pub async fn ask<T, F>(&self, call: impl FnOnce(StoreAsync) -> F) -> Result<T, Status>
    where
        F: Future<Output = hidra_orb::Result<T>>,
    {
        self.call::<_, Status, _>(|store| async { Ok(call(store).await?) }).await
    }

    pub async fn replicas(&self) -> Result<Replicas, Status> {
        let (session, name) = (self.session()?, self.target.store.clone());
        let binding = spawn_blocking(move || session.orb.binding(&name, STATUS_PATIENCE)).await;
        binding.ok().and_then(|it| it.ok()?.replication).ok_or_else(errors::no_leader)
    }

    fn session(&self) -> Result<Arc<Session>, Status> {
        self.session.lock().clone().ok_or_else(|| errors::did_not_run(errors::no_leader()))
    }
}

fn open(target: &Target) -> Result<(Session, EventLoop)> {
    let (orb, event_loop) = Orb::open_driven(target.options().service())?;
    let store: StoreRef = orb.resolve(&target.store)?;
    let (reference, store) = (store.object().to_string(), store.to_async());
    Ok((Session { orb, store, reference, replaced: Notify::new() }, event_loop))
}

/// The calls of all requests that are ready leave in one batch.
async fn drive(event_loop: EventLoop) -> Result<()> {
    // SAFETY: The loop keeps one descriptor for as long as it lives.
    let event_loop = unsafe { AsyncFd::register_with_interest(event_loop, Interest::READABLE) }?;
    loop {
        let mut ready = event_loop.readable().await?;
        match ready.get_inner().drive()? {
            true => yield_now().await,
            false => ready.clear_ready(),
        }
    }
}
