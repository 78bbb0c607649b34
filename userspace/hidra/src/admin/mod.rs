//! Operating a node: its configuration file, its keys, starting it and changing its charter.

pub mod config;
pub mod keys;
mod local;
mod reconfigure;
mod state_file;
mod up;
mod watchdog;

use self::config::Config;
use self::keys::Keys;
pub use self::local::Interface;
pub use self::up::{Started, UpOptions};
use crate::{Node, Result};

/// The calls that take a configuration or keys. Those that change the node need
/// `CAP_NET_ADMIN`.
impl Node {
    /// Starts the node with the configuration's key file and watchdog, creating its state file if
    /// need be. It runs until [`Node::down`], whatever becomes of this process, and joins a view
    /// when it can.
    pub fn up(&self, config: &Config, options: &UpOptions) -> Result<Started> {
        up::up(self, config, options)
    }

    /// Replaces this node's keys. It takes frames made with any of them, and sends with the newest
    /// that the others hold too.
    pub fn set_keys(&self, keys: &Keys) -> Result<()> {
        keys::set(self, keys)
    }

    /// Checks that `config` is for this running node's cluster, and changes nothing that only
    /// [`up`](Self::up) can: the kind of address, the number of links, or whether there are keys.
    pub fn check_fit(&self, config: &Config) -> Result<()> {
        reconfigure::check_fit(self, config)
    }

    /// Gives this node the others' addresses, and proposes the configuration's charter if it is
    /// not the one in force. It does not wait: the change is over once
    /// [`charter_pending`](crate::Status::charter_pending) is false, and it took effect if
    /// [`charter_differs`](crate::Status::charter_differs) is too. A refusal changes nothing.
    /// A charter that the cluster has moved on from is refused.
    pub fn reconfigure(&self, config: &Config) -> Result<()> {
        reconfigure::propose(self, config, hidra_uapi::RECONFIGURE_FORWARD_ONLY)
    }

    /// Like [`reconfigure`](Self::reconfigure), for an operator who means to go back.
    pub fn revert(&self, config: &Config) -> Result<()> {
        reconfigure::propose(self, config, 0)
    }
}
