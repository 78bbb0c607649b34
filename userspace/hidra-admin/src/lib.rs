//! Operating a HIDRA node: its configuration file, its keys, starting it and changing its charter.
//!
//! Programs that only use a running node need just the `hidra` crate. This one adds the methods of
//! [`Admin`] to its [`Node`], and reports failures as its [`Error`](hidra::Error).
//!
//! ```no_run
//! use hidra::Node;
//! use hidra_admin::config::{Config, DEFAULT_PATH};
//! use hidra_admin::{Admin, UpOptions};
//!
//! let config = Config::load(DEFAULT_PATH)?;
//! let started = Node::open()?.up(&config, &UpOptions::default())?;
//! println!("node {} is up", started.node);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(unsafe_code)]

pub mod config;
pub mod keys;
mod local;
mod reconfigure;
mod state_file;
#[allow(unsafe_code)]
mod sys;
mod up;
mod watchdog;

use hidra::{Node, Result};

use self::config::Config;
use self::keys::Keys;
pub use self::local::Interface;
pub use self::up::{Started, UpOptions};

/// The calls on a [`Node`] that take a configuration or keys. Those that change the node need
/// `CAP_NET_ADMIN`.
pub trait Admin {
    /// Starts the node with the configuration's key file and watchdog, creating its state file if
    /// need be. It runs until [`Node::down`], whatever becomes of this process, and joins a view
    /// when it can.
    fn up(&self, config: &Config, options: &UpOptions) -> Result<Started>;

    /// Replaces this node's keys. It takes frames made with any of them, and sends with the newest
    /// that the others hold too.
    fn set_keys(&self, keys: &Keys) -> Result<()>;

    /// Checks that `config` is for this running node's cluster, and changes nothing that only
    /// [`up`](Self::up) can: the kind of address, the number of links, or whether there are keys.
    fn check_fit(&self, config: &Config) -> Result<()>;

    /// Gives this node the others' addresses, and proposes the configuration's charter if it is
    /// not the one in force. It does not wait: the change is over once
    /// [`charter_pending`](hidra::Status::charter_pending) is false, and it took effect if
    /// [`charter_differs`](hidra::Status::charter_differs) is too. A refusal changes nothing.
    /// A charter that the cluster has moved on from is refused.
    fn reconfigure(&self, config: &Config) -> Result<()>;

    /// Like [`reconfigure`](Self::reconfigure), for an operator who means to go back.
    fn revert(&self, config: &Config) -> Result<()>;
}

impl Admin for Node {
    fn up(&self, config: &Config, options: &UpOptions) -> Result<Started> {
        up::up(self, config, options)
    }

    fn set_keys(&self, keys: &Keys) -> Result<()> {
        keys::set(self, keys)
    }

    fn check_fit(&self, config: &Config) -> Result<()> {
        reconfigure::check_fit(self, config)
    }

    fn reconfigure(&self, config: &Config) -> Result<()> {
        reconfigure::propose(self, config, hidra_uapi::RECONFIGURE_FORWARD_ONLY)
    }

    fn revert(&self, config: &Config) -> Result<()> {
        reconfigure::propose(self, config, 0)
    }
}
