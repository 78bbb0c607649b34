//! Requests to `hidrad`, in the protocol that `hidra_socket` describes.

#![forbid(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hidra_socket::rings::SharedRings;
use hidra_socket::{self as socket, Header, Hello, Stream};
use hidra_uapi::{self as uapi, Plain, Request};
use nix::errno::Errno;
use nix::Result;
use zerocopy::{FromZeros, IntoBytes};

use super::deadline::Deadline;
use super::rings::PortRings;
use super::{capped, whole_list, CurrentView, Flat, Message, NodeList, Page, Received};
use crate::BootTime;

/// How long a new connection waits for the daemon's `Hello`.
const PATIENCE: Duration = Duration::from_secs(10);
/// A read with a timeout shows that a signal came, even under `SA_RESTART`. This one never runs out.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A connection to the daemon. Once that has ended, every request fails with `ECONNRESET`.
#[derive(Debug)]
pub struct Daemon {
    /// Held for one request, and never while waiting for a port or an event.
    connection: Mutex<Connection>,
    readiness: OwnedFd,
}

#[derive(Debug)]
struct Connection {
    stream: Stream,
    /// A request was cut short. The socket stays open, since closing it would report our death.
    is_broken: bool,
    rings: Option<PortRings>,
}

impl Connection {
    fn ask(&mut self, number: u32, request: &mut impl Plain, memory: Memory) -> Answer {
        let answer = match self.is_broken {
            true => None,
            false => exchange(&mut self.stream, number, request.as_mut_bytes(), memory).ok(),
        };
        self.is_broken = answer.is_none();
        let outcome = Err(Errno::ECONNRESET);
        answer.unwrap_or(Answer { outcome, descriptor: None, was_interrupted: false })
    }

    fn rings(&self) -> Option<&PortRings> {
        self.rings.as_ref().filter(|_| !self.is_broken)
    }
}

/// What the addresses in a request stand for.
#[derive(Default)]
struct Memory<'a> {
    /// What follows the struct.
    input: &'a [&'a [u8]],
    file: Option<BorrowedFd<'a>>,
    messages: &'a [Message<'a>],
    output: &'a mut [u8],
}

/// How a request ended.
struct Answer {
    outcome: Result<()>,
    descriptor: Option<OwnedFd>,
    was_interrupted: bool,
}

impl Answer {
    /// The descriptor that was promised. The kernel drops one that this process has no room for.
    fn into_descriptor(self) -> Result<OwnedFd> {
        self.outcome.and(self.descriptor.ok_or(Errno::EMFILE))
    }

    /// The outcome of a try that a wait may follow. A signal during the try ends that wait.
    fn within(&self, deadline: Deadline) -> Result<()> {
        match self.outcome {
            Err(Errno::EAGAIN) if self.was_interrupted && !deadline.has_passed() => {
                Err(Errno::EINTR)
            }
            outcome => outcome,
        }
    }
}

impl Daemon {
    pub fn connect(path: &Path) -> Result<Self> {
        let before = BootTime::now();
        let connection = Arc::new(UnixStream::connect(path).map_err(errno_of)?);
        let mut stream = Stream::new(connection.clone());
        let mut hello = Hello::new_zeroed();
        connection.set_read_timeout(Some(PATIENCE)).map_err(errno_of)?;
        let answer = await_answer(&mut stream, hello.as_mut_bytes(), Memory::default());
        let answer = answer.map_err(errno_of)?;
        connection.set_read_timeout(Some(CENTURY)).map_err(errno_of)?;

        answer.outcome?;
        if hello.magic != socket::MAGIC {
            return Err(Errno::EPROTO);
        } else if hello.version != socket::VERSION {
            return Err(Errno::EPROTONOSUPPORT);
        } else if !(before..=BootTime::now()).contains(&BootTime::from_nanos(hello.now_ns)) {
            return Err(Errno::EXDEV);
        }
        let connection = Mutex::new(Connection { stream, is_broken: false, rings: None });
        Ok(Self { connection, readiness: answer.into_descriptor()? })
    }

    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ask(&self, number: u32, request: &mut impl Plain, memory: Memory) -> Answer {
        self.connection().ask(number, request, memory)
    }

    pub fn open_rings(&self) -> Result<()> {
        let ask = |mut part: u32| self.ask(socket::NR_RINGS, &mut part, Memory::default());
        let rings = SharedRings::map(ask(0).into_descriptor()?)?;
        let waker = ask(1).into_descriptor()?;
        self.connection().rings = Some(PortRings { rings, waker });
        Ok(())
    }

    pub fn call<R: Flat>(&self, mut request: R) -> Result<R> {
        self.ask(R::NR, &mut request, Memory::default()).outcome.map(|()| request)
    }

    pub fn up(
        &self,
        mut up: uapi::Up,
        node_list: &NodeList,
        keys: &[uapi::Key],
        state: &File,
    ) -> Result<()> {
        (up.node_count, up.key_count) = (capped(node_list.nodes.len()), capped(keys.len()));
        up.second_link = (!node_list.second_link.is_empty()).into();
        let input =
            &[node_list.nodes.as_bytes(), keys.as_bytes(), node_list.second_link.as_bytes()];
        let memory = Memory { input, file: Some(state.as_fd()), ..Memory::default() };
        self.ask(uapi::NR_UP, &mut up, memory).outcome
    }

    pub fn set_keys(&self, request: &mut uapi::SetKeys, keys: &[uapi::Key]) -> Result<()> {
        request.key_count = capped(keys.len());
        let input = &[keys.as_bytes()];
        self.ask(uapi::NR_SET_KEYS, request, Memory { input, ..Memory::default() }).outcome
    }

    pub fn reconfigure(&self, request: &mut uapi::Reconfigure, node_list: &NodeList) -> Result<()> {
        request.node_count = capped(node_list.nodes.len());
        request.second_link = (!node_list.second_link.is_empty()).into();
        let input = &[node_list.nodes.as_bytes(), node_list.second_link.as_bytes()];
        self.ask(uapi::NR_RECONFIGURE, request, Memory { input, ..Memory::default() }).outcome
    }

    pub fn read_event(&self, timeout_ns: u64) -> Result<uapi::Event> {
        let (mut event, deadline) = (uapi::Event::new_zeroed(), Deadline::after(timeout_ns));
        let read = || self.ask(socket::NR_READ, &mut event, Memory::default()).within(deadline);
        deadline.when_readable(self.as_fd(), read).map(|()| event)
    }

    pub fn map(&self, mut number: u32) -> Result<Page> {
        Page::map(self.ask(socket::NR_MAP, &mut number, Memory::default()).into_descriptor()?, 0)
    }

    pub fn send(&self, messages: &[Message], timeout_ns: u64, view: CurrentView) -> Result<usize> {
        let messages = &messages[..messages.len().min(uapi::MAX_BATCH as usize)];
        let mut connection = self.connection();
        match connection.rings().map_or(Ok(0), |rings| rings.send(messages, view)) {
            Ok(0) => drop(connection),
            outcome => {
                connection.is_broken |= outcome == Err(Errno::ECONNRESET);
                return outcome;
            }
        }
        let (mut table, mut inline, mut offset) = (Vec::new(), Vec::new(), 0);
        for (message, index) in messages.iter().zip(0..) {
            let mut data = socket::DEFERRED | index;
            if message.bytes().len() <= socket::INLINE_BYTES - offset {
                inline.push(message.bytes());
                (data, offset) = (offset as u64, offset + message.bytes().len());
            }
            table.push(uapi::Outgoing { data, ..message.0 });
        }
        let input = &[&[table.as_bytes()], &inline[..]].concat();
        let count = capped(messages.len());
        let mut request = uapi::PortSend { messages: 0, timeout_ns, count, sent: 0 };
        let memory = || Memory { input, messages, ..Memory::default() };
        with_retries(timeout_ns, || self.ask(uapi::NR_PORT_SEND, &mut request, memory()))?;
        Ok(request.sent as usize)
    }

    pub fn watch(&self, mut request: uapi::PortWatch) -> Result<()> {
        let timeout_ns = request.timeout_ns;
        with_retries(timeout_ns, || self.ask(uapi::NR_PORT_WATCH, &mut request, Memory::default()))
    }

    pub fn receive(
        &self,
        buffer: &mut [u8],
        timeout_ns: u64,
        view: CurrentView,
    ) -> Result<Received> {
        let deadline = Deadline::after(timeout_ns);
        deadline.when_readable(self.as_fd(), || {
            let mut connection = self.connection();
            let received = Self::try_receive(&mut connection, buffer, deadline, view);
            connection.rings().inspect(|rings| rings.update_readiness(self.as_fd()));
            received
        })
    }

    fn try_receive(
        connection: &mut Connection,
        buffer: &mut [u8],
        deadline: Deadline,
        view: CurrentView,
    ) -> Result<Received> {
        let mut is_checked = false;
        loop {
            if let Some(received) =
                connection.rings().and_then(|it| it.receive(buffer, view, is_checked))
            {
                return Ok(received);
            }
            let capacity = capped(buffer.len());
            let mut request = uapi::PortReceive { capacity, ..FromZeros::new_zeroed() };
            let memory = Memory { output: buffer, ..Memory::default() };
            let answer = connection.ask(uapi::NR_PORT_RECEIVE, &mut request, memory);
            // The daemon gives out nothing while the ring has earlier messages.
            let is_in_ring = connection.rings().is_some_and(|it| it.rings.has_messages());
            if answer.outcome != Err(Errno::EAGAIN) || !is_in_ring {
                return Received::from_abi(&request, answer.within(deadline));
            }
            is_checked = true;
        }
    }

    pub fn ports(&self) -> Result<Vec<uapi::PortEntry>> {
        let request = |capacity| uapi::PortList { entries: 0, capacity, count: 0 };
        self.list(request, |answer| answer.count)
    }

    pub fn group_members(&self, name: [u8; uapi::NAME_BYTES]) -> Result<Vec<uapi::GroupEntry>> {
        let request = |capacity| uapi::GroupList { entries: 0, capacity, count: 0, name };
        self.list(request, |answer| answer.count)
    }

    pub fn links(&self) -> Result<Vec<uapi::LinkEntry>> {
        let request = |capacity| uapi::LinkList { entries: 0, capacity, count: 0 };
        self.list(request, |answer| answer.count)
    }

    fn list<R: Request, T: Plain + Clone>(
        &self,
        request: impl Fn(u32) -> R,
        count: fn(R) -> u32,
    ) -> Result<Vec<T>> {
        whole_list(|room: &mut [T]| {
            let mut request = request(capped(room.len()));
            let memory = Memory { output: room.as_mut_bytes(), ..Memory::default() };
            self.ask(R::NR, &mut request, memory).outcome.map(|()| count(request))
        })
    }
}

impl AsFd for Daemon {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.readiness.as_fd()
    }
}

/// Tries a request until it need not wait. The readiness descriptor would not do for the
/// waiting: another thread's send could make it unwritable again before this one had looked.
fn with_retries(timeout_ns: u64, mut attempt: impl FnMut() -> Answer) -> Result<()> {
    let deadline = Deadline::after(timeout_ns);
    loop {
        let answer = attempt();
        match answer.within(deadline) {
            Err(Errno::EAGAIN) if !deadline.has_passed() => {
                deadline.await_input(answer.descriptor.ok_or(Errno::EMFILE)?.as_fd())?;
            }
            outcome => return outcome,
        }
    }
}

fn exchange(
    stream: &mut Stream,
    number: u32,
    request: &mut [u8],
    memory: Memory,
) -> io::Result<Answer> {
    stream.queue(number, capped(request.len()), &[&[&*request], memory.input].concat())?;
    stream.flush(memory.file)?;
    await_answer(stream, request, memory)
}

fn await_answer(stream: &mut Stream, request: &mut [u8], memory: Memory) -> io::Result<Answer> {
    let mut output = memory.output;
    loop {
        let Header { kind, value, length } = stream.header()?;
        match kind {
            socket::STORE => {
                let (room, rest) =
                    output.split_at_mut_checked(length as usize).ok_or(Errno::EPROTO)?;
                stream.input().read_exact(room)?;
                output = rest;
            }
            socket::FETCH => {
                let message = memory.messages.get(value as usize).ok_or(Errno::EPROTO)?;
                stream.queue_bytes(message.bytes())?;
                stream.flush(None)?;
            }
            socket::DONE => {
                let room = request.get_mut(..length as usize).ok_or(Errno::EPROTO)?;
                stream.input().read_exact(room)?;
                return Ok(Answer {
                    outcome: if value == 0 { Ok(()) } else { Err(Errno::from_raw(value as i32)) },
                    descriptor: stream.take_descriptor(),
                    was_interrupted: stream.take_interruption(),
                });
            }
            _ => return Err(Errno::EPROTO.into()),
        }
    }
}

fn errno_of(error: io::Error) -> Errno {
    match error.kind() {
        ErrorKind::WouldBlock => Errno::ETIMEDOUT,
        ErrorKind::UnexpectedEof => Errno::ECONNRESET,
        // The standard library refuses a long path by itself.
        _ => error.raw_os_error().map_or(Errno::ENAMETOOLONG, Errno::from_raw),
    }
}
