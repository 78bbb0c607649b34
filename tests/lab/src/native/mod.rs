//! A native machine: User-Mode Linux, with the devices of `tests/lab/kernel`.

mod command;
mod controls;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::bail;
use nix::sys::memfd::{memfd_create, MFdFlags};

use self::command::Descriptors;
use self::controls::Mapping;
use crate::agent::Agent;
use crate::child::Child;
use crate::machine::{Launch, Machine};
use crate::shared_disk::SharedDisk;
use crate::{Link, Process, Watchdog, PATIENCE};

/// How late the watchdog may fire.
const WATCHDOG_TICK: Duration = Duration::from_millis(20);

pub(crate) struct Native {
    shared: Arc<Shared>,
    node: usize,
    /// The watchdog's thread, which ends when the sender is dropped.
    watchdog: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

struct Shared {
    child: Child,
    controls: Mapping,
    frozen_since: Mutex<Option<Instant>>,
    watchdog_fired: OnceLock<Instant>,
}

impl Native {
    pub fn launch(launch: &Launch) -> io::Result<Self> {
        let options = launch.options;
        let has_model = options.watchdog.is_some_and(|it| it != Watchdog::Generic);
        if has_model || options.swap_disk || options.system_disk.is_some() {
            return Err(io::Error::other("only an emulated guest has such hardware"));
        }
        let in_memory = |name| memfd_create(name, MFdFlags::MFD_CLOEXEC).map(File::from);
        let (controls, cache) = (in_memory("controls")?, in_memory("disk cache")?);
        let disk = File::options().read(true).write(true).open(&launch.files.disk)?;
        let tree = options.tree.as_ref().map(File::open).transpose()?;
        let shared_disk = options
            .shared_disk
            .then(|| SharedDisk::in_folder(&launch.files.disk.with_file_name("")).open());
        let shared_disk = shared_disk.transpose()?;
        let descriptors = Descriptors {
            controls: controls.as_raw_fd(),
            disk: disk.as_raw_fd(),
            disk_cache: cache.as_raw_fd(),
            shared_disk: shared_disk.as_ref().map(|it| it.each_ref().map(File::as_raw_fd)),
            tree: tree.as_ref().map(File::as_raw_fd),
        };
        let controls = Mapping::new(&controls)?;
        let command = command::new(launch, &descriptors, disk.metadata()?.len())?;
        let child = launch.spawn(command, &descriptors.all())?;
        // A guest's system call goes from one host process to another and back, which takes five
        // times as long if it must wake another processor.
        if options.cpus == 1 {
            child.pin()?;
        }
        let shared = Arc::new(Shared {
            child,
            controls,
            frozen_since: Mutex::new(None),
            watchdog_fired: OnceLock::new(),
        });
        let watchdog = options.watchdog.map(|_| {
            let ((running, dropped), shared) = (mpsc::channel(), Arc::clone(&shared));
            let run = move || {
                while dropped.recv_timeout(WATCHDOG_TICK) == Err(RecvTimeoutError::Timeout) {
                    shared.reset_if_due();
                }
            };
            (running, thread::spawn(run))
        });
        Ok(Self { shared, node: launch.node, watchdog })
    }
}

impl Shared {
    /// A frozen guest's watchdog stands still with its clock.
    fn reset_if_due(&self) {
        let frozen_since = self.frozen_since.lock().unwrap();
        let host_clock = nix::time::ClockId::CLOCK_MONOTONIC.now().map(Duration::from);
        let host_ns = host_clock.expect("Linux has this clock").as_nanos() as i64;
        let guest_ns = host_ns - self.controls.frozen_ns.load(SeqCst);
        let is_due = (1..=guest_ns).contains(&self.controls.reset_at_ns.load(SeqCst));
        if is_due && frozen_since.is_none() {
            self.child.kill();
            self.watchdog_fired.get_or_init(Instant::now);
        }
    }
}

impl Machine for Native {
    fn child(&self) -> &Child {
        &self.shared.child
    }

    fn set_frozen(&self, is_frozen: bool) -> io::Result<()> {
        let Shared { child, controls, frozen_since, .. } = &*self.shared;
        let mut frozen_since = frozen_since.lock().unwrap();
        // The span lies within the stop, so that the guest's clock never goes back.
        if let Some(since) = frozen_since.take() {
            controls.frozen_ns.fetch_add(since.elapsed().as_nanos() as i64, SeqCst);
        }
        child.set_stopped(is_frozen)?;
        *frozen_since = is_frozen.then(Instant::now);
        Ok(())
    }

    fn set_disk_stalled(&self, is_stalled: bool) -> io::Result<()> {
        self.shared.controls.disk_is_stalled.store(is_stalled.into(), SeqCst);
        Ok(())
    }

    fn set_plugged(&self, link: Link, is_plugged: bool, agent: &Agent) -> anyhow::Result<()> {
        let file = if is_plugged { "bind" } else { "unbind" };
        let script =
            format!("echo lab-nic.{} >/sys/bus/platform/drivers/lab-nic/{file}", link as u8);
        let argv = ["sh", "-c", &script].map(Into::into).into();
        Process::spawn(self.node, agent.new_job(), argv, None)?.wait(PATIENCE)?.success()?;
        Ok(())
    }

    fn watchdog_fired(&self) -> Option<Instant> {
        self.shared.watchdog_fired.get().copied()
    }

    fn save_memory(&self, _: &Path) -> anyhow::Result<()> {
        bail!("only an emulated guest can have a snapshot")
    }
}

/// The thread shares the child, which must be gone before the next boot opens the disk.
impl Drop for Native {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.watchdog.take() {
            drop(running);
            let _ = thread.join();
        }
    }
}
