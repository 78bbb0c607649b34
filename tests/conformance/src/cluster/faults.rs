//! Cutting a cluster's links, and stopping its daemons.

use std::sync::PoisonError;

use anyhow::{bail, ensure, Result};
use hidra::NodeId;
use nix::sys::signal::Signal;

use super::commands::inside;
use super::{Cluster, Hosts};

impl Cluster {
    /// Cuts a node off on a link, counted from 1.
    pub fn unplug(&self, id: NodeId, link: u32) -> Result<()> {
        self.set_plugged(id, link, false)
    }

    /// Undoes [`Self::unplug`].
    pub fn plug(&self, id: NodeId, link: u32) -> Result<()> {
        self.set_plugged(id, link, true)
    }

    /// Sends a signal to a node's daemon.
    pub fn signal_daemon(&self, id: NodeId, signal: Signal) -> Result<()> {
        let Hosts::Daemons { running, .. } = &self.hosts else { bail!("the module has no daemon") };
        running[id as usize - 1].signal(signal)
    }

    /// Starts a new daemon for a node whose last has ended, and brings it up.
    pub fn replace_daemon(&mut self, id: NodeId) -> Result<()> {
        self.daemons()?[id as usize - 1] = self.start_daemon(id)?;
        Ok(self.up(id)?)
    }

    fn set_plugged(&self, id: NodeId, link: u32, is_plugged: bool) -> Result<()> {
        ensure!(self.plan.is_faulty, "the plan has no faults");
        match &self.hosts {
            Hosts::Daemons { network, .. } => network.set_plugged((id, link), is_plugged),
            Hosts::Namespaces { paths, .. } => {
                let (nic, state) =
                    (format!("eth{}", link - 1), if is_plugged { "up" } else { "down" });
                let mut ip = inside(&paths[id as usize - 1], "ip")?;
                ensure!(ip.args(["link", "set", &nic, state]).status()?.success(), "ip failed");
                let mut unplugged = self.unplugged.lock().unwrap_or_else(PoisonError::into_inner);
                unplugged.retain(|&it| it != (id, link));
                unplugged.extend((!is_plugged).then_some((id, link)));
            }
        }
        Ok(())
    }
}
