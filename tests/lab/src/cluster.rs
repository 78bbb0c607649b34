//! Making a cluster of the guests, by the commands that an operator would type.

use std::time::Duration;

use crate::{mac_address, slowdown, Lab, Link, Preset, Result};

/// The timeout of the guests' watchdogs, before any [`slowdown`]. It allows a lease of 2 s.
pub const WATCHDOG_TIMEOUT: Duration = Duration::from_secs(8);

const CONFIG_FILE: &str = "/etc/hidra/hidra.toml";
const KEY_FILE: &str = "/etc/hidra/hidra.key";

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

    /// Writes `/etc/hidra/hidra.toml`, in which guest I is node I, and the key that all guests
    /// share. Says whether it did: a guest that has them on its disk keeps them.
    pub fn configure(&self, node: usize) -> Result<bool> {
        let print_key =
            if self.options.insecure { "echo" } else { &format!("exec cat {KEY_FILE}") };
        let script = format!(
            "[ ! -e {CONFIG_FILE} ] || exit 0
            {} >/dev/null
            {print_key}",
            self.init_script()
        );
        let own_key = self.sh(node, &script)?;
        if own_key.is_empty() || self.options.insecure {
            return Ok(!own_key.is_empty());
        }
        let key = self.key.lock().unwrap().get_or_insert(own_key).clone();
        let script = format!(r#"printf %s "$1" >{KEY_FILE}; exec sync"#);
        self.exec(node, &["sh", "-ec", &script, "configure", &key])?.success()?;
        Ok(true)
    }

    fn init_script(&self) -> String {
        let preset = match self.options.preset {
            Preset::Default => "default",
            Preset::Fast => "fast",
        };
        let mtu = self.options.mtu.map(|mtu| format!("--mtu {mtu}")).unwrap_or_default();
        let addresses = Vec::from_iter(self.nodes().map(mac_address)).join(" ");
        let mut script = format!(
            "hidractl init --name lab --interface eth0 --preset {preset} {mtu} {addresses}"
        );
        if self.links().contains(&Link::Second) && !self.options.private_first_link {
            let addresses = Vec::from_iter(self.nodes().map(|it| Link::Second.mac_address(it)));
            script += &format!(" --second-addresses {}", addresses.join(","));
        }
        if self.options.watchdog.is_some() {
            script += &format!(" --watchdog {:?}", WATCHDOG_TIMEOUT * slowdown());
        }
        if self.options.insecure {
            script += " --insecure";
        }
        script
    }

    /// Runs `hidractl up`.
    pub fn bring_up(&self, node: usize) -> Result<()> {
        self.exec(node, &["hidractl", "up"])?.success().map(drop)
    }

    /// Waits until a node is in an open view of exactly `members`.
    pub fn wait_for_members(&self, node: usize, members: usize, timeout: Duration) -> Result<()> {
        let seconds = (timeout * slowdown()).as_secs_f64().ceil().to_string();
        let members = members.to_string();
        let argv = ["hidractl", "wait", "--members", &members, "--timeout", &seconds];
        self.exec_within(node, &argv, timeout + WAIT_MARGIN)?.success().map(drop)
    }
}
