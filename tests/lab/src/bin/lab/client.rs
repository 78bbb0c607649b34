//! The short-lived side: starting a supervisor, giving it orders, and ending it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{anyhow, bail, Context, Result};
use hidra_lab::{protocol, until_within, Activity, Signal};
use nix::{errno::Errno, libc};

use crate::directory::Directory;
use crate::order::{Order, Reply};
use crate::supervisor::Plan;

/// Long enough for a lab that is still booting to get to the order.
const DOWN_TIMEOUT: Duration = Duration::from_secs(600);

pub fn up(directory: &Directory, plan: &Plan) -> Result<()> {
    let log = directory.path.join("supervisor.log");
    // The supervisor must keep none of the caller's pipes open, under whatever number.
    // SAFETY: this only sets close-on-exec flags, and takes no pointer.
    Errno::result(unsafe { libc::close_range(3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC as i32) })?;
    let mut supervisor = Command::new(env::current_exe()?)
        .arg("--directory")
        .arg(&directory.path)
        .arg("supervise")
        .args(plan.arguments())
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(File::options().create(true).append(true).open(&log)?)
        .spawn()?;
    let report = supervisor.stdout.take().context("the supervisor has no output")?;
    let outcome = protocol::receive::<Result<(), String>>(report);
    if let Err(cause) = outcome.unwrap_or_else(|_| Err("the supervisor died".into())) {
        supervisor.wait()?;
        bail!("{}\nThe logs are in {}.", cause.trim_end(), directory.path.display());
    }
    Ok(())
}

pub fn down(directory: &Directory) -> Result<()> {
    // Whatever becomes of the order, a free lock is the proof that nothing runs.
    until_within(DOWN_TIMEOUT, "the lab to end", || {
        if let Some(_lock) = directory.try_lock()? {
            directory.remove_socket();
            directory.remove_disks()?;
            return Ok(true);
        }
        let _ = give(directory, &Order::Down, false);
        Ok(false)
    })
}

/// Has the supervisor carry out an order, and relays its output and exit status.
pub fn give(directory: &Directory, order: &Order, with_stdin: bool) -> Result<ExitCode> {
    let stream = directory.connect().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
            anyhow!("no lab is up; start one with `scripts/lab up 3`")
        }
        _ => anyhow!("cannot reach the lab in {}: {error}", directory.path.display()),
    })?;
    protocol::send(&stream, order)?;
    let mut input = stream.try_clone()?;
    // Never joined, so that input which never ends cannot delay the exit.
    thread::spawn(move || {
        let limit = if with_stdin { u64::MAX } else { 0 };
        let _ = io::copy(&mut io::stdin().take(limit), &mut input);
        input.shutdown(Shutdown::Write)
    });
    loop {
        let relayed = match protocol::receive(&stream).map_err(|_| anyhow!("the lab went down"))? {
            Reply::Activity(Activity::Stdout(bytes)) => {
                io::stdout().write_all(&bytes).and(io::stdout().flush())
            }
            Reply::Activity(Activity::Stderr(bytes)) => io::stderr().write_all(&bytes),
            Reply::Activity(Activity::Exited(status)) => return Ok(ExitCode::from(status as u8)),
            Reply::Probe => Ok(()),
            Reply::Failed(cause) => bail!(cause),
        };
        match relayed {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Ok(ExitCode::from(128 + Signal::SIGPIPE as u8))
            }
            relayed => relayed?,
        }
    }
}
