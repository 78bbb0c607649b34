//! One command and its streams, none of which may block the agent.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};

use hidra_lab::protocol::{Event, Request, Terminal};
use nix::errno::Errno;
use nix::fcntl::{fcntl, FcntlArg, FdFlag, OFlag};
use nix::libc;
use nix::poll::{PollFd, PollFlags};
use nix::pty::{openpty, Winsize};
use nix::sys::signal::{kill, killpg, Signal};
use nix::unistd::{pipe2, setsid, Pid};

/// How much output the host holds for a reader that has fallen behind.
const WINDOW_BYTES: usize = 8 << 20;

/// Enough reads to empty a pipe or terminal, and a limit in case a child keeps filling it.
const FINAL_READS: usize = 32;

const END_OF_FILE_KEY: u8 = 4;

/// A descriptor that needs attention.
#[derive(Clone, Copy)]
pub enum Source {
    Stdin,
    /// 0 is standard output, and 1 standard error.
    Output(usize),
    Exit,
}

pub struct Job {
    /// The command and its pidfd, until it exits.
    running: Option<(Child, OwnedFd)>,
    on_terminal: bool,
    stdin: Option<File>,
    unwritten: Vec<u8>,
    outputs: [Option<File>; 2],
    window_used: usize,
}

impl Job {
    /// Starts a command in a session of its own, and returns its process id too.
    pub fn spawn(argv: &[OsString], terminal: Option<Terminal>) -> io::Result<(u32, Self)> {
        let (program, arguments) =
            argv.split_first().ok_or_else(|| io::Error::other("the command is empty"))?;
        let mut command = Command::new(program);
        command.args(arguments);
        let (stdin, outputs) = match terminal {
            Some(size) => attach_terminal(&mut command, size)?,
            None => attach_pipes(&mut command)?,
        };
        let on_terminal = terminal.is_some();
        // SAFETY: the closure makes only async-signal-safe system calls.
        unsafe {
            command.pre_exec(move || {
                setsid()?;
                if on_terminal {
                    Errno::result(libc::ioctl(0, libc::TIOCSCTTY, 0))?;
                }
                Ok(())
            })
        };
        let child = command.spawn()?;
        let pid = child.id();
        // SAFETY: pidfd_open takes no pointer, and returns a descriptor that nothing else owns.
        let pidfd = unsafe {
            OwnedFd::from_raw_fd(Errno::result(libc::syscall(libc::SYS_pidfd_open, pid, 0))? as i32)
        };
        let job = Self {
            running: Some((child, pidfd)),
            on_terminal,
            stdin: Some(stdin),
            unwritten: Vec::new(),
            outputs,
            window_used: 0,
        };
        Ok((pid, job))
    }

    /// A job outlasts its command while a background child has its output, to spare that a SIGPIPE.
    pub fn is_over(&self) -> bool {
        self.running.is_none() && self.outputs.iter().all(Option::is_none)
    }

    pub fn sources(&self) -> Vec<(Source, PollFd<'_>)> {
        let mut sources = Vec::new();
        if let Some(stdin) = self.stdin.as_ref().filter(|_| !self.unwritten.is_empty()) {
            sources.push((Source::Stdin, PollFd::new(stdin.as_fd(), PollFlags::POLLOUT)));
        }
        for (index, output) in self.outputs.iter().enumerate() {
            if let Some(output) = output.as_ref().filter(|_| self.window_used < WINDOW_BYTES) {
                sources
                    .push((Source::Output(index), PollFd::new(output.as_fd(), PollFlags::POLLIN)));
            }
        }
        if let Some((_, pidfd)) = &self.running {
            sources.push((Source::Exit, PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)));
        }
        sources
    }

    pub fn obey(&mut self, request: Request) {
        let Some((child, _)) = &self.running else { return };
        let pid = Pid::from_raw(child.id() as i32);
        match request {
            Request::Stdin(bytes) => self.unwritten.extend(bytes),
            Request::CloseStdin if self.on_terminal => self.unwritten.push(END_OF_FILE_KEY),
            Request::CloseStdin => self.stdin = None,
            Request::Signal(number) => {
                _ = Signal::try_from(number).and_then(|signal| kill(pid, signal))
            }
            Request::Abandon => _ = killpg(pid, Signal::SIGKILL),
            Request::Proceed => self.window_used = 0,
            Request::Spawn(..) => {}
        }
    }

    /// Attends to a ready descriptor, and returns what the host should hear.
    pub fn serve(&mut self, source: Source, scratch: &mut [u8]) -> io::Result<Vec<Event>> {
        Ok(match source {
            Source::Stdin => Vec::from_iter(self.write_stdin()),
            Source::Output(index) => {
                let output = self.read_output(index, scratch);
                let is_full = output.is_some() && self.window_used >= WINDOW_BYTES;
                output.into_iter().chain(is_full.then_some(Event::Throttled)).collect()
            }
            Source::Exit => self.finish(scratch)?,
        })
    }

    fn write_stdin(&mut self) -> Option<Event> {
        match self.stdin.as_ref()?.write(&self.unwritten) {
            Ok(written) => _ = self.unwritten.drain(..written),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => self.unwritten.clear(), // The command wants no more.
        }
        self.unwritten.is_empty().then_some(Event::StdinTaken)
    }

    fn read_output(&mut self, index: usize, scratch: &mut [u8]) -> Option<Event> {
        match self.outputs[index].as_ref()?.read(scratch) {
            Ok(length @ 1..) => {
                self.running.as_ref()?;
                self.window_used += length;
                return Some([Event::Stdout, Event::Stderr][index](scratch[..length].to_vec()));
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // A pipe ends with an empty read, and a terminal with EIO.
            _ => self.outputs[index] = None,
        }
        None
    }

    fn finish(&mut self, scratch: &mut [u8]) -> io::Result<Vec<Event>> {
        let mut events = Vec::new();
        for index in 0..self.outputs.len() {
            events.extend((0..FINAL_READS).map_while(|_| self.read_output(index, scratch)));
        }
        if let Some((mut child, _)) = self.running.take() {
            let status = child.wait()?;
            let signal = status.signal().unwrap_or_default();
            events.push(Event::Exited(status.code().unwrap_or(128 + signal)));
        }
        self.stdin = None;
        self.window_used = 0;
        Ok(events)
    }
}

/// The agent's ends of a command's input and outputs.
type Ends = (File, [Option<File>; 2]);

fn attach_pipes(command: &mut Command) -> io::Result<Ends> {
    let (stdin, to_stdin) = pipe2(OFlag::O_CLOEXEC)?;
    let (from_stdout, stdout) = pipe2(OFlag::O_CLOEXEC)?;
    let (from_stderr, stderr) = pipe2(OFlag::O_CLOEXEC)?;
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    Ok((nonblocking(to_stdin)?, [Some(nonblocking(from_stdout)?), Some(nonblocking(from_stderr)?)]))
}

fn attach_terminal(command: &mut Command, size: Terminal) -> io::Result<Ends> {
    let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
    let pty = openpty(&size, None)?;
    for end in [&pty.master, &pty.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    command.stdin(pty.slave.try_clone()?).stdout(pty.slave.try_clone()?).stderr(pty.slave);
    let master = nonblocking(pty.master)?;
    Ok((master.try_clone()?, [Some(master), None]))
}

fn nonblocking(descriptor: OwnedFd) -> io::Result<File> {
    fcntl(&descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(descriptor.into())
}
