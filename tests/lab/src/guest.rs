//! One guest through its boots, pauses and deaths.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::agent::{Agent, Job};
use crate::error::cannot;
use crate::machine::{Files, Launch, Machine};
use crate::native::Native;
use crate::qemu::Qemu;
use crate::{disk, slowdown, Backend, Builder, Error, Link, Result, Switch};

/// Guests boot side by side, so each of them lengthens the wait.
const BOOT_TIMEOUT_PER_GUEST: Duration = Duration::from_secs(90);

/// What a guest is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It takes commands.
    Running,
    /// It stands still while its clock runs on.
    Paused,
    /// It stands still, and so does its clock.
    Frozen,
    /// It was killed, or it powered off, rebooted, panicked or was reset by its watchdog.
    Stopped,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Frozen => "frozen",
            Self::Stopped => "stopped",
        })
    }
}

struct Boot {
    machine: Box<dyn Machine>,
    agent: Agent,
    state: State,
    unplugged: BTreeSet<Link>,
}

pub(crate) struct Guest {
    node: usize,
    files: Files,
    boot: Mutex<Option<Boot>>,
}

impl Guest {
    /// A stopped guest with a new disk and an empty console log.
    pub fn create(node: usize, directory: &Path, options: &Builder) -> Result<Self> {
        let file = |extension| directory.join(format!("node{node}.{extension}"));
        let files = Files { disk: file("disk"), console: file("console"), log: file("log") };
        File::create(&files.console)
            .map_err(cannot(format!("write in {}", directory.display())))?;
        match &options.system_disk {
            Some(original) => disk::copy(original, &files.disk)?,
            None => disk::format(&files.disk)?,
        }
        Ok(Self { node, files, boot: Mutex::new(None) })
    }

    pub fn boot(
        &self,
        options: &Builder,
        switches: &[Switch],
        memory: Option<&Path>,
    ) -> Result<()> {
        let mut boot = self.boot.lock().unwrap();
        if boot.as_ref().is_some_and(|boot| boot.agent.is_connected()) {
            return Err(Error::AlreadyStarted(self.node));
        }
        *boot = None; // The last machine has to release the disk.
        let nics = switches.iter().map(|it| it.plug(self.node)).collect::<Result<Vec<_>>>()?;
        let (host_end, guest_end) = UnixStream::pair().map_err(cannot("connect the agent"))?;
        let launch = Launch {
            node: self.node,
            options,
            files: &self.files,
            agent: guest_end.as_raw_fd(),
            nics: &Vec::from_iter(nics.iter().map(AsRawFd::as_raw_fd)),
        };
        let machine: Box<dyn Machine> = match Backend::of(&options.image) {
            Backend::Native => Box::new(Native::launch(&launch).map_err(|it| launch.failure(it))?),
            Backend::Emulated => Box::new(Qemu::launch(&launch, memory)?),
        };
        // The guest's death must show as the end of the stream.
        drop((guest_end, nics));
        let timeout = BOOT_TIMEOUT_PER_GUEST * options.nodes as u32 * slowdown();
        let agent = match memory {
            Some(_) => Agent::attach(host_end),
            None => Agent::connect(host_end, timeout),
        };
        let agent = agent.map_err(|cause| launch.failure(cause))?;
        *boot = Some(Boot { machine, agent, state: State::Running, unplugged: BTreeSet::new() });
        Ok(())
    }

    pub fn state(&self) -> State {
        self.with_boot(|boot| Ok(boot.state)).unwrap_or(State::Stopped)
    }

    pub fn kill(&self) {
        *self.boot.lock().unwrap() = None;
    }

    /// Moves between running, paused and frozen.
    pub fn change_to(&self, wanted: State) -> Result<()> {
        self.with_boot(|boot| {
            match (boot.state, wanted) {
                (State::Running, State::Paused) => boot.machine.child().set_stopped(true),
                (State::Running, State::Frozen) => boot.machine.set_frozen(true),
                (State::Paused, State::Running) => boot.machine.child().set_stopped(false),
                (State::Frozen, State::Running) => boot.machine.set_frozen(false),
                (current, _) if current == wanted => Ok(()),
                _ => return Err(Error::Paused(self.node)),
            }
            .map_err(cannot(format!("get guest {} {wanted}", self.node)))?;
            boot.state = wanted;
            Ok(())
        })
    }

    pub fn set_disk_stalled(&self, is_stalled: bool) -> Result<()> {
        let failure = cannot(format!("control the disk of guest {}", self.node));
        self.while_running(|boot| boot.machine.set_disk_stalled(is_stalled).map_err(failure))
    }

    /// Says whether that changed anything.
    pub fn set_plugged(&self, link: Link, is_plugged: bool) -> Result<bool> {
        self.while_running(|boot| {
            if boot.unplugged.contains(&link) != is_plugged {
                return Ok(false);
            }
            boot.machine.set_plugged(link, is_plugged, &boot.agent)?;
            Ok(if is_plugged { boot.unplugged.remove(&link) } else { boot.unplugged.insert(link) })
        })
    }

    /// Of the latest boot, even if that is over. A kill discards it.
    pub fn watchdog_fired(&self) -> Option<Instant> {
        self.boot.lock().unwrap().as_ref()?.machine.watchdog_fired()
    }

    pub fn snapshot(&self) -> Result<()> {
        let [memory, saved_disk] = self.snapshot_files();
        self.while_running(|boot| {
            boot.machine.save_memory(&memory)?;
            disk::copy(self.disk(), &saved_disk)?;
            boot.machine.set_frozen(false).map_err(cannot(format!("resume guest {}", self.node)))
        })
    }

    pub fn revert(&self, options: &Builder, switches: &[Switch]) -> Result<()> {
        let [memory, saved_disk] = self.snapshot_files();
        self.kill();
        disk::copy(&saved_disk, self.disk())?;
        self.boot(options, switches, Some(&memory))
    }

    pub fn new_job(&self) -> Result<Job> {
        self.while_running(|boot| Ok(boot.agent.new_job()))
    }

    pub fn disk(&self) -> &Path {
        &self.files.disk
    }

    /// Where a snapshot of its memory and of its disk is kept.
    fn snapshot_files(&self) -> [PathBuf; 2] {
        ["memory", "snapshot"].map(|extension| self.files.disk.with_extension(extension))
    }

    pub fn console(&self) -> Result<String> {
        let path = &self.files.console;
        let bytes = fs::read(path).map_err(cannot(format!("read {}", path.display())))?;
        Ok(String::from_utf8_lossy(&bytes).replace('\r', ""))
    }

    fn while_running<T>(&self, act: impl FnOnce(&mut Boot) -> Result<T>) -> Result<T> {
        self.with_boot(|boot| match boot.state {
            State::Running => act(boot),
            _ => Err(Error::Paused(self.node)),
        })
    }

    fn with_boot<T>(&self, act: impl FnOnce(&mut Boot) -> Result<T>) -> Result<T> {
        match self.boot.lock().unwrap().as_mut() {
            Some(boot) if boot.agent.is_connected() => act(boot),
            _ => Err(Error::Stopped(self.node)),
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.files.disk);
    }
}
