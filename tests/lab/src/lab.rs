//! The guests and their switch, as a test sees them.

use std::ffi::OsStr;
use std::io::Write;
use std::ops::RangeInclusive;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, panic, thread};

use tempfile::TempDir;

use crate::error::cannot;
use crate::guest::Guest;
use crate::protocol::Terminal;
use crate::shared_disk::SharedDisk;
use crate::{
    console, disk, until_within, Backend, Builder, Error, KernelWarning, Link, Output, Process,
    Result, State, Switch,
};

const EXEC_TIMEOUT: Duration = Duration::from_secs(120);

/// Running guests, which end with it. Threads can share a `&Lab`.
pub struct Lab {
    pub(crate) options: Builder,
    guests: Vec<Guest>,
    switches: Vec<Switch>,
    /// The key file that the first guest to be configured made, in base 64.
    pub(crate) key: Mutex<Option<String>>,
    pub(crate) folder: PathBuf,
    _scratch: Option<TempDir>,
}

impl Lab {
    pub(crate) fn boot(options: Builder) -> Result<Self> {
        fs::metadata(options.image.join("initrd"))
            .map_err(cannot("find the guests' image, which `make images` builds"))?;
        let mut scratch = None;
        let directory = match &options.directory {
            Some(directory) => directory,
            None => scratch
                .insert(
                    TempDir::with_prefix_in("test.", &options.image)
                        .map_err(cannot("make the lab's folder"))?,
                )
                .path(),
        };
        if options.shared_disk {
            SharedDisk::in_folder(directory).format()?;
        }
        let count = options.nodes + options.outsiders;
        let lab = Self {
            folder: directory.into(),
            guests: (1..=count)
                .map(|node| Guest::create(node, directory, &options))
                .collect::<Result<_>>()?,
            switches: (options.links.iter())
                .map(|&link| Switch::new(link, count, options.seed))
                .collect::<Result<_>>()?,
            key: Mutex::default(),
            options,
            _scratch: scratch,
        };
        lab.on_each(|node| lab.power_on(node))?;
        (lab.options.nodes + 1..=count).try_for_each(|guest| lab.power_on(guest))?;
        if !lab.options.bare {
            lab.form_cluster()?;
        }
        Ok(lab)
    }

    /// The guests' numbers, whatever their state. Those of [outsiders](Builder::outsiders) follow these.
    pub fn nodes(&self) -> RangeInclusive<usize> {
        1..=self.options.nodes
    }

    /// What its guests run on.
    pub fn backend(&self) -> Backend {
        Backend::of(&self.options.image)
    }

    /// The links that it has.
    pub fn links(&self) -> &'static [Link] {
        self.options.links
    }

    /// The switch of the first link.
    pub fn switch(&self) -> &Switch {
        &self.switches[0]
    }

    /// The switch of a link.
    pub fn switch_of(&self, link: Link) -> Result<&Switch> {
        let absent = || Error::Invalid("this lab has one link; boot it with --two-links".into());
        self.switches.get(link as usize).ok_or_else(absent)
    }

    /// The switch of each link.
    pub fn switches(&self) -> &[Switch] {
        &self.switches
    }

    /// Does something for every guest at once, and returns the results in their order.
    pub fn on_each<T: Send>(&self, act: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
        let act = &act;
        thread::scope(|scope| {
            let threads: Vec<_> = self.nodes().map(|node| scope.spawn(move || act(node))).collect();
            let results = threads.into_iter().map(|thread| thread.join());
            results
                .map(|result| result.unwrap_or_else(|cause| panic::resume_unwind(cause)))
                .collect()
        })
    }

    /// Starts a command as root in `/tmp`.
    pub fn spawn(&self, node: usize, argv: &[impl AsRef<OsStr>]) -> Result<Process> {
        self.spawn_on(node, argv, None)
    }

    /// Like [`spawn`](Self::spawn), but on a pseudo-terminal if given its size.
    pub fn spawn_on(
        &self,
        node: usize,
        argv: &[impl AsRef<OsStr>],
        terminal: Option<Terminal>,
    ) -> Result<Process> {
        let argv = argv.iter().map(|word| word.as_ref().into()).collect();
        Process::spawn(node, self.guest(node)?.new_job()?, argv, terminal)
    }

    /// Runs a command to its end, for two minutes at most. Any exit status is `Ok`.
    pub fn exec(&self, node: usize, argv: &[impl AsRef<OsStr>]) -> Result<Output> {
        self.exec_within(node, argv, EXEC_TIMEOUT)
    }

    /// Like [`exec`](Self::exec), with another time limit.
    pub fn exec_within(
        &self,
        node: usize,
        argv: &[impl AsRef<OsStr>],
        timeout: Duration,
    ) -> Result<Output> {
        self.spawn(node, argv)?.wait(timeout)
    }

    /// Runs a script under `sh -e`, and returns its output if it succeeds.
    pub fn sh(&self, node: usize, script: &str) -> Result<String> {
        self.exec(node, &["sh", "-ec", script])?.success()
    }

    /// Writes a file in a guest, making its folders.
    pub fn put(&self, node: usize, bytes: &[u8], destination: &str, mode: u32) -> Result<()> {
        // `install` unlinks first, so that a running program can be replaced.
        let mode = format!("{:o}", mode & 0o7777);
        let script = r#"[ ! -d "$2" ] || { echo "$2 is a folder; name a file in it" >&2; exit 1; }
            exec install -D -m "$1" -- /dev/stdin "$2""#;
        let mut process = self.spawn(node, &["sh", "-c", script, "put", &mode, destination])?;
        let written = process.stdin.take().map_or(Ok(()), |mut stdin| stdin.write_all(bytes));
        // The command's own complaint says more than the broken pipe that follows from it.
        let output = process.wait(EXEC_TIMEOUT)?;
        Output { command: format!("writing {destination} on guest {node}"), ..output }.success()?;
        written.map_err(cannot(format!("write {destination}")))
    }

    /// Copies a file into a guest, with its mode.
    pub fn put_file(&self, node: usize, source: impl AsRef<Path>, destination: &str) -> Result<()> {
        let source = source.as_ref();
        let unreadable = || cannot(format!("read {}", source.display()));
        let mode = fs::metadata(source).map_err(unreadable())?.permissions().mode();
        self.put(node, &fs::read(source).map_err(unreadable())?, destination, mode)
    }

    /// What a guest is doing.
    pub fn state(&self, node: usize) -> Result<State> {
        Ok(self.guest(node)?.state())
    }

    /// Cuts a guest's power. Only what it had written to its disk remains.
    pub fn kill(&self, node: usize) -> Result<()> {
        self.guest(node).map(Guest::kill)
    }

    /// Boots a stopped guest and does no more, even if the lab is not bare.
    pub fn power_on(&self, node: usize) -> Result<()> {
        self.guest(node)?.boot(&self.options, &self.switches, None)?;
        let seconds = (crate::WATCHDOG_TIMEOUT * crate::slowdown()).as_secs();
        let load = match self.options.watchdog {
            None => return Ok(()),
            Some(_) if self.backend() == Backend::Native => return Ok(()),
            Some(crate::Watchdog::Generic) => "exec modprobe i6300esb".into(),
            Some(crate::Watchdog::Ich9) => "exec modprobe -a lpc_ich iTCO_wdt".into(),
            Some(crate::Watchdog::Ipmi) => format!(
                "modprobe ipmi_si; modprobe ipmi_watchdog panic_wdt_timeout={seconds}
                until [ -e /dev/watchdog ]; do usleep 20000; done"
            ),
        };
        self.sh(node, &load).map(drop)
    }

    /// Boots a stopped guest and, unless the lab is bare, has it [`join`](Self::join).
    pub fn start(&self, node: usize) -> Result<()> {
        self.power_on(node)?;
        if self.options.bare {
            return Ok(());
        }
        self.join(node)
    }

    /// Shuts a guest down from inside, with `reboot`, and leaves it stopped.
    pub fn shut_down(&self, node: usize) -> Result<()> {
        let _reboot = self.spawn(node, &["reboot"])?;
        let is_stopped = || Ok(self.state(node)? == State::Stopped);
        Ok(until_within(EXEC_TIMEOUT, "the guest to shut down", is_stopped)?)
    }

    /// Shuts a guest down, and starts it again.
    pub fn reboot(&self, node: usize) -> Result<()> {
        self.shut_down(node)?;
        self.start(node)
    }

    /// Copies the disk of a guest that has shut down, for [`Builder::system_disk`].
    pub fn save_disk(&self, node: usize, destination: &Path) -> Result<()> {
        disk::copy(self.guest(node)?.disk(), destination)
    }

    /// Saves an emulated guest's memory and disk, and lets it run on. No command may be running in it.
    pub fn snapshot(&self, node: usize) -> Result<()> {
        self.guest(node)?.snapshot()
    }

    /// Takes a guest back to its snapshot, with a new generation id.
    pub fn revert(&self, node: usize) -> Result<()> {
        self.guest(node)?.revert(&self.options, &self.switches)
    }

    /// Halts a guest while its clock runs on, as an overloaded hypervisor does.
    pub fn pause(&self, node: usize) -> Result<()> {
        self.guest(node)?.change_to(State::Paused)
    }

    /// Halts a guest and its clock, so that it cannot tell afterwards.
    pub fn freeze(&self, node: usize) -> Result<()> {
        self.guest(node)?.change_to(State::Frozen)
    }

    /// Ends a pause or a freeze.
    pub fn resume(&self, node: usize) -> Result<()> {
        self.guest(node)?.change_to(State::Running)
    }

    /// A guest's console over all its boots: kernel messages from warnings up.
    pub fn console(&self, node: usize) -> Result<String> {
        self.guest(node)?.console()
    }

    /// Every complaint of every guest's kernel so far.
    pub fn kernel_warnings(&self) -> Result<Vec<KernelWarning>> {
        let mut warnings = Vec::new();
        for node in 1..=self.guests.len() {
            warnings.extend(console::warnings(node, &self.console(node)?));
        }
        Ok(warnings)
    }

    /// Ends the lab, and fails if any kernel complained.
    pub fn finish(self) -> Result<()> {
        self.guests.iter().for_each(Guest::kill);
        self.expect_no_kernel_warning()
    }

    /// Fails if any kernel has complained.
    pub fn expect_no_kernel_warning(&self) -> Result<()> {
        match self.kernel_warnings()? {
            warnings if warnings.is_empty() => Ok(()),
            warnings => Err(Error::KernelWarnings(warnings)),
        }
    }

    pub(crate) fn guest(&self, node: usize) -> Result<&Guest> {
        let guest = node.checked_sub(1).and_then(|index| self.guests.get(index));
        guest.ok_or(Error::NoSuchNode { node, nodes: self.guests.len() })
    }
}

impl Drop for Lab {
    /// A test that fails early never reaches `finish`, and an oops may be why it failed.
    fn drop(&mut self) {
        self.kernel_warnings().iter().flatten().for_each(|warning| eprint!("{warning}"));
    }
}
