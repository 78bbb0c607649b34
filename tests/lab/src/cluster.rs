//! Making a cluster of the guests, by the commands that an operator would type.

use std::time::Duration;

use crate::{mac_address, Lab, Preset, Result};

const FORMING_TIMEOUT: Duration = Duration::from_secs(60);

/// Lets `hidractl wait` time out first, since it can say why.
const WAIT_MARGIN: Duration = Duration::from_secs(30);

impl Lab {
    /// Has every guest join, and waits until each sees all the others.
    pub fn form_cluster(&self) -> Result<()> {
        self.on_each(|node| self.join(node))?;
        self.on_each(|node| self.wait_for_members(node, self.options.nodes, FORMING_TIMEOUT))?;
        Ok(())
    }

    /// Loads, configures and brings up one node. Waits for no view, as there may be no quorum.
    pub fn join(&self, node: usize) -> Result<()> {
        self.load_module(node)?;
        self.configure(node)?;
        self.bring_up(node)
    }

    /// Loads `hidra.ko`.
    pub fn load_module(&self, node: usize) -> Result<()> {
        self.exec(node, &["insmod", "/lib/modules/hidra.ko"])?.success().map(drop)
    }

    /// Writes `/etc/hidra/hidra.toml`, in which guest I is node I.
    pub fn configure(&self, node: usize) -> Result<()> {
        let preset = match self.options.preset {
            Preset::Default => "default",
            Preset::Fast => "fast",
        };
        let init = ["hidractl", "init", "--name", "lab", "--interface", "eth0", "--preset", preset];
        let mut argv = init.map(String::from).to_vec();
        if let Some(mtu) = self.options.mtu {
            argv.extend(["--mtu".into(), mtu.to_string()]);
        }
        argv.extend(self.nodes().map(mac_address));
        self.exec(node, &argv)?.success().map(drop)
    }

    /// Runs `hidractl up`.
    pub fn bring_up(&self, node: usize) -> Result<()> {
        self.exec(node, &["hidractl", "up"])?.success().map(drop)
    }

    /// Waits until a node is in an open view of exactly `members`.
    pub fn wait_for_members(&self, node: usize, members: usize, timeout: Duration) -> Result<()> {
        let (members, seconds) = (members.to_string(), timeout.as_secs_f64().ceil().to_string());
        let argv = ["hidractl", "wait", "--members", &members, "--timeout", &seconds];
        self.exec_within(node, &argv, timeout + WAIT_MARGIN)?.success().map(drop)
    }
}
