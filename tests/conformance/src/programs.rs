//! The product's programs, and running them so that none is left behind.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStderr, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use nix::sys::prctl;
use nix::sys::signal::{kill, Signal};
use nix::unistd::Pid;
use serde_json::Value;

/// The programs that tests run.
const PROGRAMS: [&str; 5] = ["bank", "buffer", "hidra-kv", "hidractl", "hidrad"];

/// Cargo builds no other package's programs for a test, so the first use does.
static BUILT: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--message-format=json", "--workspace"]);
    cargo.args(PROGRAMS.into_iter().flat_map(|name| ["--bin", name]));
    cargo.args((!cfg!(debug_assertions)).then_some("--release")).stderr(Stdio::inherit());
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().expect("cargo runs");
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "the programs do not build: {text}");
    let messages = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    messages.filter_map(|message| message["executable"].as_str().map(Into::into)).collect()
});

/// A program of the workspace, as this checkout builds it.
pub fn built(name: &str) -> Command {
    Command::new(BUILT.iter().find(|path| path.ends_with(name)).expect("it is one of PROGRAMS"))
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
