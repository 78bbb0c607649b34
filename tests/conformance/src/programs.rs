//! The product's programs, and running them so that none is left behind.

use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdout, Command, ExitStatus};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use hidra_lab::Built;
use nix::sys::prctl;
use nix::sys::signal::{kill, Signal};
use nix::unistd::Pid;

/// The programs that tests run. Their first use builds them.
static BUILT: LazyLock<Built> = LazyLock::new(|| {
    let programs = "--bin=bank --bin=buffer --bin=hidra-kv --bin=hidractl --bin=hidrad";
    Built::by(&format!("build {programs}")).expect("the programs build")
});

/// A program of the workspace, as this checkout builds it.
pub fn built(name: &str) -> Command {
    Command::new(BUILT.executable(name).expect("it is one of those built"))
}

/// A process that is killed when this is dropped, or when the thread that started it ends.
pub struct Running(Child);

impl Running {
    /// Starts it.
    pub fn start(command: &mut Command) -> Result<Self> {
        // SAFETY: The closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        Ok(Self(command.spawn()?))
    }

    /// Its stdout and stderr, which must be pipes.
    pub fn take_output(&mut self) -> Result<(ChildStdout, ChildStderr)> {
        self.0.stdout.take().zip(self.0.stderr.take()).context("they are not piped")
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.0.try_wait()?)
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.0.id() as i32), signal)?)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
