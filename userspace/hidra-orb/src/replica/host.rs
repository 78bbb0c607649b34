//! A process's replicas, which outlast its ports.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use hidra_orb_core::limits;
use hidra_orb_core::replication::storage::Found;
use hidra_orb_core::replication::{Origin, Program, Stage, Status};
use parking_lot::{Condvar, Mutex};
use serde::de::DeserializeOwned;
use serde::Serialize;

use super::data_dir::DataDir;
use super::disk::{Disk, Folder};
use super::machine::Machine;
use super::tasks::Hosted;
use super::ticker::Ticker;
use super::updates::ByUpdates;
use super::whole::Whole;
use super::{snapshot, Draft, ReplicaRole, Replicated, Start};
use crate::naming::check_name;
use crate::runtime::node_error;
use crate::{Error, ErrorKind, Operation, Options, Orb, Result, Skeleton, Style};

/// A replica that stands still for this long is fenced, since writes wait for it.
const CHECK_IN: Duration = Duration::from_secs(2);
/// How often a host whose port has ended tries to open another.
const REOPEN_DELAY: Duration = Duration::from_millis(20);
/// How often a replica looks whether another process has let go of its folder.
const LOCK_POLL: Duration = Duration::from_millis(20);
/// How long a creator waits for that, since a process that was killed may still be ending.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// Hosts replicas. If it is fenced, or its node excluded, they come back by themselves as soon as
/// they can. Dropping it ends them, as a crash would.
pub struct Host(Arc<Shared>);

struct Shared {
    options: Options,
    /// The present ORB, or none once the host is dropped.
    orb: Mutex<Option<Orb>>,
    /// The replicas have moved to another.
    moved: Condvar,
    data_dir: DataDir,
    /// It is opened for the first replica that is not volatile.
    disk: Mutex<Option<Arc<Disk>>>,
    /// The replicas that store nothing for now, since another process has their folders.
    locked_out: Mutex<Vec<(String, Folder)>>,
    ticker: Arc<Ticker>,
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
        let (data_dir, (moved, disk, locked_out)) = (DataDir::find(&options)?, Default::default());
        let shared = Arc::new_cyclic(|shared: &Weak<Shared>| {
            let shared = shared.clone();
            let ticker = Ticker::new(move || shared.upgrade()?.orb.lock().clone());
            Shared { options, orb, moved, data_dir, disk, locked_out, ticker }
        });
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
        self.add(name, Box::new(Whole::new::<R>(start.state.take())), is_new, start)
    }

    /// Starts a replica of an object whose operations make updates.
    pub fn replicate_by_updates<R, S>(&self, name: &str, mut start: Start<S>) -> Result<Replica>
    where
        R: Skeleton<Draft<S>>,
        S: Replicated,
    {
        let is_new = start.state.is_some();
        let ticks = self.0.ticker.demand(name, R::INTERFACE);
        self.add(name, Box::new(ByUpdates::new::<R>(start.state.take(), ticks)), is_new, start)
    }

    /// Stops in good order, as a program should on SIGTERM. The other replicas take over at once,
    /// and these stay enrolled. When it returns, all that they hold is on the disk.
    pub fn close(&self) -> Result<()> {
        // Whoever waits for a replica needs the lock, and so cannot end the process too soon.
        let mut orb = self.0.orb.lock();
        let flushed = orb.iter().try_for_each(|orb| orb.runtime().close_replicas());
        self.0.stop(&mut orb);
        flushed
    }

    fn add<S>(
        &self,
        name: &str,
        machine: Box<dyn Machine>,
        is_new: bool,
        start: Start<S>,
    ) -> Result<Replica> {
        check_name(name)?;
        let (interface, oldest_format, format) = machine.kind();
        let Start { trusts_lease, is_nonblocking, .. } = start;
        let checkpoint_bytes = limits::CHECKPOINT_BYTES;
        let program = Program {
            interface,
            format,
            oldest_format,
            trusts_lease,
            is_nonblocking,
            checkpoint_bytes,
        };
        let saved = start.snapshot.as_ref().map(|file| snapshot::read(&program, &*machine, file));
        let saved = saved.transpose().map_err(|it| Error::refused(ErrorKind::BadValue, it))?;
        machine.request_ticks().map_err(|it| Error::refused(ErrorKind::Unsupported, it))?;
        let (settings, lineage) = saved.clone().flatten().unzip();
        let settings = start.settings(settings.unwrap_or_default());
        if let Style::Checked { k: 0, .. } | Style::Checked { patience_ms: 0, .. } = settings.style
        {
            let message = "a checked object needs a `k` and a patience of at least 1";
            return Err(Error::refused(ErrorKind::BadValue, message));
        }
        let orb = self.0.open_orb()?;
        orb.runtime().make_way(name)?;
        let creates = is_new || saved.is_some();
        let folder = (!settings.is_volatile).then(|| self.0.folder(&orb, name)).transpose()?;
        let found = folder.as_ref().map(|it| open(it, creates)).transpose()?.flatten();
        let (seed, locked_out) = (random_seed()?, folder.clone().filter(|_| found.is_none()));
        let is_creator = saved.is_some() || (is_new && found.as_ref().is_none_or(Found::is_blank));
        let origin = match saved {
            Some(_) => Origin::Restore { seed, settings, found, saved: lineage },
            None if is_new => Origin::Create { seed, settings, found },
            None => Origin::Join { seed, found },
        };
        let has_begun = |it: &Status| {
            (it.details.is_ready || it.details.has_resumed) && !matches!(it.stage, Stage::Ended(_))
        };
        // Reading the folder may have taken long.
        let orb = self.0.open_orb()?;
        let (runtime, hosted) =
            (orb.runtime(), Hosted { program, machine, folder: folder.clone() });
        let mut begun = runtime.host(name, hosted, origin);
        if creates && begun.is_ok() {
            begun = runtime.await_status(name, has_begun);
        }
        match begun {
            Ok(()) => {}
            // It goes on at the next port, but only the first can create the object.
            Err(it)
                if it.kind() == ErrorKind::Closed
                    && !is_creator
                    && runtime.program(name).is_some() => {}
            Err(error) => {
                folder.iter().filter(|_| runtime.make_way(name).is_ok()).for_each(Folder::unlock);
                return Err(error);
            }
        }
        locked_out.into_iter().for_each(|folder| self.0.await_folder(name, folder));
        Ok(Replica { host: self.0.clone(), name: name.into() })
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.0.stop(&mut self.0.orb.lock());
    }
}

impl Shared {
    /// The present ORB. If that has been fenced, it waits a while for the next.
    fn open_orb(&self) -> Result<Orb> {
        let has_ended = |orb: &Orb| orb.runtime().has_ended();
        let mut orb = self.orb.lock();
        self.moved.wait_while_for(
            &mut orb,
            |it| it.as_ref().is_some_and(has_ended),
            self.options.timeout,
        );
        orb.clone().ok_or_else(dropped)
    }

    fn stop(&self, orb: &mut Option<Orb>) {
        orb.take().into_iter().for_each(|orb| orb.runtime().end(Ok(())));
        self.disk.lock().iter().for_each(|disk| disk.close());
        self.moved.notify_all();
    }

    fn folder(&self, orb: &Orb, name: &str) -> Result<Folder> {
        let mut slot = self.disk.lock();
        let disk = match &*slot {
            Some(disk) => disk,
            None => {
                let status = orb.runtime().node.status().map_err(node_error)?;
                slot.insert(self.data_dir.open(&status)?)
            }
        };
        Ok(disk.folder(name))
    }

    /// Has a replica take over its folder when the process that has it ends, as in an upgrade.
    fn await_folder(self: &Arc<Self>, name: &str, folder: Folder) {
        let mut waiting = self.locked_out.lock();
        waiting.push((name.into(), folder));
        let shared = self.clone();
        let watch = move || loop {
            thread::sleep(LOCK_POLL);
            let mut waiting = shared.locked_out.lock();
            waiting.retain(|(name, folder)| !shared.try_to_attach(name, folder));
            if waiting.is_empty() {
                break;
            }
        };
        // If it cannot start, the replica serves all the same, and is shown as no copy.
        let _ = (waiting.len() == 1)
            .then(|| thread::Builder::new().name("orb-locks".into()).spawn(watch));
    }

    /// Says whether there is no more to wait for.
    fn try_to_attach(&self, name: &str, folder: &Folder) -> bool {
        let orb = self.orb.lock();
        let Some(runtime) = orb.as_ref().map(Orb::runtime) else { return true };
        // One whose port has ended goes on at the next.
        let has_ended = |stage| match stage {
            Stage::Ended(outcome) => Some(!outcome.is_err_and(|it| it.kind() == ErrorKind::Closed)),
            _ => None,
        };
        if let Some(is_final) = has_ended(runtime.stage(name)) {
            return is_final;
        }
        let found = random_seed().and_then(|seed| Ok(open(folder, false)?.map(|it| (seed, it))));
        let Some(found) = found.transpose() else { return false };
        runtime.with(|state| {
            let is_final = state.broker.replica_status(name).and_then(|it| has_ended(it.stage));
            match found {
                Ok((seed, found)) => state.broker.attach(name, seed, found),
                Err(error) => state.broker.end_replica(name, Err(error)),
            }
            is_final.unwrap_or(true)
        })
    }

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
        let Some(runtime) = orb.as_ref().map(Orb::runtime) else { return ReplicaRole::Ended };
        let status = runtime.state.lock().broker.replica_status(&self.name);
        match (runtime.stage(&self.name), status) {
            (Stage::Ended(Err(error)), _) if error.kind() == ErrorKind::Closed => {
                ReplicaRole::Dormant
            }
            (_, status) => status.as_ref().map_or(ReplicaRole::Ended, ReplicaRole::from),
        }
    }

    /// Waits until it has the state, serves, and its disk counts.
    pub fn wait_until_current(&self) -> Result<()> {
        self.await_status(|status| status.details.is_ready)
    }

    /// Waits until it has ended. It is an error unless it was retired, or its host was closed or
    /// dropped.
    pub fn wait(&self) -> Result<()> {
        let outcome = self.await_status(|status| status.stage == Stage::Ended(Ok(())));
        drop(self.host.orb.lock());
        match outcome {
            Err(error) if error.kind() == ErrorKind::Closed => Ok(()),
            outcome => outcome,
        }
    }

    /// Takes it out of the object for good, and deletes its files. Calls go on at the others. The
    /// only current replica is refused, and so is the last of several that retire together, a
    /// dormant one, and one without which the others could not commit.
    pub fn retire(&self) -> Result<()> {
        let orb = self.host.orb.lock();
        let Some(runtime) = orb.as_ref().map(Orb::runtime) else { return Ok(()) };
        runtime.retire(&self.name)?;
        // A deletion that is still under way must not hit another process's files.
        if runtime.state.lock().broker.is_replica_finished(&self.name) {
            self.host.disk.lock().iter().for_each(|disk| disk.folder(&self.name).unlock());
        }
        Ok(())
    }

    /// The contents of a snapshot file, for [`Start::restore`]. A replica that is dormant or has
    /// ended gives the state that it had. A current one fails with `Conflict` if nested calls or a
    /// transaction stay open.
    pub fn snapshot(&self) -> Result<Vec<u8>> {
        let orb = self.host.orb.lock().clone().ok_or_else(dropped)?;
        let whole = orb.runtime().stage(&self.name).is_current();
        let (mut file, mut contents) = (orb.runtime().save(&self.name, whole)?, Vec::new());
        while !file.is_over {
            contents.extend(file.read()?);
        }
        Ok(contents)
    }

    fn await_status(&self, is_reached: impl Fn(&Status) -> bool) -> Result<()> {
        loop {
            let orb = self.host.orb.lock().clone().ok_or_else(dropped)?;
            match orb.runtime().await_status(&self.name, &is_reached) {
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

/// Locks a folder and reads it, unless another process has it. A creator `needs` it.
fn open(folder: &Folder, needs: bool) -> Result<Option<Found>> {
    let began = Instant::now();
    while !folder.try_lock()? {
        if !needs {
            return Ok(None);
        } else if began.elapsed() > LOCK_PATIENCE {
            let message = format!(
                "an object is already named so, since another process on this node uses {}; join it instead",
                folder.path.display()
            );
            return Err(Error::refused(ErrorKind::AlreadyBound, message));
        }
        thread::sleep(LOCK_POLL);
    }
    folder.load().map(Some)
}

/// 0 is the instance of no object.
fn random_seed() -> Result<u64> {
    Ok(getrandom::u64().map_err(|it| Error::refused(ErrorKind::Other, it))?.max(1))
}

fn dropped() -> Error {
    Error::refused(ErrorKind::Closed, "the replica's host was closed or dropped")
}
