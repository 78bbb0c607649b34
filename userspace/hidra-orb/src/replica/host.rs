//! A process's replicas, which outlast its ports.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use hidra_orb_core::replication::{Origin, Stage};
use parking_lot::{Condvar, Mutex};
use serde::de::DeserializeOwned;
use serde::Serialize;

use super::machine::Machine;
use super::updates::ByUpdates;
use super::whole::Whole;
use super::{snapshot, Draft, ReplicaRole, Replicated, Start};
use crate::naming::check_name;
use crate::{Error, ErrorKind, Operation, Options, Orb, Result, Skeleton, Style};

/// A replica that stands still for this long is fenced, since writes wait for it.
const CHECK_IN: Duration = Duration::from_secs(2);
/// How often a host whose port has ended tries to open another.
const REOPEN_DELAY: Duration = Duration::from_millis(20);

/// Hosts replicas. If it is fenced, or its node excluded, they come back by themselves as soon as
/// they can. Dropping it ends them, as a crash would.
pub struct Host(Arc<Shared>);

struct Shared {
    options: Options,
    /// The present ORB, or none once the host is dropped.
    orb: Mutex<Option<Orb>>,
    /// The replicas have moved to another.
    moved: Condvar,
}

/// One replica of an object.
#[derive(Clone)]
pub struct Replica {
    host: Arc<Shared>,
    name: String,
}

impl Host {
    /// Opens a host on this node, which needs what [`Orb::open`] needs.
    pub fn open() -> hidra::Result<Self> {
        Self::open_with(Options::default())
    }

    /// Like [`open`](Self::open), with settings. `check_in` is two seconds unless it is set.
    pub fn open_with(mut options: Options) -> hidra::Result<Self> {
        options.check_in.get_or_insert(CHECK_IN);
        let orb = Mutex::new(Some(Orb::open_with(options.clone())?));
        let shared = Arc::new(Shared { options, orb, moved: Condvar::new() });
        let failed = |error: io::Error| hidra::Error::System { action: "start the host", error };
        let supervisor = thread::Builder::new().name("orb-host".into());
        supervisor
            .spawn({
                let shared = shared.clone();
                move || shared.supervise()
            })
            .map_err(failed)?;
        Ok(Self(shared))
    }

    /// Starts a replica of an object whose state is small: each write sends all of it, and it may
    /// have 4 MiB. The servant is the one that [`Orb::export`] takes.
    pub fn replicate<R, S>(&self, name: &str, mut start: Start<S>) -> Result<Replica>
    where
        R: Skeleton<S>,
        S: Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        let overlaps = |it: &&Operation| !it.is_local && !it.concurrent.is_empty();
        if let Some(Operation { name, .. }) = R::INTERFACE.operations.iter().find(overlaps) {
            let message = format!("{name} is a concurrent write, whose state would overwrite another's; use `replicate_by_updates`");
            return Err(Error::refused(ErrorKind::Unsupported, message));
        }
        let is_new = start.state.is_some();
        self.add(name, Arc::new(Whole::new::<R>(start.state.take())), is_new, start)
    }

    /// Starts a replica of an object whose operations make updates.
    pub fn replicate_by_updates<R, S>(&self, name: &str, mut start: Start<S>) -> Result<Replica>
    where
        R: Skeleton<Draft<S>>,
        S: Replicated,
    {
        let is_new = start.state.is_some();
        self.add(name, Arc::new(ByUpdates::new::<R>(start.state.take())), is_new, start)
    }

    fn add<S>(
        &self,
        name: &str,
        machine: Arc<dyn Machine>,
        is_new: bool,
        start: Start<S>,
    ) -> Result<Replica> {
        check_name(name)?;
        if let Style::Checked { k: 0, .. } | Style::Checked { patience_ms: 0, .. } = start.style {
            let message = "a checked object needs a `k` and a patience of at least 1";
            return Err(Error::refused(ErrorKind::BadValue, message));
        }
        if let Some(file) = &start.snapshot {
            snapshot::read(&*machine, file)
                .map_err(|it| Error::refused(ErrorKind::BadValue, it))?;
        }
        // 0 is the instance of no object.
        let seed = getrandom::u64().map_err(|it| Error::refused(ErrorKind::Other, it))?.max(1);
        let is_new = is_new || start.snapshot.is_some();
        let origin = match is_new {
            true => Origin::Create { seed, min_replicas: start.min_replicas, style: start.style },
            false => Origin::Join { seed },
        };
        let orb = self.0.orb.lock().clone().expect("the host is not dropped");
        orb.runtime().host(name, machine, origin)?;
        if is_new {
            // Only the first port can create it, so no other is waited for.
            orb.runtime().await_stage(name, Stage::is_current)?;
        }
        Ok(Replica { host: self.0.clone(), name: name.into() })
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let orb = self.0.orb.lock().take();
        orb.into_iter().for_each(|orb| orb.runtime().end(Ok(())));
        self.0.moved.notify_all();
    }
}

impl Shared {
    fn supervise(&self) {
        let present = || self.orb.lock().clone();
        while let Some(old) = present().filter(|orb| orb.wait().is_err()) {
            let Ok(new) = Orb::open_with(self.options.clone()) else {
                thread::sleep(REOPEN_DELAY);
                continue;
            };
            old.runtime().await_spent_replicas();
            let mut orb = self.orb.lock();
            if orb.is_some() {
                old.runtime().move_replicas(new.runtime());
                *orb = Some(new);
            }
            self.moved.notify_all();
        }
    }
}

impl Replica {
    /// What it is doing.
    pub fn role(&self) -> ReplicaRole {
        let orb = self.host.orb.lock();
        match orb.as_ref().map(|orb| orb.runtime().stage(&self.name)) {
            Some(Stage::Ended(Err(error))) if error.kind() == ErrorKind::Closed => {
                ReplicaRole::Dormant
            }
            stage => stage.as_ref().map_or(ReplicaRole::Ended, ReplicaRole::from),
        }
    }

    /// Waits until it has the state, and serves.
    pub fn wait_until_current(&self) -> Result<()> {
        self.await_stage(Stage::is_current)
    }

    /// Waits until it has ended. It is an error unless it was retired, or its host was dropped.
    pub fn wait(&self) -> Result<()> {
        match self.await_stage(|stage| *stage == Stage::Ended(Ok(()))) {
            Err(error) if error.kind() == ErrorKind::Closed => Ok(()),
            outcome => outcome,
        }
    }

    /// Takes it out of the object, whose calls go on at the others. The only current replica is
    /// refused, and so is the last of several that retire together, and a dormant one.
    pub fn retire(&self) -> Result<()> {
        self.host.orb.lock().iter().try_for_each(|orb| orb.runtime().retire(&self.name))
    }

    /// The contents of a snapshot file, for [`Start::restore`]. A replica that is dormant or has
    /// ended gives the state that it had.
    pub fn snapshot(&self) -> Result<Vec<u8>> {
        let orb = self.host.orb.lock().clone().ok_or_else(dropped)?;
        orb.runtime().save(&self.name).map(Into::into)
    }

    fn await_stage(&self, is_reached: impl Fn(&Stage) -> bool) -> Result<()> {
        loop {
            let orb = self.host.orb.lock().clone().ok_or_else(dropped)?;
            match orb.runtime().await_stage(&self.name, &is_reached) {
                Err(error) if error.kind() == ErrorKind::Closed => {
                    let is_old = |it: &mut Option<Orb>| {
                        it.as_ref().is_some_and(|it| it.address() == orb.address())
                    };
                    self.host.moved.wait_while(&mut self.host.orb.lock(), is_old);
                }
                outcome => return outcome,
            }
        }
    }
}

fn dropped() -> Error {
    Error::refused(ErrorKind::Closed, "the replica's host was dropped")
}
