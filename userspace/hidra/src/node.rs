//! The handle on this host's node.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::OnceLock;

use hidra_uapi as uapi;
use nix::errno::Errno;

use crate::config::{Config, NodeConfig};
use crate::sys::{self, Flat, Handle};
use crate::{local, state_file};
use crate::{Backend, Counters, Endpoint, Error, Event, Interface, Lease, NodeId, Result};
use crate::{State, StateProblem, Status, Version, Wait};

/// The name of the state file in the configuration's `state_dir`.
const STATE_FILE: &str = "node.state";

/// A handle on a node.
///
/// Each handle has its own place in the stream of events, and its own step registrations. `poll`
/// reports its descriptor readable while an event waits. Dropping it leaves the node running.
#[derive(Debug)]
pub struct Node {
    pub(crate) handle: Handle,
    /// A mapping keeps the descriptor's registrations alive, so it must not outlive the handle.
    lease: OnceLock<Lease>,
}

/// What [`Node::up`] may be told beyond the configuration that all nodes share.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct UpOptions {
    /// This node's id. By default, that of the node whose address this host has.
    pub node: Option<NodeId>,
    /// The private interface, in place of the configured one.
    pub interface: Option<String>,
    /// The state file, in place of `node.state` in the configured directory.
    pub state: Option<PathBuf>,
    /// Vouches that this node never voted in this cluster, so it may with an empty state file.
    pub bootstrap: bool,
}

/// What [`Node::up`] chose.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Started {
    /// This node's id.
    pub node: NodeId,
    /// Its interface, if its address is a MAC address.
    pub interface: Option<Interface>,
}

impl Node {
    /// Opens a handle, which sees the events that follow.
    pub fn open() -> Result<Self> {
        Self::open_at(&Endpoint::find()?)
    }

    /// Like [`open`](Self::open), on the node at `endpoint`.
    pub fn open_at(endpoint: &Endpoint) -> Result<Self> {
        let handle = Handle::for_events(endpoint).map_err(|it| Error::opening(endpoint, it))?;
        Ok(Self { handle, lease: OnceLock::new() })
    }

    fn ask<R: Flat>(&self, action: &'static str) -> Result<R> {
        self.handle.call(R::new_zeroed()).map_err(|errno| Error::general(action, errno))
    }

    /// Says what runs the node.
    pub fn version(&self) -> Result<Version> {
        let uapi::Version { abi, backend } = self.ask("read the version")?;
        Ok(Version { abi, backend: Backend::from_code(backend) })
    }

    /// Starts the node, creating its state file if need be. It runs until [`down`](Self::down),
    /// whatever becomes of this process, and joins a view when it can. Needs `CAP_NET_ADMIN`.
    pub fn up(&self, config: &Config, options: &UpOptions) -> Result<Started> {
        let backend = self.version()?.backend;
        if backend != config.backend() {
            return Err(Error::WrongBackend(backend));
        }
        // Asked first, because a running node also has its state file locked.
        if self.status()?.state != State::Down {
            return Err(Error::AlreadyUp);
        }
        let present = sys::interfaces().map_err(|errno| Error::general("list the NICs", errno))?;
        let (ours, interface) = local::find(config, options, &present)?;
        interface.map_or(Ok(()), |interface| check_mtu(interface, config.mtu()))?;

        let mut request = config.to_abi();
        request.node = ours.id;
        request.ifindex = interface.map_or(0, |interface| interface.index);
        if options.bootstrap {
            request.flags |= uapi::UP_BOOTSTRAP;
        }
        if let Some(group) = config.port_group() {
            request.port_gid = group_id(group)?;
            request.flags |= uapi::UP_PORT_GID;
        }

        let path = options.state.clone().unwrap_or_else(|| config.state_dir().join(STATE_FILE));
        let bad_state = |problem| Error::StateFile { path: path.clone(), problem };
        let state = state_file::open(&path).map_err(|problem| match problem {
            // The daemon needs no privilege, so another file is the remedy.
            StateProblem::Denied if backend == Backend::Daemon => {
                bad_state(StateProblem::Io(Errno::EACCES.into()))
            }
            problem => bad_state(problem),
        })?;
        let nodes: Vec<_> = config.nodes().iter().map(NodeConfig::to_abi).collect();
        self.handle.up(request, &nodes, &state).map_err(|errno| match errno {
            Errno::EALREADY => Error::AlreadyUp,
            Errno::EINVAL => Error::ConfigRefused,
            Errno::EAFNOSUPPORT => Error::WrongBackend(backend),
            Errno::ENODEV => Error::NoInterface {
                name: interface.map(|interface| interface.name.clone()).unwrap_or_default(),
                present: local::describe(&present),
            },
            Errno::EADDRNOTAVAIL => Error::ForeignAddress { node: ours.id, address: ours.address },
            Errno::EADDRINUSE => Error::AddressInUse(ours.address),
            Errno::EBADF => bad_state(StateProblem::NotRegular),
            Errno::EUCLEAN => bad_state(StateProblem::Damaged),
            Errno::EPROTONOSUPPORT => bad_state(StateProblem::TooNew),
            Errno::EXDEV => bad_state(StateProblem::OtherCluster),
            Errno::ENOTUNIQ => bad_state(StateProblem::OtherNode),
            Errno::EIO => bad_state(StateProblem::Io(errno.into())),
            _ => Error::general("bring the node up", errno),
        })?;
        Ok(Started { node: ours.id, interface: interface.cloned() })
    }

    /// Says goodbye and stops the node. A node that is down stays so. Needs `CAP_NET_ADMIN`.
    pub fn down(&self) -> Result<()> {
        self.ask::<uapi::Down>("take the node down").map(drop)
    }

    /// Reads the node's state, view and lease.
    pub fn status(&self) -> Result<Status> {
        Ok(Status::from(&self.ask("read the status")?))
    }

    /// Reads what the node has counted since it came up.
    pub fn counters(&self) -> Result<Counters> {
        Ok(Counters::from(&self.ask("read the counters")?))
    }

    /// The node's lease. The first call maps it.
    pub fn lease(&self) -> Result<&Lease> {
        match self.lease.get() {
            Some(lease) => Ok(lease),
            None => Lease::map(&self.handle).map(|lease| self.lease.get_or_init(|| lease)),
        }
    }

    /// Takes the next event, or returns `None` if there is none within `wait`.
    pub fn next_event(&self, wait: Wait) -> Result<Option<Event>> {
        match self.handle.read_event(wait.to_abi()) {
            Ok(event) => Ok(Some(Event::from(&event))),
            Err(Errno::EAGAIN) => Ok(None),
            Err(errno) => Err(Error::general("read events", errno)),
        }
    }

    /// Takes the events that wait, without blocking.
    pub fn pending_events(&self) -> Result<Vec<Event>> {
        std::iter::from_fn(|| self.next_event(Wait::Never).transpose()).collect()
    }

    /// Makes events start again from the oldest that the node remembers.
    pub fn rewind(&self) -> Result<()> {
        self.ask::<uapi::Rewind>("rewind the events").map(drop)
    }
}

impl AsFd for Node {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}

fn check_mtu(interface: &Interface, needed: u32) -> Result<()> {
    let actual =
        sys::mtu(interface).map_err(|error| Error::System { action: "read the MTU", error })?;
    if actual < needed {
        return Err(Error::MtuTooSmall { interface: interface.name.clone(), actual, needed });
    }
    Ok(())
}

fn group_id(group: &str) -> Result<u32> {
    let named = sys::group_id(group).map_err(|errno| Error::general("look up a group", errno))?;
    named.or(group.parse().ok()).ok_or_else(|| Error::NoSuchGroup(group.into()))
}
