//! The gateway's way to the store. An ORB ends with its node's membership, so this opens the next.

use std::future::Future;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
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
/// Calls go to the store, and answers to the clients, once so many have gathered. If all went together,
/// the clients, this thread and the store would take turns, and not work at the same time.
const BURST: usize = 32;

pub struct Connection {
    target: Target,
    session: Mutex<Option<Arc<Session>>>,
    opened: Condvar,
}

struct Session {
    orb: Orb,
    /// The ORB must end when its driver does, even while calls have the session.
    event_loop: Weak<EventLoop>,
    /// How many of each there have been since the loop's last turn.
    calls: AtomicUsize,
    answers: AtomicUsize,
    store: StoreAsync,
    /// The store's reference as text.
    reference: String,
    /// The ORB has ended, or the store has been restored or created anew. Another session must follow.
    ended: Notify,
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
                    _ = session.drive(event_loop) => {}
                    () = session.ended.notified() => {}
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
        session.before_call();
        let outcome = calls(session.store.clone()).await;
        if session.answers.fetch_add(1, Relaxed) >= BURST {
            // The connections now send the earlier ones.
            yield_now().await;
        }
        match outcome {
            Ok(value) => Ok(Ok(value)),
            Err(CallError::Raised(exception)) => Ok(Err(exception)),
            Err(CallError::System(error)) => {
                if error.kind() == ErrorKind::Lost {
                    session.ended.notify_one();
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

fn open(target: &Target) -> Result<(Session, Arc<EventLoop>)> {
    let (orb, event_loop) = Orb::open_driven(target.options().service())?;
    let store: StoreRef = orb.resolve(&target.store)?;
    let (reference, store) = (store.object().to_string(), store.to_async());
    let (driven, (calls, answers, ended)) = (Arc::new(event_loop), Default::default());
    let event_loop = Arc::downgrade(&driven);
    Ok((Session { orb, event_loop, calls, answers, store, reference, ended }, driven))
}

impl Session {
    async fn drive(&self, event_loop: Arc<EventLoop>) -> Result<()> {
        // SAFETY: The loop keeps one descriptor for as long as it lives.
        let registered = unsafe { AsyncFd::register_with_interest(event_loop, Interest::READABLE) };
        let event_loop = registered?;
        loop {
            let mut ready = event_loop.readable().await?;
            self.calls.store(0, Relaxed);
            self.answers.store(0, Relaxed);
            match ready.get_inner().drive()? {
                true => yield_now().await,
                false => ready.clear_ready(),
            }
        }
    }

    /// The ORB holds calls until its next turn, which would come after all requests that are ready.
    fn before_call(&self) {
        if self.calls.fetch_add(1, Relaxed) >= BURST {
            self.calls.store(1, Relaxed);
            if self.event_loop.upgrade().is_some_and(|it| it.drive().is_err()) {
                self.ended.notify_one();
            }
        }
    }
}
