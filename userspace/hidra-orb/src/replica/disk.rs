//! Carrying out the replicas' changes to their files, on a thread for each queue.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind::NotFound, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use hidra_orb_core::replication::storage::{self, Action, Files, Found, Queue};
use nix::errno::Errno;
use nix::fcntl::{fcntl, posix_fadvise, FcntlArg, PosixFadviseAdvice};
use nix::libc;
use parking_lot::Mutex;
use twox_hash::XxHash64;

use super::data_dir::file_name;
use crate::runtime::now;
use crate::{Error, ErrorKind, Orb, Result};

pub const FOLDER_MODE: u32 = 0o700;
const FILE_MODE: u32 = 0o600;
/// With more paths to sync than this, the whole file system is synced once.
const MOST_SYNCS: usize = 16;
/// How much of a file is freed at once.
const FREED_BYTES: u64 = 4 << 20;

/// A job, and the ORB that is to hear of its end.
type Submitted = (DiskJob, Orb);

/// The file that was written last. The next job opens it anew, and so notices if it has vanished.
type RecentFile = Option<(PathBuf, File)>;

/// The replicas' folders of one node.
pub struct Disk {
    root: PathBuf,
    /// It is `None` once the host has ended.
    open: Mutex<Option<Open>>,
}

struct Open {
    /// Each folder has a byte of this to lock, so that many replicas need one descriptor.
    locks: File,
    queues: [(Sender<Submitted>, JoinHandle<()>); 2],
}

/// One replica's.
#[derive(Clone)]
pub struct Folder {
    disk: Arc<Disk>,
    pub path: PathBuf,
}

/// Changes to one.
pub struct DiskJob {
    pub(super) folder: Folder,
    pub(super) name: String,
    pub(super) queue: Queue,
    pub(super) actions: Vec<Action>,
}

impl Disk {
    pub fn open(root: PathBuf) -> io::Result<Arc<Self>> {
        let locks = writable().read(true).open(root.join(".lock"))?;
        let start = |name: &str| {
            let ((sender, jobs), root) = (mpsc::channel(), File::open(&root)?);
            let thread =
                thread::Builder::new().name(name.into()).spawn(move || work(&root, &jobs))?;
            Ok::<_, io::Error>((sender, thread))
        };
        let queues = [start("orb-log")?, start("orb-snapshots")?];
        Ok(Arc::new(Self { root, open: Mutex::new(Some(Open { locks, queues })) }))
    }

    pub fn folder(self: &Arc<Self>, name: &str) -> Folder {
        Folder { disk: self.clone(), path: self.root.join(file_name(name)) }
    }

    /// Ends the jobs under way, and then lets other processes have the folders.
    pub fn close(&self) {
        let Some(Open { locks, queues }) = self.open.lock().take() else { return };
        queues.map(|(_, thread)| thread).into_iter().for_each(|thread| _ = thread.join());
        // A child process that has not yet run its program shares the descriptor.
        let _ = set_lock(&locks, libc::F_UNLCK, (0, 0));
    }
}

impl Folder {
    /// Says whether this host has it now.
    pub fn try_lock(&self) -> Result<bool> {
        match self.set_lock(libc::F_WRLCK) {
            Ok(()) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            Err(errno) => Err(self.unusable(errno.into())),
        }
    }

    pub fn unlock(&self) {
        // It fails only if the host has ended, which has unlocked all.
        let _ = self.set_lock(libc::F_UNLCK);
    }

    pub fn load(&self) -> Result<Found> {
        storage::load(self).map_err(|error| self.unusable(error))
    }

    fn set_lock(&self, kind: i32) -> nix::Result<()> {
        let name = self.path.file_name().unwrap_or_default().as_encoded_bytes();
        let byte = (XxHash64::oneshot(0, name) >> 2) as i64;
        set_lock(&self.disk.open.lock().as_ref().ok_or(Errno::EBADF)?.locks, kind, (byte, 1))
    }

    fn unusable(&self, error: io::Error) -> Error {
        Error::refused(ErrorKind::Other, format!("cannot use {}: {error}", self.path.display()))
    }

    /// Without any `.`, which some calls refuse at the end of a path.
    fn join(&self, path: &Path) -> PathBuf {
        self.path.join(path).components().collect()
    }

    fn perform(&self, action: &Action, recent: &mut RecentFile) -> Result<(), String> {
        let (Action::MakeFolder(path)
        | Action::Write { path, .. }
        | Action::Truncate(path, _)
        | Action::Rename { from: path, .. }
        | Action::Remove(path)) = action
        else {
            return Ok(());
        };
        let (path, open) = (self.join(path), recent.take());
        let perform = || match action {
            Action::MakeFolder(_) if path.is_dir() => Ok(()),
            Action::MakeFolder(_) => DirBuilder::new().mode(FOLDER_MODE).create(&path),
            // If a file has vanished, one that began with a hole would only look like it.
            Action::Write { offset, bytes, .. } => {
                let file = match open.filter(|it| it.0 == path) {
                    Some((_, file)) => file,
                    None => writable().create(*offset == 0).open(&path)?,
                };
                recent.insert((path.clone(), file)).1.write_all_at(bytes, *offset)
            }
            Action::Truncate(_, length) => writable().open(&path)?.set_len(*length),
            Action::Rename { to, .. } if self.join(to).try_exists()? => Ok(()),
            Action::Rename { to, .. } => fs::rename(&path, self.join(to)),
            Action::Remove(_) if path.is_dir() => fs::remove_dir_all(&path),
            Action::Remove(_) if path.try_exists()? => remove_gradually(&path),
            Action::Remove(_) | Action::Sync(_) => Ok(()),
        };
        perform().map_err(|error| format!("cannot write {}: {error}", path.display()))
    }

    fn sync(&self, path: &Path, recent: &RecentFile) -> Result<(), String> {
        let path = self.join(path);
        let synced = match recent {
            Some((open, file)) if *open == path => file.sync_data(),
            _ => File::open(&path).and_then(|file| file.sync_data()),
        };
        synced.map_err(|error| format!("cannot sync {}: {error}", path.display()))
    }
}

impl Files for Folder {
    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        match fs::read_dir(self.join(folder)) {
            Err(error) if error.kind() == NotFound => Ok(Vec::new()),
            entries => entries?.map(|it| Ok(it?.file_name().to_string_lossy().into())).collect(),
        }
    }

    fn open(&self, path: &Path) -> io::Result<impl Read> {
        File::open(self.join(path))
    }

    /// Pages whose writing has failed count as clean, and Linux drops the clean ones.
    fn read_uncached(&self, path: &Path) -> io::Result<Vec<u8>> {
        let path = self.join(path);
        posix_fadvise(File::open(&path)?, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
        fs::read(path)
    }
}

impl DiskJob {
    pub fn submit(self, orb: Orb) {
        let (disk, queue) = (self.folder.disk.clone(), self.queue);
        let sender = disk.open.lock().as_ref().map(|it| it.queues[queue as usize].0.clone());
        let (job, orb) = match sender {
            Some(sender) => match sender.send((self, orb)) {
                Ok(()) => return,
                Err(unsent) => unsent.0,
            },
            None => (self, orb),
        };
        let outcome = Err("its host has ended".into());
        orb.runtime().with(|state| state.broker.stored(now(), (&job.name, queue), outcome));
    }
}

fn work(root: &File, queue: &Receiver<Submitted>) {
    while let Ok(first) = queue.recv() {
        let (jobs, orbs): (Vec<_>, Vec<_>) = [first].into_iter().chain(queue.try_iter()).unzip();
        let mut done = jobs.iter().zip(perform_together(root, &jobs));
        for same in orbs.chunk_by(|one, next| Arc::ptr_eq(&one.0, &next.0)) {
            same[0].runtime().with(|state| {
                for (job, outcome) in done.by_ref().take(same.len()) {
                    state.broker.stored(now(), (&job.name, job.queue), outcome);
                }
            });
        }
    }
}

/// Takes all jobs to their next sync before any of them waits, so that they share the disk's work.
fn perform_together(root: &File, jobs: &[DiskJob]) -> Vec<Result<(), String>> {
    let is_sync = |action: &Action| matches!(action, Action::Sync(_));
    let mut steps = Vec::from_iter(jobs.iter().map(|job| job.actions.split_inclusive(is_sync)));
    let (mut outcomes, mut recent) = (vec![Ok(()); jobs.len()], None);
    loop {
        let mut syncs = Vec::new();
        for (index, job) in jobs.iter().enumerate() {
            let Some(step) = steps[index].next().filter(|_| outcomes[index].is_ok()) else {
                continue;
            };
            outcomes[index] =
                step.iter().try_for_each(|action| job.folder.perform(action, &mut recent));
            if let Some(Action::Sync(paths)) = step.last() {
                syncs.extend(paths.iter().map(|path| (index, path)));
            }
        }
        if syncs.is_empty() {
            return outcomes;
        }
        // Its error may be another program's, and each file's own sync still reports that file's.
        let is_all_synced = syncs.len() > MOST_SYNCS && nix::unistd::syncfs(root).is_ok();
        let device = |it: io::Result<fs::Metadata>| it.ok().map(|it| it.dev());
        let synced_device = is_all_synced.then(|| device(root.metadata())).flatten();
        for (index, path) in syncs {
            let folder = &jobs[index].folder;
            // An object's folder may be a link to another file system.
            let is_synced =
                synced_device.is_some() && device(folder.join(path).metadata()) == synced_device;
            if outcomes[index].is_ok() && !is_synced {
                outcomes[index] = folder.sync(path, &recent);
            }
        }
    }
}

/// Freeing all of a large file in one commit of the file system would hold up the logs' syncs.
fn remove_gradually(path: &Path) -> io::Result<()> {
    let file = writable().open(path)?;
    fs::remove_file(path)?;
    let metadata = file.metadata()?;
    let steps = if metadata.nlink() == 0 { metadata.len() / FREED_BYTES } else { 0 };
    (1..=steps)
        .rev()
        .try_for_each(|step| file.set_len(step * FREED_BYTES).and_then(|()| file.sync_data()))
}

fn writable() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(FILE_MODE);
    options
}

/// Such a lock belongs to the open file, so two hosts in one process exclude each other too.
fn set_lock(file: &File, kind: i32, (l_start, l_len): (i64, i64)) -> nix::Result<()> {
    let (l_type, l_whence) = (kind as i16, libc::SEEK_SET as i16);
    fcntl(file, FcntlArg::F_OFD_SETLK(&libc::flock { l_type, l_whence, l_start, l_len, l_pid: 0 }))
        .map(drop)
}
