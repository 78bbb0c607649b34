//! The kinds of resource, and how each is started, checked and stopped.

mod address;
mod helper;
mod mount;
mod mount_table;
mod neighbours;
mod ocf;
mod probe;
mod program;
mod runner;
mod unit;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::address::Address;
pub use self::helper::run as run_helper;
pub use self::mount::Mount;
pub use self::ocf::Ocf;
pub use self::probe::Probe;
pub use self::program::Program;
pub use self::runner::{Happening, Runner};
pub use self::unit::Unit;

#[derive(Clone, Serialize, Deserialize)]
pub struct Resource {
    pub kind: Kind,
    pub start_timeout: Duration,
    pub stop_timeout: Duration,
    pub check: Check,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Kind {
    Address(Address),
    Command(Program),
    Mount(Mount),
    Unit(Unit),
    Ocf(Ocf),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Check {
    /// It follows the resource's own check.
    pub probe: Option<Probe>,
    pub interval: Duration,
    pub timeout: Duration,
    pub failures: u32,
}

/// A start has failed before it could change anything. A stop would likely fail too, and fence the node.
#[derive(Debug)]
struct NotBegun(String);

impl fmt::Display for NotBegun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NotBegun {}

impl Resource {
    /// What this node lacks for it, as far as that can be told without starting it.
    pub fn lack(&self) -> Option<String> {
        match &self.check.probe {
            Some(Probe::Command(program)) => self.kind.lack().or(program.lack()),
            _ => self.kind.lack(),
        }
    }
}

impl Kind {
    /// Whether only a stop or the machine's end takes it away.
    pub fn outlives_lease(&self) -> bool {
        !matches!(self, Self::Address(_) | Self::Command(_))
    }

    /// What no other service may have too.
    pub fn claims(&self) -> Vec<String> {
        match self {
            Self::Mount(it) => [self.to_string()]
                .into_iter()
                .chain(it.disk().map(|it| format!("the device {it}")))
                .collect(),
            Self::Address(_) | Self::Unit(_) => vec![self.to_string()],
            Self::Command(_) | Self::Ocf(_) => Vec::new(),
        }
    }

    fn lack(&self) -> Option<String> {
        match self {
            Self::Address(it) => nix::net::if_::if_nametoindex(&*it.interface)
                .is_err()
                .then(|| format!("there is no interface {}", it.interface)),
            Self::Mount(it) => {
                (!it.target.is_dir()).then(|| format!("there is no folder {}", it.target.display()))
            }
            Self::Unit(_) => (!Unit::has_systemd()).then(|| "systemd does not run".into()),
            Self::Ocf(it) => {
                (!it.path().exists()).then(|| format!("{} is not installed", it.path().display()))
            }
            Self::Command(it) => it.lack(),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(it) => write!(f, "the address {}", it.ip),
            Self::Command(it) => write!(f, "the command {}", it.words[0]),
            Self::Mount(it) => write!(f, "the mount {}", it.target.display()),
            Self::Unit(it) => write!(f, "the unit {}", it.0),
            Self::Ocf(it) => write!(f, "the agent {}:{}", it.provider, it.agent),
        }
    }
}
