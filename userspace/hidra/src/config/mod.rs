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

pub use self::address::{AddressError, NodeAddress};
use crate::time::serialize_nanos;
use crate::{Backend, NodeId, NodeSet};

/// Where the file is, unless a program is told otherwise.
pub const DEFAULT_PATH: &str = "/etc/hidra/hidra.toml";
/// The default of `state_dir`.
pub const DEFAULT_STATE_DIR: &str = "/var/lib/hidra";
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
    /// Its address.
    pub address: NodeAddress,
    /// Its weight in a quorum.
    pub votes: u8,
    /// Its private interface: its own setting, or else the file's.
    pub interface: Option<String>,
}

impl NodeConfig {
    pub(crate) fn to_abi(&self) -> uapi::NodeEntry {
        let mut address = [0; 16];
        let mut udp_port = 0;
        match self.address {
            NodeAddress::Mac(mac) => address[..mac.len()].copy_from_slice(&mac),
            NodeAddress::Udp(udp) => {
                address = match udp.ip() {
                    IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
                    IpAddr::V6(ip) => ip.octets(),
                };
                udp_port = udp.port().into();
            }
        }
        uapi::NodeEntry { id: self.id, votes: self.votes.into(), address, udp_port, flags: 0 }
    }
}

/// A checked configuration, with its defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Config {
    name: String,
    #[serde(skip)]
    encoded_name: [u8; uapi::NAME_BYTES],
    mtu: u32,
    tie_breaker: NodeId,
    port_group: Option<String>,
    state_dir: PathBuf,
    #[serde(rename = "heartbeat_ns", serialize_with = "serialize_nanos")]
    heartbeat: Duration,
    #[serde(rename = "lease_ns", serialize_with = "serialize_nanos")]
    lease: Duration,
    nodes: Vec<NodeConfig>,
}

impl Config {
    /// Reads and checks a file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let mut bytes = Vec::new();
        match File::open(path).and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
            Ok(length) if length as u64 > MAX_FILE_BYTES => Err(ConfigError::TooLarge),
            Ok(_) => String::from_utf8(bytes).map_err(|_| ConfigError::NotUtf8)?.parse(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(ConfigError::Missing),
            Err(error) => Err(ConfigError::Unreadable(error)),
        }
    }

    /// The cluster's name.
    pub fn name(&self) -> &str {
        &self.name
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

    /// The nodes, by rising id. There is at least one.
    pub fn nodes(&self) -> &[NodeConfig] {
        &self.nodes
    }

    /// The nodes' ids.
    pub fn node_ids(&self) -> NodeSet {
        self.nodes.iter().map(|node| node.id).collect()
    }

    /// The backend that the nodes' addresses are for.
    pub fn backend(&self) -> Backend {
        self.nodes[0].address.backend()
    }

    /// The part of the `Up` request that is the same on all nodes.
    pub(crate) fn to_abi(&self) -> uapi::Up {
        uapi::Up {
            name: self.encoded_name,
            tie_breaker: self.tie_breaker,
            // The longest lease is far below the limit of these fields.
            heartbeat_us: self.heartbeat.as_micros() as u32,
            lease_us: self.lease.as_micros() as u32,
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
        file::parse(text).map_err(|flaw| ConfigError::Invalid {
            position: flaw.span.and_then(|span| position(span.start)),
            message: flaw.message,
        })
    }
}
