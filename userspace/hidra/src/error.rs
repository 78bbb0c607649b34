//! What can go wrong. Each message gives the cause and then the remedy.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use nix::errno::Errno;

use crate::{Address, Backend, Endpoint, Gone, NodeAddress, NodeId, NodeSet, MAX_STEP};

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum Error {
    #[error("the hidra module is not loaded (no /dev/hidra), and no hidrad was found; load the module with `modprobe hidra` or `insmod hidra.ko`, or start `hidrad` and set HIDRA_SOCKET to its socket")]
    NoBackend,
    #[error("cannot reach hidrad at {}: {problem}", path.display())]
    Socket { path: PathBuf, problem: SocketProblem },
    #[error("hidrad has ended, and its node with it; start it again, and open a new handle")]
    DaemonGone,
    #[error("no permission to open /dev/hidra; run as root, or give this user access to it")]
    DeviceDenied,
    #[error("no permission to {0}: it needs CAP_NET_ADMIN, or on hidrad the daemon's own user; run as root")]
    NotPermitted(&'static str),
    #[error("cannot {0}: the module or daemon is too old for that; upgrade it")]
    Unsupported(&'static str),
    #[error("this process's time namespace shifts CLOCK_BOOTTIME, so a lease would mean nothing to it; run it in the node's time namespace")]
    ShiftedClock,
    #[error("a signal interrupted the call; repeat it")]
    Interrupted,
    #[error("the call was given memory that the kernel cannot reach; check the buffer's mapping")]
    BadPointer,

    #[error("the node is already up; to apply a changed configuration, run `hidractl reload`, or `hidractl down` first")]
    AlreadyUp,
    #[error("this node was fenced, and its watchdog is about to reset the machine; bring it up after the reboot")]
    AwaitingReset,
    #[error(
        "the node refused the configuration; use tools of the same release as the module or daemon"
    )]
    ConfigRefused,
    #[error("the configured addresses do not suit the {0}; use MAC addresses for the kernel module, and IP:port for the daemon")]
    WrongBackend(Backend),
    #[error("node {node} is not in the configuration; choose one of {configured}")]
    NotConfigured { node: NodeId, configured: NodeSet },
    #[error("there is no Ethernet interface {name:?}; name the private NIC with `interface` in the configuration, or with --interface (this host has: {present})")]
    NoInterface { name: String, present: String },
    #[error("this node's second_address {address} does not pick out one interface; correct it, or name the NIC that has it with `second_interface` (this host has: {present})")]
    NoSecondInterface { address: NodeAddress, present: String },
    #[error("{interface} is a port of {master}, which takes its frames; name {master} as the interface, with its MAC address as this node's, or take {interface} out of it")]
    InterfaceIsPort { interface: String, master: String },
    #[error("no interface is named; set `interface` in the configuration, or pass --interface")]
    InterfaceUnnamed,
    #[error("no configured node has this host's address ({ours}); choose the private NIC with --interface, or correct this node's `address` on every node")]
    NoLocalNode { ours: String },
    #[error("nodes {0} all have addresses of this host; choose one with --node")]
    SeveralLocalNodes(NodeSet),
    #[error("node {node} has the address {address}, which is not this interface's or host's; correct --node, --interface or the configuration")]
    ForeignAddress { node: NodeId, address: NodeAddress },
    #[error("the UDP ports of {0} are taken; stop what uses them, or configure others")]
    AddressInUse(NodeAddress),
    #[error("the cluster's mtu is {needed}, but {interface}'s is only {actual}; raise it with `ip link set {interface} mtu {needed}`, or lower `mtu` in the configuration")]
    MtuTooSmall { interface: String, actual: u32, needed: u32 },
    #[error("this host has no group {0:?}; create it, or correct `port_group`")]
    NoSuchGroup(String),
    #[error("the state file {} {problem}", path.display())]
    StateFile { path: PathBuf, problem: StateProblem },
    #[error("the key file {}: {problem}", path.display())]
    KeyFile { path: PathBuf, problem: KeyError },
    #[error("the watchdog {} {problem}", device.display())]
    Watchdog { device: PathBuf, problem: WatchdogProblem },
    #[error("the cluster's charter demands a watchdog, and this node has none that suits it; copy a member's configuration, with its [watchdog]")]
    WatchdogRequired,

    #[error(
        "the node is down; start it with `hidractl up`, which reads the configuration and the keys"
    )]
    NodeDown,
    #[error("this node is in the cluster {running:?}, and the configuration is for {configured:?}; choose the right file with --config")]
    OtherCluster { running: String, configured: String },
    #[error("this node came up without keys; to turn them on, take all nodes down and bring them up with the new configuration")]
    NoKeys,
    #[error("this node came up with keys; to turn them off, take all nodes down and bring them up with the new configuration")]
    HasKeys,
    #[error("these keys would cut off node {0}, so nothing was changed; first give every node both the old key and the new, and run `hidractl reload` on each; if the old key is in no file any more, run `hidractl down` on node {0}, reload the others, and bring it up with the new file")]
    KeysCutOff(NodeId),
    #[error("the number of links would change from {running} to {configured}; for that, run `hidractl down` and `hidractl up` on one node at a time")]
    LinkCount { running: u32, configured: u32 },
    #[error("this node's own address would change; for that, run `hidractl down` and `hidractl up` here, and `hidractl reload` on the others")]
    OwnAddressChanged,
    #[error("this node has no quorum behind it, so it may not change the cluster; see `hidractl status`")]
    NoLease,
    #[error("the cluster has moved on from this charter, so the file is probably an old copy; copy a current one here, or if you mean to go back, run `hidractl reload --revert`")]
    OlderCharter,
    #[error("another change of the charter is under way, or a lost node's reset is still awaited; see `hidractl status`, and try again")]
    ChangeUnderWay,
    #[error("the present members ({members}) would be no quorum of the new charter; bring absent nodes up, or add nodes with `votes = 0` and give them votes once they have joined")]
    NoQuorumLeft { members: NodeSet },
    #[error("node {0} cannot become a witness, or stop being one, while it is a member; run `hidractl down` on it first")]
    WitnessChange(NodeId),
    #[error("node {0} has no watchdog, or one that does not suit the new charter; first run `hidractl down` and `hidractl up` on it, with the new [watchdog]")]
    MemberWithoutWatchdog(NodeId),
    #[error("the survivors must include this node ({node}), and be among the charter's nodes ({configured})")]
    BadSurvivors { node: NodeId, configured: NodeSet },
    #[error("this node has not looked for the others for long enough; try again in a few seconds")]
    TooSoonToForce,
    #[error("this node has a view or hears one, so the majority is not lost; remove nodes with `hidractl reload` on a member")]
    ViewExists,

    #[error("the step or its deadline is out of range; use a step from 1 to {MAX_STEP} and a deadline from 1ms to 1h")]
    InvalidStep,
    #[error("a step after fencing needs a [watchdog] in the cluster's charter, and there is none; configure one, or register the step without waiting for fencing")]
    NothingFences,
    #[error("the cluster is waiting for this step; complete it first")]
    StepOwed,
    #[error("this node has all the step registrations that it can hold; drop some")]
    TooManyRegistrations,
    #[error("the registration is not this handle's; use the handle that made it")]
    UnknownRegistration,

    #[error("no permission to open or list ports; run as root, or as a user in the configuration's `port_group`")]
    PortDenied,
    #[error(
        "this node is not a member of a view; see `hidractl status`, or wait with `hidractl wait`"
    )]
    NotMember,
    #[error("this node is a witness, which opens no port; run the program on another node")]
    Witness,
    #[error(
        "another port on this node answers to service {0}; close it, or choose another number"
    )]
    ServiceTaken(u16),
    #[error("this node has all the ports that it can hold, or this user its share of them; close some (see `hidractl ports`)")]
    TooManyPorts,
    #[error("this port is fenced or closed, for good; open a new one")]
    Fenced,
    #[error("the call could not finish in the time allowed; repeat it, or allow more")]
    TimedOut,
    #[error("the message is larger than 16 MiB; split it")]
    MessageTooLarge,
    #[error("the broadcast is larger than 4 MiB; split it")]
    BroadcastTooLarge,
    #[error("this member is out of its group for good, since {0}; join again")]
    Expelled(Gone),
    #[error("there is no node {0} in the configuration; check the id")]
    UnknownNode(NodeId),
    #[error("node {0} is not in the view, or has left it since the address was made; see `hidractl status`")]
    Unreachable(NodeId),
    #[error("no port is open at {0}; start the program that serves it, or find its new address")]
    PortClosed(Address),
    #[error("this port, or the one at {0}, has too many peers; close ports that are not in use")]
    TooManyPeers(Address),
    #[error("{0:?} cannot name a group; use 1 to 63 bytes of printable text")]
    InvalidGroupName(String),
    #[error("this port is already in the group {0:?}; join with another port")]
    AlreadyInGroup(String),
    #[error(
        "the group {0:?} is another user's on this node, or only for administrators; run as that user, or choose another name"
    )]
    GroupDenied(String),
    #[error(
        "this node, or this user on it, has used its share of group members; leave some groups (see `hidractl groups`)"
    )]
    TooManyMembers,
    #[error("this port is not in that group; use the port that joined it")]
    NotInGroup,

    #[error("cannot {action}: {error}")]
    System { action: &'static str, error: io::Error },
}

/// Why the daemon's socket cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum SocketProblem {
    #[error("nothing listens there; start `hidrad`, correct HIDRA_SOCKET, or unset it and load the module with `modprobe hidra`")]
    Absent,
    #[error("no permission; run as the daemon's user, or put the socket in a directory that this user may enter")]
    Denied,
    #[error(
        "it does not answer; check that hidrad is not stopped, and that HIDRA_SOCKET is its socket"
    )]
    Silent,
    #[error("another kind of program listens there; correct HIDRA_SOCKET")]
    Foreign,
    #[error("it speaks another release's protocol; use a daemon and programs of the same release")]
    OtherRelease,
    #[error("this user has all the connections that it allows; close some")]
    Crowded,
    #[error("{0}; check HIDRA_SOCKET")]
    Io(io::Error),
}

/// What is wrong with a state file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum StateProblem {
    #[error(
        "cannot be used: {0}; check its permissions and its disk, or choose another with --state"
    )]
    Io(io::Error),
    #[error("is out of reach: no permission; run as root, since bringing a node up also needs CAP_NET_ADMIN")]
    Denied,
    #[error("is not a regular file; choose another with --state")]
    NotRegular,
    #[error("is in use by another node; give each node its own with --state")]
    Locked,
    #[error("is damaged; move it aside and start again, without --bootstrap: the node then has no vote until the cluster admits it")]
    Damaged,
    #[error("was written by a later release; upgrade this node")]
    TooNew,
    #[error("belongs to another cluster; correct `name`, or choose another file with --state")]
    OtherCluster,
    #[error(
        "belongs to another node; correct this node's id, or choose another file with --state"
    )]
    OtherNode,
}

/// Why keys cannot be used. The caller knows the file's name, and should add it. No message
/// quotes the file, since any part of it may be a key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum KeyError {
    #[error(
        "no such file; copy another node's, or for a new cluster make one with `hidractl keygen`"
    )]
    Missing,
    #[error("cannot read it: {0}; check its path, and run as its owner")]
    Unreadable(io::Error),
    #[error("it is not a regular file; check its path")]
    NotRegular,
    #[error("other users have access to it (mode {0:04o}); run `chmod 600` on it, and rotate the keys if anybody may have read it")]
    Exposed(u32),
    #[error("it is larger than 16 KiB; check that it is the right file")]
    TooLarge,
    #[error("it is not UTF-8 text; copy another node's, or save it with that encoding")]
    NotUtf8,
    #[error("line {line}: {message}")]
    Invalid { line: usize, message: String },
    #[error("it holds no key; copy another node's")]
    Empty,
    #[error("it exists, and a cluster may depend on it; to change the key, use `hidractl keygen --rotate`")]
    Exists,
    #[error("cannot write it: {0}; check its folder's permissions and its disk")]
    Unwritable(io::Error),
    #[error("it holds two keys already; once every node has reloaded them, drop the older with `hidractl keygen --retire`")]
    Rotating,
    #[error("it holds only one key; add its successor first, with `hidractl keygen --rotate`")]
    LastKey,
    #[error("the system gives no random bytes: {0}")]
    NoRandomness(io::Error),
}

/// What is wrong with a watchdog.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum WatchdogProblem {
    #[error("does not exist; load its driver, or correct `device`")]
    Absent,
    #[error("is not a watchdog's device; correct `device`")]
    NotWatchdog,
    #[error("is in use; stop what holds it, such as systemd's RuntimeWatchdogSec, or if this node left it running, wait for the reset")]
    Busy,
    #[error("cannot be stopped, so even `hidractl down` would reset the machine; load its driver with nowayout=0")]
    Unstoppable,
    #[error("only sounds an alarm, and resets nothing; choose another `device`")]
    AlarmOnly,
    #[error("would not reset the machine in time, since {parameter} is {value}; {remedy}")]
    Setting { parameter: String, value: String, remedy: String },
    #[error("cannot be set to reset the machine within {0:?}; choose another `timeout` on every node (Intel's TCO timers need at least 6s, and some 8s), or another `device`")]
    TimeoutRefused(Duration),
    #[error("takes {taken:?} to reset the machine, not {wanted:?}; raise `timeout` to that on every node, or choose another `device`")]
    TooSlow { wanted: Duration, taken: Duration },
    #[error("resets the machine after only {taken:?}, and a view change needs {least:?} with this lease; shorten the lease on every node, or choose another `device`")]
    TooQuick { least: Duration, taken: Duration },
    #[error("cannot be used: {0}; run as root, and check its driver")]
    Io(io::Error),
}

impl Error {
    /// The meaning that `errno` has for every request.
    pub(crate) fn general(action: &'static str, errno: Errno) -> Self {
        match errno {
            Errno::EPERM | Errno::EACCES => Self::NotPermitted(action),
            Errno::ENOTTY | Errno::E2BIG => Self::Unsupported(action),
            Errno::ECONNRESET => Self::DaemonGone,
            Errno::EXDEV => Self::ShiftedClock,
            Errno::EINTR => Self::Interrupted,
            Errno::EFAULT => Self::BadPointer,
            _ => Self::System { action, error: errno.into() },
        }
    }

    /// Why a node could not be reached.
    pub(crate) fn opening(endpoint: &Endpoint, errno: Errno) -> Self {
        let Endpoint::Socket(path) = endpoint else {
            return match errno {
                Errno::ENOENT | Errno::ENODEV | Errno::ENXIO => Self::NoBackend,
                Errno::EPERM | Errno::EACCES => Self::DeviceDenied,
                _ => Self::general("open /dev/hidra", errno),
            };
        };
        let problem = match errno {
            Errno::ENOENT | Errno::ECONNREFUSED | Errno::ECONNRESET => SocketProblem::Absent,
            Errno::EPERM | Errno::EACCES => SocketProblem::Denied,
            Errno::ETIMEDOUT => SocketProblem::Silent,
            Errno::EPROTO => SocketProblem::Foreign,
            Errno::EPROTONOSUPPORT => SocketProblem::OtherRelease,
            Errno::EXDEV => return Self::ShiftedClock,
            Errno::EUSERS => SocketProblem::Crowded,
            _ => SocketProblem::Io(errno.into()),
        };
        Self::Socket { path: path.clone(), problem }
    }
}
