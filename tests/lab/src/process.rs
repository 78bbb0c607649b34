//! A command running in a guest.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::Write;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, mem};

use crate::agent::{Job, Requests};
use crate::error::cannot;
use crate::protocol::{Event, Request, Terminal, CHUNK_BYTES};
use crate::{slowdown, Error, Result, Signal};

const SPAWN_TIMEOUT: Duration = Duration::from_secs(60);

/// What a finished command left.
#[derive(Clone, Debug)]
pub struct Output {
    /// The command and its guest, for messages.
    pub command: String,
    /// The exit status, or 128 plus the fatal signal.
    pub status: i32,
    /// Standard output, less the lines already taken.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

impl Output {
    /// The standard output, or an error if the status is not zero.
    pub fn success(self) -> Result<String> {
        match self.status {
            0 => Ok(self.stdout),
            _ => Err(Error::Exited(self)),
        }
    }
}

/// A line of standard output.
#[derive(Clone, Debug)]
pub struct Line {
    /// The line without its newline.
    pub text: String,
    /// When its end reached the host, however much later it was asked for.
    pub arrived: Instant,
}

/// Something that a command did, as raw bytes.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub enum Activity {
    /// It wrote to standard output.
    Stdout(Vec<u8>),
    /// It wrote to standard error.
    Stderr(Vec<u8>),
    /// It ended with this status.
    Exited(i32),
}

/// A command's input. Writes block as they do on a pipe, and dropping it ends the input.
pub struct Stdin {
    requests: Requests,
    taken: Receiver<()>,
}

impl io::Write for Stdin {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        if !chunk.is_empty() {
            self.requests.send(Request::Stdin(chunk.to_vec()));
            self.taken.recv().map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Stdin {
    fn drop(&mut self) {
        self.requests.send(Request::CloseStdin);
    }
}

/// A running command. Dropping it before it ends kills its process group.
#[must_use = "dropping a process kills it"]
pub struct Process {
    /// Its input, until taken.
    pub stdin: Option<Stdin>,
    command: String,
    pid: u32,
    requests: Requests,
    events: Receiver<(Instant, Event)>,
    lines: VecDeque<Line>,
    unfinished_line: Vec<u8>,
    stderr: Vec<u8>,
    status: Option<i32>,
}

impl Process {
    pub(crate) fn spawn(
        node: usize,
        job: Job,
        argv: Vec<OsString>,
        terminal: Option<Terminal>,
    ) -> Result<Self> {
        let Job { requests, events, stdin_taken } = job;
        let mut process = Self {
            stdin: Some(Stdin { requests: requests.clone(), taken: stdin_taken }),
            command: format!("`{}` on guest {node}", argv.join(" ".as_ref()).to_string_lossy()),
            pid: 0,
            requests,
            events,
            lines: VecDeque::new(),
            unfinished_line: Vec::new(),
            stderr: Vec::new(),
            status: None,
        };
        process.requests.send(Request::Spawn(argv, terminal));
        match process.next_event(Instant::now() + SPAWN_TIMEOUT * slowdown())? {
            Some((_, Event::Spawned(Ok(pid)))) => process.pid = pid,
            Some((_, Event::Spawned(Err(cause)))) => {
                return Err(Error::Spawn { command: process.command.clone(), cause })
            }
            _ => return Err(process.timed_out("the start", SPAWN_TIMEOUT)),
        }
        Ok(process)
    }

    /// Its process id in the guest.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Sends it a signal, without waiting for the delivery.
    pub fn signal(&self, signal: Signal) {
        self.requests.send(Request::Signal(signal as i32));
    }

    /// Writes a line to its input.
    pub fn write_line(&mut self, line: &str) -> Result<()> {
        let stdin = self.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe.into());
        let written = stdin.and_then(|it| it.write_all(format!("{line}\n").as_bytes()));
        written.map_err(cannot(format!("write to {}", self.command)))
    }

    /// The next line of its output. Fails if it ends or `timeout` passes first.
    pub fn next_line(&mut self, timeout: Duration) -> Result<Line> {
        let deadline = Instant::now() + timeout * slowdown();
        loop {
            if let Some(line) = self.lines.pop_front() {
                return Ok(line);
            }
            if let Some(status) = self.status {
                return Err(Error::Exited(self.output(status)));
            }
            if !self.collect(deadline)? {
                return Err(self.timed_out("a line", timeout));
            }
        }
    }

    /// Ends its input, unless that was taken, and waits for it to exit.
    pub fn wait(mut self, timeout: Duration) -> Result<Output> {
        self.stdin = None;
        let deadline = Instant::now() + timeout * slowdown();
        loop {
            if let Some(status) = self.status {
                return Ok(self.output(status));
            }
            // A command that never stops writing must meet the deadline too.
            if !self.collect(deadline)? || (self.status.is_none() && Instant::now() > deadline) {
                return Err(self.timed_out("the end", timeout));
            }
        }
    }

    /// What it does next, or `None` after `timeout`. The other methods never see what this returns.
    pub fn next_activity(&mut self, timeout: Duration) -> Result<Option<Activity>> {
        Ok(self.stamped_activity(Instant::now() + timeout)?.map(|(_, activity)| activity))
    }

    fn next_event(&self, deadline: Instant) -> Result<Option<(Instant, Event)>> {
        match self.events.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(event) => Ok(Some(event)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => {
                Err(Error::Lost { command: self.command.clone() })
            }
        }
    }

    fn stamped_activity(&self, deadline: Instant) -> Result<Option<(Instant, Activity)>> {
        while let Some((arrived, event)) = self.next_event(deadline)? {
            match event {
                Event::Stdout(bytes) => return Ok(Some((arrived, Activity::Stdout(bytes)))),
                Event::Stderr(bytes) => return Ok(Some((arrived, Activity::Stderr(bytes)))),
                Event::Exited(status) => return Ok(Some((arrived, Activity::Exited(status)))),
                Event::Throttled => self.requests.send(Request::Proceed),
                Event::Spawned(_) | Event::StdinTaken => {}
            }
        }
        Ok(None)
    }

    /// Stores the next activity, and says whether there was one in time.
    fn collect(&mut self, deadline: Instant) -> Result<bool> {
        match self.stamped_activity(deadline)? {
            Some((arrived, Activity::Stdout(bytes))) => {
                for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
                    self.unfinished_line.extend(piece);
                    if self.unfinished_line.ends_with(b"\n") {
                        let line = mem::take(&mut self.unfinished_line);
                        let text = String::from_utf8_lossy(&line[..line.len() - 1]).into();
                        self.lines.push_back(Line { text, arrived });
                    }
                }
            }
            Some((_, Activity::Stderr(bytes))) => self.stderr.extend(bytes),
            Some((_, Activity::Exited(status))) => self.status = Some(status),
            None => return Ok(false),
        }
        Ok(true)
    }

    fn output(&self, status: i32) -> Output {
        let lines: String = self.lines.iter().flat_map(|line| [&line.text, "\n"]).collect();
        Output {
            command: self.command.clone(),
            status,
            stdout: lines + &String::from_utf8_lossy(&self.unfinished_line),
            stderr: String::from_utf8_lossy(&self.stderr).into(),
        }
    }

    fn timed_out(&self, what: &str, timeout: Duration) -> Error {
        let stderr = String::from_utf8_lossy(&self.stderr);
        let what = format!("{what} of {}\n{stderr}", self.command).trim_end().into();
        Error::Timeout { what, timeout: timeout * slowdown() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.requests.send(Request::Abandon);
    }
}
