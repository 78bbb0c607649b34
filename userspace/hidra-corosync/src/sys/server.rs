//! libqb's IPC server, as something to poll.
//!
//! libqb calls back without a context, so the state is the thread's. The callbacks only take notes, and no
//! call into libqb is made while the state is borrowed. A connection is valid from `created` to `closed`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void, CStr};
use std::os::fd::{BorrowedFd, RawFd};
use std::time::Duration;

use hidra_cli::corosync_conf::Access;
use nix::errno::Errno;
use nix::libc::{self, gid_t, uid_t};
use nix::poll::{ppoll, PollFd, PollFlags};
use nix::sys::socket::{getsockopt, sockopt};

use super::libqb::{self as qb, Connection, Dispatch};

/// The size of each of a client's three buffers, which is the one that Corosync's libraries ask for.
const BUFFER_BYTES: usize = 1 << 20;
const MAX_CLIENTS: usize = 512;
/// Anybody can connect and then say nothing. Users who will be refused anyway share so many descriptors.
const MAX_STRANGERS: usize = 32;

/// A connection's turn ends once its requests have so many bytes.
const TURN_BYTES: usize = 256 << 10;
/// libqb writes a byte to a client's socket for each event, and later for all those that found no room. It
/// spins if only some of them fit, which cannot happen to so few.
const MAX_UNANNOUNCED: usize = 4096;

nix::ioctl_read_bad!(unread_bytes, libc::FIONREAD, c_int);

/// Names a connection, and is not used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientId {
    /// The place of its service's name.
    pub service: usize,
    pub serial: u64,
}

pub enum Activity {
    Opened(ClientId),
    Request(ClientId, Vec<u8>),
    Closed(ClientId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Response,
    Event,
}

#[derive(PartialEq, Eq)]
pub enum Sent {
    Yes,
    NoRoom,
    Gone,
}

#[derive(Clone, Copy)]
struct Watch {
    serial: u64,
    events: PollFlags,
    data: *mut c_void,
    dispatch: Dispatch,
    is_stranger: bool,
    /// At most so many events have found no room on the socket.
    unannounced: usize,
}

#[derive(Default)]
struct State {
    access: Access,
    serial: u64,
    watches: BTreeMap<RawFd, Watch>,
    ids: BTreeMap<Connection, ClientId>,
    connections: BTreeMap<ClientId, Connection>,
    activities: Vec<Activity>,
    /// How many more requests the connection that is being served has announced on its socket.
    announced: c_int,
    /// How much it has sent in this turn.
    bytes: usize,
}

thread_local!(static STATE: RefCell<State> = RefCell::default());

/// The services of this thread, which listen until the process ends.
pub struct Server {
    services: Vec<qb::Service>,
    /// The one whose requests are left unread.
    paused: Option<usize>,
}

impl Server {
    pub fn listen(names: &[&CStr]) -> nix::Result<Self> {
        let handlers = qb::ServiceHandlers { accept, created, process, closed, destroyed: None };
        let polling = qb::PollHandlers { job_add: None, add, modify, delete };
        let start = |(id, name): (i32, &&CStr)| {
            // SAFETY: libqb copies the name and the handlers. A service that has run is never freed.
            unsafe {
                let service = qb::qb_ipcs_create(name.as_ptr(), id, qb::IPC_SHM, &handlers);
                if service.is_null() {
                    return Err(Errno::ENOMEM);
                }
                qb::qb_ipcs_poll_handlers_set(service, &polling);
                qb::qb_ipcs_enforce_buffer_size(service, BUFFER_BYTES as u32);
                match qb::qb_ipcs_run(service) {
                    0 => qb::qb_ipcs_request_rate_limit(service, qb::RATE_FAST),
                    error => return Err(Errno::from_raw(-error)),
                }
                Ok(service)
            }
        };
        Ok(Self { services: (0..).zip(names).map(start).collect::<Result<_, _>>()?, paused: None })
    }

    pub fn set_access(&mut self, access: Access) {
        STATE.with_borrow_mut(|it| it.access = access);
    }

    /// Leaves one service's requests unread, or none's.
    pub fn pause(&mut self, service: Option<usize>) {
        if self.paused != service {
            for (service, limit) in [(self.paused, qb::RATE_FAST), (service, qb::RATE_OFF_2)] {
                // SAFETY: The service is never freed.
                service.inspect(|&it| unsafe {
                    qb::qb_ipcs_request_rate_limit(self.services[it], limit)
                });
            }
            self.paused = service;
        }
    }

    /// Serves the sockets, once one of them or of the `others` is ready, and says which of the others are. The
    /// requests of the `deferred` service are served too, but do not end the wait.
    pub fn poll(
        &mut self,
        others: &[BorrowedFd],
        deferred: Option<usize>,
        mut limit: Duration,
    ) -> nix::Result<Vec<bool>> {
        if deferred.is_some() && !limit.is_zero() {
            wait(&watches_without(deferred), others, std::mem::take(&mut limit))?;
        }
        let watches = watches_without(self.paused);
        let ready = wait(&watches, others, limit)?;
        for (&(fd, serial, _), &events) in watches.iter().zip(&ready).filter(|it| !it.1.is_empty())
        {
            self.dispatch(fd, serial, events);
        }
        Ok(ready[watches.len()..].iter().map(|it| !it.is_empty()).collect())
    }

    /// What clients have done since the last call, in order.
    pub fn take_activities(&mut self) -> Vec<Activity> {
        STATE.with_borrow_mut(|it| std::mem::take(&mut it.activities))
    }

    pub fn send(&mut self, client: ClientId, lane: Lane, bytes: &[u8]) -> Sent {
        let Some(connection) = connection_of(client) else { return Sent::Gone };
        if lane == Lane::Event && !count_event(connection) {
            return Sent::NoRoom;
        }
        let send =
            if lane == Lane::Event { qb::qb_ipcs_event_send } else { qb::qb_ipcs_response_send };
        // SAFETY: The connection is valid, and libqb copies the bytes.
        match unsafe { send(connection, bytes.as_ptr().cast(), bytes.len()) } {
            0.. => Sent::Yes,
            error if [libc::EAGAIN, libc::ETIMEDOUT].contains(&(-error as c_int)) => Sent::NoRoom,
            _ => Sent::Gone,
        }
    }

    pub fn disconnect(&mut self, client: ClientId) {
        // SAFETY: The connection is valid.
        connection_of(client).inspect(|&it| unsafe { qb::qb_ipcs_disconnect(it) });
    }

    pub fn disconnect_all(&mut self) {
        let clients = STATE.with_borrow(|it| Vec::from_iter(it.connections.keys().copied()));
        clients.into_iter().for_each(|it| self.disconnect(it));
    }

    /// A client puts a request into shared memory, and then announces it with a byte on its socket. libqb
    /// would take every request that it finds, and then wait for their bytes, for ever if the client has
    /// been stopped in between. So it gets to take only as many as are announced.
    fn dispatch(&mut self, fd: RawFd, serial: u64, mut events: PollFlags) {
        let watch = STATE.with_borrow(|it| it.watches.get(&fd).copied());
        let Some(Watch { data, dispatch, .. }) = watch.filter(|it| it.serial == serial) else {
            return;
        };
        let (client, mut announced) = (STATE.with_borrow(|it| it.ids.get(&data).copied()), 0);
        if client.is_some() && events.contains(PollFlags::POLLIN) {
            // SAFETY: The descriptor is open, and the call writes one integer.
            let _ = unsafe { unread_bytes(fd, &mut announced) };
        }
        if events.contains(PollFlags::POLLPRI) {
            // An urgent byte is counted, and libqb would wait for it in vain.
            (events, announced) = (PollFlags::POLLHUP, 0);
        } else if announced > 0 {
            // What a client has sent before its end counts too.
            events &= PollFlags::POLLIN | PollFlags::POLLOUT;
        } else if events.intersects(PollFlags::POLLIN | PollFlags::POLLERR) && client.is_some() {
            events = PollFlags::POLLHUP;
        }
        STATE.with_borrow_mut(|it| (it.announced, it.bytes) = (announced, 0));
        // libqb takes at most 50 at a time.
        loop {
            // SAFETY: libqb has asked for this call with this data, and has not taken that back.
            unsafe { dispatch(fd, events.bits().into(), data) };
            let Some(client) = client.filter(|&it| announced > 0 && connection_of(it).is_some())
            else {
                return;
            };
            match STATE.with_borrow(|it| (it.announced, it.bytes)) {
                // It has announced a request that is not there.
                (left, _) if left == announced => return self.disconnect(client),
                (left @ 1.., ..TURN_BYTES) => (announced, events) = (left, PollFlags::POLLIN),
                _ => return,
            }
        }
    }
}

/// Each descriptor with its serial and its events, but for the requests of one service.
fn watches_without(service: Option<usize>) -> Vec<(RawFd, u64, PollFlags)> {
    STATE.with_borrow(|state| {
        let is_left_out =
            |it: &Watch| state.ids.get(&it.data).is_some_and(|id| Some(id.service) == service);
        let wanted =
            |it: &Watch| if is_left_out(it) { it.events & PollFlags::POLLOUT } else { it.events };
        let all = state.watches.iter().map(|(&fd, it)| (fd, it.serial, wanted(it)));
        all.filter(|it| !it.2.is_empty()).collect()
    })
}

fn wait(
    watches: &[(RawFd, u64, PollFlags)],
    others: &[BorrowedFd],
    limit: Duration,
) -> nix::Result<Vec<PollFlags>> {
    // SAFETY: libqb deletes a watch before it closes the descriptor, and has not run since these were listed.
    let borrow = |fd| unsafe { BorrowedFd::borrow_raw(fd) };
    let own = watches.iter().map(|it| PollFd::new(borrow(it.0), it.2));
    let mut fds =
        Vec::from_iter(own.chain(others.iter().map(|&it| PollFd::new(it, PollFlags::POLLIN))));
    match ppoll(&mut fds, Some(limit.into()), None) {
        Ok(_) | Err(Errno::EINTR) => {
            Ok(fds.iter().map(|it| it.revents().unwrap_or(PollFlags::POLLERR)).collect())
        }
        Err(errno) => Err(errno),
    }
}

/// Says whether one more may be sent.
fn count_event(connection: Connection) -> bool {
    STATE.with_borrow_mut(|state| {
        let is_full =
            |it: &&mut Watch| it.data == connection && it.events.contains(PollFlags::POLLOUT);
        state.watches.values_mut().find(is_full).is_none_or(|watch| {
            watch.unannounced += 1;
            watch.unannounced <= MAX_UNANNOUNCED
        })
    })
}

fn connection_of(client: ClientId) -> Option<Connection> {
    STATE.with_borrow(|it| it.connections.get(&client).copied())
}

extern "C" fn accept(connection: Connection, uid: uid_t, gid: gid_t) -> i32 {
    // SAFETY: libqb passes a connection that it is setting up.
    let bytes = unsafe { qb::qb_ipcs_connection_get_buffer_size(connection) };
    STATE.with_borrow(|state| match () {
        () if !state.access.admits(uid, gid) => -libc::EACCES,
        () if bytes != BUFFER_BYTES as i32 => -libc::EMSGSIZE,
        () if state.ids.len() >= MAX_CLIENTS => -libc::EAGAIN,
        () => 0,
    })
}

extern "C" fn created(connection: Connection) {
    // SAFETY: libqb passes a valid connection.
    let service = unsafe { qb::qb_ipcs_service_id_get(connection) } as usize;
    STATE.with_borrow_mut(|state| {
        state.serial += 1;
        let id = ClientId { service, serial: state.serial };
        state.ids.insert(connection, id);
        state.connections.insert(id, connection);
        state.activities.push(Activity::Opened(id));
    });
}

/// The length is the client's word. A result below 0 makes libqb stop after this request.
extern "C" fn process(connection: Connection, data: *mut c_void, length: usize) -> i32 {
    let mut bytes = vec![0; if length <= BUFFER_BYTES { length } else { 0 }];
    // SAFETY: The data is in a ring of at least `BUFFER_BYTES`, which libqb maps twice in a row. The client
    // can write there at any time, so no reference to it is made.
    unsafe { std::ptr::copy_nonoverlapping(data.cast(), bytes.as_mut_ptr(), bytes.len()) };
    STATE.with_borrow_mut(|state| {
        state.bytes += bytes.len();
        state.activities.extend(state.ids.get(&connection).map(|&id| Activity::Request(id, bytes)));
        state.announced -= 1;
        -i32::from(state.announced <= 0 || state.bytes >= TURN_BYTES)
    })
}

extern "C" fn closed(connection: Connection) -> i32 {
    STATE.with_borrow_mut(|state| {
        if let Some(id) = state.ids.remove(&connection) {
            state.connections.remove(&id);
            state.activities.push(Activity::Closed(id));
        }
    });
    0
}

extern "C" fn add(
    _priority: c_int,
    fd: i32,
    events: i32,
    data: *mut c_void,
    dispatch: Dispatch,
) -> i32 {
    // SAFETY: libqb passes an open socket.
    let peer = getsockopt(&unsafe { BorrowedFd::borrow_raw(fd) }, sockopt::PeerCredentials);
    STATE.with_borrow_mut(|state| {
        let is_stranger = !peer.is_ok_and(|it| state.access.admits(it.uid(), it.gid()));
        let alike = state.watches.values().filter(|it| it.is_stranger == is_stranger).count();
        if alike >= if is_stranger { MAX_STRANGERS } else { 2 * MAX_CLIENTS } {
            return -libc::EMFILE;
        }
        state.serial += 1;
        let events = PollFlags::from_bits_truncate(events as i16);
        state.watches.insert(
            fd,
            Watch { serial: state.serial, events, data, dispatch, is_stranger, unannounced: 0 },
        );
        0
    })
}

/// libqb changes only the events, also for a connection whose descriptor it has closed.
extern "C" fn modify(
    _priority: c_int,
    fd: i32,
    events: i32,
    data: *mut c_void,
    _: Dispatch,
) -> i32 {
    STATE.with_borrow_mut(|state| {
        if let Some(watch) = state.watches.get_mut(&fd).filter(|it| it.data == data) {
            watch.events = PollFlags::from_bits_truncate(events as i16);
            watch.unannounced *= usize::from(watch.events.contains(PollFlags::POLLOUT));
        }
    });
    0
}

extern "C" fn delete(fd: i32) -> i32 {
    STATE.with_borrow_mut(|state| state.watches.remove(&fd));
    0
}
