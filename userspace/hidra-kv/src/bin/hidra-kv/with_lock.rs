//! `hidra-kv with-lock`: runs a command while it holds a lock.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{bail, Result};
use hidra_cli::{child_command, ProcessGroup, Signals};
use hidra_kv::store::LockError;
use hidra_kv::StoreRef;
use hidra_orb::hidra::BootTime;
use hidra_orb::{CallError, ErrorKind};
use nix::sys::signal::Signal;
use parking_lot::Mutex;

use crate::output::Format;
use crate::request::{await_lock, held_by, millis};
use crate::Target;

/// How often it looks at the signals while it waits, and at the renewals while the command runs.
const RECHECK: Duration = Duration::from_millis(100);
/// A shell reports death by a signal as this plus the signal's number.
const SIGNALLED: i32 = 128;

#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// Who takes it, for others to read [default: this machine and process]
    #[arg(long)]
    owner: Option<String>,
    /// How long the lock outlasts this process. It is renewed four times as often
    #[arg(long = "ttl", value_name = "TIME", default_value = "10s", value_parser = millis)]
    ttl_ms: u32,
    /// Exit with 3 if the lock is held
    #[arg(long)]
    no_wait: bool,
    /// It finds the lock's token in HIDRA_KV_TOKEN
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// When the last grant or renewal that succeeded was asked for, or `None` once the lock is lost.
type Renewed = Mutex<Option<BootTime>>;

impl Args {
    pub fn run(self, target: &Target, format: Format) -> Result<ExitCode> {
        // The ORB's threads must inherit the mask.
        let signals = Signals::catch(&[Signal::SIGHUP])?;
        let (store, host) = (target.connect()?, nix::unistd::gethostname()?);
        let owner = self.owner.clone().unwrap_or(format!(
            "{}:{}",
            host.to_string_lossy(),
            std::process::id()
        ));
        let (asked, token) = loop {
            let asked = BootTime::now();
            match store.lock(&self.name, &owner, self.ttl_ms) {
                Ok(token) => break (asked, token),
                Err(CallError::Raised(LockError::Held(it))) if self.no_wait => {
                    return format.report(held_by(it))
                }
                Err(CallError::Raised(_)) => {}
                Err(CallError::System(error)) => return Err(error.into()),
            }
            while !await_lock(&store, &self.name, RECHECK)? {
                let caught = signals.sleep(None, Some(Duration::ZERO))?;
                if caught.stop || !caught.others.is_empty() {
                    bail!("it was stopped while it waited for the lock");
                }
            }
        };
        let (renewed, (stop, stopped)) = (Arc::new(Mutex::new(Some(asked))), mpsc::channel());
        let holder = Holder {
            target: target.clone(),
            store,
            name: self.name.clone(),
            token,
            ttl_ms: self.ttl_ms,
        };
        let shared = renewed.clone();
        let holder = thread::Builder::new().spawn(move || holder.hold(&shared, &stopped))?;
        let status = self.supervise(token, &renewed, &signals);
        drop(stop);
        // Without a quorum, giving it up would only wait for the timeout.
        if self.time_held(&renewed) < self.ttl() * 3 / 4 {
            if let Ok(Err(error)) = holder.join() {
                let _ =
                    writeln!(io::stderr(), "hidra-kv: the lock stays until it expires: {error}");
            }
        }
        let status = status?;
        Ok(ExitCode::from(
            status.code().or(status.signal().map(|it| SIGNALLED + it)).unwrap_or(1) as u8
        ))
    }

    /// The command is asked to stop at three quarters of the time to live, and killed at nine tenths.
    fn supervise(&self, token: u64, renewed: &Renewed, signals: &Signals) -> Result<ExitStatus> {
        let (ask_at, kill_at) = (self.ttl() * 3 / 4, self.ttl() * 9 / 10);
        if self.time_held(renewed) >= ask_at {
            bail!("the store took most of the time to live to grant the lock, so the command did not run");
        }
        let mut command = child_command(&self.command);
        command.env("HIDRA_KV_TOKEN", token.to_string());
        let (mut group, mut is_lost) = (ProcessGroup::start(command)?, false);
        loop {
            let (status, held) = (group.try_wait()?, self.time_held(renewed));
            if status.is_some() || held >= kill_at {
                group.signal(Signal::SIGKILL);
                let Some(status) = status.filter(|_| !is_lost) else {
                    bail!("the lock could not be renewed, so the command was ended");
                };
                return Ok(status);
            } else if held >= ask_at && !std::mem::replace(&mut is_lost, true) {
                group.signal(Signal::SIGTERM);
            }
            let due = if held < ask_at { ask_at } else { kill_at };
            let caught = signals.sleep(None, Some(RECHECK.min(due - held)))?;
            caught
                .others
                .into_iter()
                .chain(caught.stop.then_some(Signal::SIGTERM))
                .for_each(|it| group.signal(it));
        }
    }

    fn ttl(&self) -> Duration {
        Duration::from_millis(self.ttl_ms.into())
    }

    fn time_held(&self, renewed: &Renewed) -> Duration {
        renewed.lock().map_or(Duration::MAX, |asked| BootTime::now().since(asked))
    }
}

struct Holder {
    target: Target,
    store: StoreRef,
    name: String,
    token: u64,
    ttl_ms: u32,
}

impl Holder {
    /// Renews the lock until it is told to stop, and then gives it up.
    fn hold(mut self, renewed: &Renewed, stopped: &mpsc::Receiver<()>) -> hidra_orb::Result<()> {
        let period = Duration::from_millis(self.ttl_ms.into()) / 4;
        let mut pause = period;
        while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let asked = BootTime::now();
            pause = period.min(RECHECK);
            match self.store.renew(&self.name, self.token, self.ttl_ms) {
                Ok(()) => (*renewed.lock(), pause) = (Some(asked), (asked + period).remaining()),
                Err(CallError::Raised(_)) => *renewed.lock() = None,
                Err(CallError::System(error))
                    if matches!(error.kind(), ErrorKind::Closed | ErrorKind::Lost) =>
                {
                    self.store = self.target.connect().unwrap_or(self.store);
                }
                Err(CallError::System(_)) => {}
            }
        }
        match self.store.unlock(&self.name, self.token) {
            Err(CallError::System(error)) => Err(error),
            Ok(()) | Err(CallError::Raised(_)) => Ok(()),
        }
    }
}
