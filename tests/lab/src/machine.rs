//! What a guest runs on. The rest of the lab is the same for both backends.

use std::fs::{self, File};
use std::io;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::agent::Agent;
use crate::child::Child;
use crate::{environment, Builder, Error, Link};

/// How a guest is run. Each has an image of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// User-Mode Linux, which is a process of the host and boots in a moment.
    Native,
    /// QEMU, with a stock kernel and models of real hardware.
    Emulated,
}

impl Backend {
    /// The backend that an image's folder is for.
    pub fn of(image: &Path) -> Self {
        match image.join(Self::Native.kernel_file()).exists() {
            true => Self::Native,
            false => Self::Emulated,
        }
    }

    /// The name of the kernel in an image's folder.
    pub fn kernel_file(self) -> &'static str {
        match self {
            Self::Native => "linux",
            Self::Emulated => "vmlinux",
        }
    }
}

/// One boot of one guest. Dropping it cuts the power.
pub(crate) trait Machine: Send {
    fn child(&self) -> &Child;

    /// Halts the guest together with its clock, or lets both run on.
    fn set_frozen(&self, is_frozen: bool) -> io::Result<()>;

    fn set_disk_stalled(&self, is_stalled: bool) -> io::Result<()>;

    /// Adds or removes a NIC. A removal returns once the guest's kernel has let go of it.
    fn set_plugged(&self, link: Link, is_plugged: bool, agent: &Agent) -> anyhow::Result<()>;

    /// When the watchdog reset the guest, if it has.
    fn watchdog_fired(&self) -> Option<Instant>;

    /// Writes the guest's memory to a file, and leaves it frozen.
    fn save_memory(&self, file: &Path) -> anyhow::Result<()>;
}

/// A guest's files, which last across its boots.
pub(crate) struct Files {
    pub disk: PathBuf,
    pub console: PathBuf,
    /// What the backend's own program complains of.
    pub log: PathBuf,
}

/// All that a machine is started from.
pub(crate) struct Launch<'a> {
    pub node: usize,
    pub options: &'a Builder,
    pub files: &'a Files,
    /// The guest's ends of the sockets to its agent, and to the switch of each link.
    pub agent: RawFd,
    pub nics: &'a [RawFd],
}

impl Launch<'_> {
    pub fn memory_mib(&self) -> u32 {
        self.options.memory_mib + environment::extra_mib()
    }

    /// The console gets warnings and no chatter. A panic stops the guest, so that nobody waits for it.
    pub fn kernel_args(&self) -> String {
        let (extra, chosen) = (environment::kernel_args(), self.options.kernel_args.join(" "));
        format!("loglevel=5 panic=-1 hostname=node{} {extra} {chosen}", self.node)
    }

    /// Runs the backend's program with the sockets, and with `more` descriptors.
    pub fn spawn(&self, mut command: Command, more: &[RawFd]) -> io::Result<Child> {
        let console = File::options().append(true).open(&self.files.console)?;
        command.stdin(Stdio::null()).stdout(console).stderr(File::create(&self.files.log)?);
        Child::spawn(command, [&[self.agent], self.nics, more].concat())
    }

    pub fn failure(&self, cause: io::Error) -> Error {
        let read = |file| fs::read(file).unwrap_or_default();
        let log = [read(&self.files.log), read(&self.files.console)].concat();
        Error::Boot { node: self.node, cause, log: String::from_utf8_lossy(&log).into() }
    }
}
