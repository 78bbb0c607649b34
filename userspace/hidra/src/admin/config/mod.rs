//! The configuration file, which is the same on all nodes.
//!
//! ```
//! let config: hidra::config::Config = r#"
//!     version = 1
//!     name = "lab"
//!     interface = "eth1"
//!
//!     [[node]]
//!     id = 1
//!     address = "02:00:00:00:00:01"
//! "#.parse()?;
//! assert_eq!(config.lease().as_millis(), 250);
//! # Ok::<(), hidra::config::ConfigError>(())
//! ```

mod address;
mod file;
mod nodes;

use std::fs::File;
use std::io::{self, Read};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use hidra_core::config::Timing;
use hidra_uapi as uapi;
use serde::Serialize;
use zerocopy::FromZeros;

pub use self::file::hidden_cause;
use crate::keys::Keys;
use crate::sys::NodeList;
use crate::time::serialize_nanos;
pub use crate::{AddressError, NodeAddress};
use crate::{Backend, Error, NodeId, NodeSet};

/// Where the file is, unless a program is told otherwise.
pub const DEFAULT_PATH: &str = "/etc/hidra/hidra.toml";
/// The default of `state_dir`.
pub const DEFAULT_STATE_DIR: &str = "/var/lib/hidra";
/// The default of `key_file`, in the configuration file's folder.
pub const DEFAULT_KEY_FILE: &str = "hidra.key";
/// The default of the watchdog's `device`.
pub const DEFAULT_WATCHDOG: &str = "/dev/watchdog";
/// The default of `mtu`.
pub const DEFAULT_MTU: u32 = 1500;
/// The `version` that this release reads.
pub const FILE_VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Why a configuration cannot be used. The caller knows the file's name, and should add it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum ConfigError {
    #[error("no such file; write one with `hidractl init`, or copy another node's")]
    Missing,
    #[error("cannot read it: {0}; check its path and permissions")]
    Unreadable(io::Error),
    #[error("it is larger than 1 MiB; check that it is the right file")]
    TooLarge,
    #[error("it is not UTF-8 text; save it with that encoding")]
    NotUtf8,
    #[error("{}{message}", position.map(|(line, column)| format!("line {line}, column {column}: ")).unwrap_or_default())]
    Invalid {
        /// The line and the column, from 1, if one place is at fault.
        position: Option<(usize, usize)>,
        message: String,
    },
}

/// A named choice of heartbeat and lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// Safe on a busy host.
    Default,
    /// For hosts that never stall for long.
    Fast,
}

/// A name that is not a [`Preset`]'s.
#[derive(Clone, Debug, thiserror::Error)]
#[error("unknown preset {0:?}; use \"default\" or \"fast\"")]
pub struct UnknownPreset(String);

impl Preset {
    /// Its name in the file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::Fast => "fast",
        }
    }

    /// Its heartbeat period.
    pub fn heartbeat(self) -> Duration {
        file::duration(self.timing().heartbeat())
    }

    /// Its lease length.
    pub fn lease(self) -> Duration {
        file::duration(self.timing().lease())
    }

    fn timing(self) -> Timing {
        match self {
            Self::Default => Timing::DEFAULT,
            Self::Fast => Timing::FAST,
        }
    }
}

impl FromStr for Preset {
    type Err = UnknownPreset;

    fn from_str(name: &str) -> Result<Self, UnknownPreset> {
        let is_meant = |preset: &Self| preset.name().eq_ignore_ascii_case(name.trim());
        [Self::Default, Self::Fast].into_iter().find(is_meant).ok_or(UnknownPreset(name.into()))
    }
}

/// One configured node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NodeConfig {
    /// Its id.
    pub id: NodeId,
    /// What Corosync's clients call it.
    pub name: Option<String>,
    /// Where DLM reaches it. HIDRA itself sends nothing there.
    pub ip: Option<IpAddr>,
    /// Its address.
    pub address: NodeAddress,
    /// Its address on the second link, which all nodes have or none.
    pub second_address: Option<NodeAddress>,
    /// Its weight in a quorum.
    pub votes: u8,
    /// Whether it only votes, and hosts nothing.
    pub witness: bool,
    /// Its private interface: its own setting, or else the file's.
    pub interface: Option<String>,
    /// Likewise for the second link. If it has no name, it is the one with `second_address`.
    pub second_interface: Option<String>,
}

impl NodeConfig {
    /// Its `ip`, or else that of its address, if that has one.
    pub fn ip_address(&self) -> Option<IpAddr> {
        match self.address {
            NodeAddress::Udp(address) => self.ip.or(Some(address.ip())),
            NodeAddress::Mac(_) => self.ip,
        }
    }

    fn to_abi(&self) -> uapi::NodeEntry {
        let uapi::LinkAddress { address, udp_port, .. } = address::to_abi(self.address);
        let flags = if self.witness { uapi::NODE_WITNESS } else { 0 };
        uapi::NodeEntry { id: self.id, votes: self.votes.into(), address, udp_port, flags }
    }
}

/// The watchdog that resets a node that has lost its lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WatchdogConfig {
    /// Its device.
    pub device: PathBuf,
    /// How long after its last feeding it resets the machine, in whole seconds.
    #[serde(rename = "timeout_ns", serialize_with = "serialize_nanos")]
    pub timeout: Duration,
}

/// A checked configuration, with its defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Config {
    name: String,
    #[serde(skip)]
    encoded_name: [u8; uapi::NAME_BYTES],
    key_file: Option<PathBuf>,
    mtu: u32,
    tie_breaker: NodeId,
    port_group: Option<String>,
    state_dir: PathBuf,
    #[serde(rename = "heartbeat_ns", serialize_with = "serialize_nanos")]
    heartbeat: Duration,
    #[serde(rename = "lease_ns", serialize_with = "serialize_nanos")]
    lease: Duration,
    watchdog: Option<WatchdogConfig>,
    nodes: Vec<NodeConfig>,
}

impl Config {
    /// Reads and checks a file. The key file is not read yet.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let read = |file: File| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes);
        let mut config: Self = match File::open(path).and_then(read) {
            Ok(length) if length as u64 > MAX_FILE_BYTES => Err(ConfigError::TooLarge),
            Ok(_) => String::from_utf8(bytes).map_err(|_| ConfigError::NotUtf8)?.parse(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(ConfigError::Missing),
            Err(error) => Err(ConfigError::Unreadable(error)),
        }?;
        config.key_file = config.key_file.map(|key_file| path.with_file_name("").join(key_file));
        Ok(config)
    }

    /// The cluster's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The key file, or `None` if the configuration says `insecure = true`. A relative one counts
    /// from the file's folder, or for parsed text from the working directory.
    pub fn key_file(&self) -> Option<&Path> {
        self.key_file.as_deref()
    }

    /// Reads the key file, if there is to be one.
    pub fn load_keys(&self) -> Result<Option<Keys>, Error> {
        let load = |path: &Path| {
            Keys::load(path).map_err(|problem| Error::KeyFile { path: path.into(), problem })
        };
        self.key_file().map(load).transpose()
    }

    /// The largest frame, in bytes, without the link's own header.
    pub fn mtu(&self) -> u32 {
        self.mtu
    }

    /// The node whose side goes on when the votes are split evenly.
    pub fn tie_breaker(&self) -> NodeId {
        self.tie_breaker
    }

    /// The name or number of the Unix group whose users may open ports.
    pub fn port_group(&self) -> Option<&str> {
        self.port_group.as_deref()
    }

    /// The directory of the state file.
    pub fn state_dir(&self) -> &Path {
        &self.state_dir
    }

    /// The heartbeat period.
    pub fn heartbeat(&self) -> Duration {
        self.heartbeat
    }

    /// The lease length.
    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// The watchdog of every node that is no witness, if there is fencing.
    pub fn watchdog(&self) -> Option<&WatchdogConfig> {
        self.watchdog.as_ref()
    }

    /// How many links each node has: one or two.
    pub fn link_count(&self) -> u32 {
        1 + u32::from(self.nodes[0].second_address.is_some())
    }

    /// The nodes, by rising id. There is at least one.
    pub fn nodes(&self) -> &[NodeConfig] {
        &self.nodes
    }

    /// The nodes' ids.
    pub fn node_ids(&self) -> NodeSet {
        self.nodes.iter().map(|node| node.id).collect()
    }

    /// The witnesses' ids.
    pub fn witnesses(&self) -> NodeSet {
        self.nodes.iter().filter(|node| node.witness).map(|node| node.id).collect()
    }

    /// The backend that the nodes' addresses are for.
    pub fn backend(&self) -> Backend {
        self.nodes[0].address.backend()
    }

    pub(crate) fn node_list(&self) -> NodeList {
        let second = self.nodes.iter().filter_map(|node| node.second_address);
        NodeList {
            nodes: self.nodes.iter().map(NodeConfig::to_abi).collect(),
            second_link: second.map(address::to_abi).collect(),
        }
    }

    /// The `Reconfigure` request, without its arrays.
    pub(crate) fn to_reconfigure(&self) -> uapi::Reconfigure {
        // The longest lease and timeout are far below the limit of these fields.
        uapi::Reconfigure {
            tie_breaker: self.tie_breaker,
            heartbeat_us: self.heartbeat.as_micros() as u32,
            lease_us: self.lease.as_micros() as u32,
            watchdog_ms: self.watchdog().map_or(0, |it| it.timeout.as_millis() as u32),
            ..FromZeros::new_zeroed()
        }
    }

    /// The part of the `Up` request that is the same on all nodes, without its arrays.
    pub(crate) fn to_up(&self) -> uapi::Up {
        let charter = self.to_reconfigure();
        uapi::Up {
            name: self.encoded_name,
            tie_breaker: charter.tie_breaker,
            heartbeat_us: charter.heartbeat_us,
            lease_us: charter.lease_us,
            watchdog_ms: charter.watchdog_ms,
            mtu: self.mtu,
            ..FromZeros::new_zeroed()
        }
    }
}

impl FromStr for Config {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let position = |offset: usize| {
            let before = text.get(..offset)?;
            let line = before.rsplit('\n').next()?;
            Some((before.matches('\n').count() + 1, line.chars().count() + 1))
        };
        file::parse(text).map_err(|parse_error| ConfigError::Invalid {
            position: parse_error.span.and_then(|span| position(span.start)),
            message: parse_error.message,
        })
    }
}
