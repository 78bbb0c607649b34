//! One guest through its boots, pauses and deaths.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;
use std::{fmt, io};

use serde_json::{json, Value};

use crate::agent::{Agent, Job};
use crate::error::cannot;
use crate::monitor::News;
use crate::qemu::{Files, Kernel, Qemu};
use crate::{disk, slowdown, Builder, Error, Result, Switch};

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
    qemu: Qemu,
    agent: Agent,
    state: State,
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
        let files = Files { disk: file("disk"), console: file("console"), qemu_log: file("qemu") };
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
        *boot = None; // The last QEMU has to release the disk.
        let nics = switches.iter().map(|it| it.plug(self.node)).collect::<Result<Vec<_>>>()?;
        let kernel = match options.system_disk {
            Some(_) => disk::newest_kernel(&self.files.disk)?,
            None => ["vmlinux", "initrd"].map(|file| options.image.join(file)),
        };
        let launched = self.launch(options, &kernel, nics, memory);
        *boot = Some(launched.map_err(|cause| Error::Boot {
            node: self.node,
            cause,
            log: fs::read_to_string(&self.files.qemu_log).unwrap_or_default()
                + &self.console().unwrap_or_default(),
        })?);
        Ok(())
    }

    fn launch(
        &self,
        options: &Builder,
        kernel: &Kernel,
        nics: Vec<UnixStream>,
        memory: Option<&Path>,
    ) -> io::Result<Boot> {
        let (host_end, guest_end) = UnixStream::pair()?;
        let qemu = Qemu::launch(self.node, options, &self.files, kernel, &nics, guest_end, memory)?;
        let timeout = BOOT_TIMEOUT_PER_GUEST * options.nodes as u32 * slowdown();
        let agent = match memory {
            Some(_) => Agent::attach(host_end)?,
            None => Agent::connect(host_end, timeout)?,
        };
        qemu.monitor.execute("qmp_capabilities", json!({}))?;
        Ok(Boot { qemu, agent, state: State::Running })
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
                (State::Running, State::Paused) => boot.qemu.pause(),
                (State::Running, State::Frozen) => boot.qemu.monitor.execute("stop", json!({})),
                (State::Paused, State::Running) => boot.qemu.unpause(),
                (State::Frozen, State::Running) => boot.qemu.monitor.execute("cont", json!({})),
                (current, _) if current == wanted => Ok(()),
                _ => return Err(Error::Paused(self.node)),
            }
            .map_err(cannot(format!("get guest {} {wanted}", self.node)))?;
            boot.state = wanted;
            Ok(())
        })
    }

    /// Gives the QEMU of a running guest a command.
    pub fn execute(&self, command: &str, arguments: Value) -> Result<()> {
        self.with_boot(|boot| match boot.state {
            State::Running => (boot.qemu.monitor.execute(command, arguments))
                .map_err(cannot(format!("do {command} on guest {}", self.node))),
            _ => Err(Error::Paused(self.node)),
        })
    }

    /// What QEMU announced during the latest boot, even if that is over. A kill discards it.
    pub fn news<T>(&self, read: impl FnOnce(&mut News) -> T) -> Option<T> {
        let boot = self.boot.lock().unwrap();
        boot.as_ref().map(|boot| read(&mut boot.qemu.monitor.news.lock().unwrap()))
    }

    pub fn new_job(&self) -> Result<Job> {
        self.with_boot(|boot| match boot.state {
            State::Running => Ok(boot.agent.new_job()),
            _ => Err(Error::Paused(self.node)),
        })
    }

    pub fn disk(&self) -> &Path {
        &self.files.disk
    }

    /// Where a snapshot of its memory and of its disk is kept.
    pub fn snapshot_files(&self) -> [PathBuf; 2] {
        ["memory", "snapshot"].map(|extension| self.files.disk.with_extension(extension))
    }

    pub fn console(&self) -> Result<String> {
        let path = &self.files.console;
        let bytes = fs::read(path).map_err(cannot(format!("read {}", path.display())))?;
        Ok(String::from_utf8_lossy(&bytes).replace('\r', ""))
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
