//! Starting a node: finding this host's place in the configuration, and opening what it needs.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use hidra_uapi as uapi;
use nix::errno::Errno;

use super::local::{self, Interface};
use super::{state_file, watchdog};
use crate::config::{Config, NodeConfig, WatchdogConfig};
use crate::keys::Keys;
use crate::sys::admin as sys;
use crate::{Backend, DownReason, Error, Node, NodeId, Result};
use crate::{StateProblem, WatchdogProblem};

/// The name of the state file in the configuration's `state_dir`.
const STATE_FILE: &str = "node.state";

/// What [`up`](crate::Node::up) may be told beyond the configuration that all nodes share.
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

/// What [`up`](crate::Node::up) chose.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Started {
    /// This node's id.
    pub node: NodeId,
    /// Its interface, if its address is a MAC address.
    pub interface: Option<Interface>,
    /// Likewise for its second address.
    pub second_interface: Option<Interface>,
}

pub fn up(node: &Node, config: &Config, options: &UpOptions) -> Result<Started> {
    let backend = node.version()?.backend;
    if backend != config.backend() {
        return Err(Error::WrongBackend(backend));
    }
    // Asked first, because such a node also holds its state file or its watchdog.
    match node.status()?.down_reason {
        None => return Err(Error::AlreadyUp),
        Some(DownReason::Fenced) => return Err(Error::AwaitingReset),
        Some(_) => {}
    }
    let present = interfaces()?;
    let plan = Plan::new(config, options, &present)?;
    let mut request = plan.request(options)?;
    let state = plan.open_state()?;
    let keys = config.load_keys()?;
    // It comes last, since it runs from now on.
    let watchdog = plan.arm_watchdog()?;
    if let Some(watchdog) = &watchdog {
        request.watchdog_fd = watchdog.as_raw_fd();
        request.flags |= uapi::UP_WATCHDOG;
    }
    let keys = keys.as_ref().map_or(&[][..], Keys::to_abi);
    node.handle.up(request, &config.node_list(), keys, &state).map_err(|it| plan.explain(it))?;
    Ok(plan.choice())
}

impl Config {
    /// What [`up`](crate::Node::up) would choose on this host, or why no node or NIC fits. It changes nothing.
    pub fn locate(&self, options: &UpOptions) -> Result<Started> {
        Ok(Plan::new(self, options, &interfaces()?)?.choice())
    }
}

fn interfaces() -> Result<Vec<Interface>> {
    sys::interfaces().map_err(|errno| Error::general("list the NICs", errno))
}

/// What the configuration means for this host.
struct Plan<'a> {
    config: &'a Config,
    ours: &'a NodeConfig,
    present: &'a [Interface],
    /// Those of the first link and of the second.
    interfaces: [Option<&'a Interface>; uapi::MAX_LINKS],
    state: PathBuf,
}

impl<'a> Plan<'a> {
    fn new(config: &'a Config, options: &UpOptions, present: &'a [Interface]) -> Result<Self> {
        let (ours, first) = local::find(config, options, present)?;
        let interfaces = [first, local::second_interface(ours, present)?];
        interfaces.iter().flatten().try_for_each(|it| check_mtu(it, config.mtu()))?;
        let state = options.state.clone().unwrap_or_else(|| config.state_dir().join(STATE_FILE));
        Ok(Self { config, ours, present, interfaces, state })
    }

    fn choice(&self) -> Started {
        let [interface, second_interface] = self.interfaces.map(Option::<&_>::cloned);
        Started { node: self.ours.id, interface, second_interface }
    }

    fn request(&self, options: &UpOptions) -> Result<uapi::Up> {
        let [ifindex, second_ifindex] = self.interfaces.map(|it| it.map_or(0, |it| it.index));
        let node = self.ours.id;
        let mut request = uapi::Up { node, ifindex, second_ifindex, ..self.config.to_up() };
        if options.bootstrap {
            request.flags |= uapi::UP_BOOTSTRAP;
        }
        if let Some(group) = self.config.port_group() {
            request.port_gid = group_id(group)?;
            request.flags |= uapi::UP_PORT_GID;
        }
        Ok(request)
    }

    fn open_state(&self) -> Result<File> {
        state_file::open(&self.state).map_err(|problem| match problem {
            // The daemon needs no privilege, so another file is the remedy.
            StateProblem::Denied if self.config.backend() == Backend::Daemon => {
                self.bad_state(StateProblem::Io(Errno::EACCES.into()))
            }
            problem => self.bad_state(problem),
        })
    }

    fn watchdog(&self) -> Option<&'a WatchdogConfig> {
        self.config.watchdog().filter(|_| !self.ours.witness)
    }

    fn arm_watchdog(&self) -> Result<Option<File>> {
        let lease = self.config.lease();
        let arm =
            |config| watchdog::arm(config, lease).map_err(|it| bad_watchdog(&config.device, it));
        self.watchdog().map(arm).transpose()
    }

    fn bad_state(&self, problem: StateProblem) -> Error {
        Error::StateFile { path: self.state.clone(), problem }
    }

    fn explain(&self, errno: Errno) -> Error {
        let (node, mut used) = (self.ours.id, self.interfaces.into_iter().flatten());
        match (errno, self.ours.second_address, self.watchdog()) {
            (Errno::EALREADY, ..) => Error::AlreadyUp,
            (Errno::EBUSY, ..) => Error::AwaitingReset,
            (Errno::EINVAL, ..) => Error::ConfigRefused,
            (Errno::EAFNOSUPPORT | Errno::EOPNOTSUPP, ..) => {
                Error::WrongBackend(self.config.backend())
            }
            (Errno::ENODEV, ..) => Error::NoInterface {
                name: Vec::from_iter(used.map(|it| it.name.as_str())).join(" or "),
                present: local::describe(self.present),
            },
            // The MTU changed since it was checked.
            (Errno::EMSGSIZE, ..) => used
                .find_map(|interface| check_mtu(interface, self.config.mtu()).err())
                .unwrap_or_else(|| Error::general("use frames of this mtu", errno)),
            (Errno::EADDRNOTAVAIL, ..) => {
                Error::ForeignAddress { node, address: self.ours.address }
            }
            (Errno::EADDRINUSE, Some(second), _) if sys::is_taken(second) => {
                Error::AddressInUse(second)
            }
            (Errno::EADDRINUSE, ..) => Error::AddressInUse(self.ours.address),
            (Errno::ENOTTY, _, Some(config)) => {
                bad_watchdog(&config.device, WatchdogProblem::NotWatchdog)
            }
            (Errno::ENOLCK, ..) => Error::WatchdogRequired,
            (Errno::ENOPROTOOPT, ..) => Error::NothingFences,
            (Errno::EISCONN, ..) => Error::InterfaceIsPort {
                interface: Vec::from_iter(used.map(|it| it.name.as_str())).join(" or "),
                master: "the master that `ip link` shows".into(),
            },
            (Errno::EBADF, ..) => self.bad_state(StateProblem::NotRegular),
            (Errno::EUCLEAN, ..) => self.bad_state(StateProblem::Damaged),
            (Errno::EPROTONOSUPPORT, ..) => self.bad_state(StateProblem::TooNew),
            (Errno::EXDEV, ..) => self.bad_state(StateProblem::OtherCluster),
            (Errno::ENOTUNIQ, ..) => self.bad_state(StateProblem::OtherNode),
            (Errno::EIO, ..) => self.bad_state(StateProblem::Io(errno.into())),
            _ => Error::general("bring the node up", errno),
        }
    }
}

fn bad_watchdog(device: &Path, problem: WatchdogProblem) -> Error {
    Error::Watchdog { device: device.into(), problem }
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
