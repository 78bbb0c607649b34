//! The nodes of one configuration, and what they agree on.

use std::sync::{Arc, Mutex};

use anyhow::{ensure, Result};
use hidra_lab::{mac_address, Builder, Lab, State};

use crate::ledger::Ledger;
use crate::{eventually, Node, Status};

/// A cluster's heartbeat and lease.
#[derive(Clone, Copy, Debug)]
pub enum Timing {
    /// The default preset, under which a busy host may cause a view change.
    Default,
    /// These, in milliseconds.
    #[allow(missing_docs)]
    Millis { heartbeat: u32, lease: u32 },
}

impl Timing {
    /// A lease that outlasts any stall of a working host: views change only when a test says so.
    pub const PATIENT: Self = Self::Millis { heartbeat: 50, lease: 2000 };
}

/// Nodes with the ids 1 to N and one vote each, either on guests or in namespaces.
pub struct Cluster {
    lab: Arc<Lab>,
    size: usize,
    timing: Timing,
    /// What the names of its namespaces begin with, if it is not on guests.
    pub(crate) namespaces: Option<String>,
    pub(crate) ledger: Mutex<Ledger>,
}

impl Cluster {
    /// Boots a lab, and forms a cluster in which guest I is node I.
    pub fn boot(builder: Builder, timing: Timing) -> Result<Self> {
        let lab = Arc::new(builder.bare().boot()?);
        let cluster = Self::new(Arc::clone(&lab), lab.nodes().count(), timing, None);
        cluster.restore()?;
        Ok(cluster)
    }

    pub(crate) fn new(
        lab: Arc<Lab>,
        size: usize,
        timing: Timing,
        namespaces: Option<String>,
    ) -> Self {
        Self { lab, size, timing, namespaces, ledger: Mutex::new(Ledger::new(size)) }
    }

    /// The guests and their switch.
    pub fn lab(&self) -> &Arc<Lab> {
        &self.lab
    }

    /// One node.
    pub fn node(&self, id: usize) -> Node<'_> {
        Node { cluster: self, id }
    }

    /// All nodes, whatever their state.
    pub fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        (1..=self.size).map(|id| self.node(id))
    }

    /// Waits until exactly these nodes, by rising id, are in one open view. Returns the master's status.
    pub fn agree(&self, ids: &[usize]) -> Result<Status> {
        eventually(&format!("an open view of {ids:?}"), || {
            let mut agreed: Option<Status> = None;
            for &id in ids {
                let status = self.node(id).status()?;
                let view = agreed.get_or_insert_with(|| status.clone()).view;
                if !(status.open && status.view == view && status.ids() == ids) {
                    return Ok(None);
                }
            }
            Ok(agreed)
        })
    }

    /// Waits until all nodes are in one open view.
    pub fn agree_on_all(&self) -> Result<Status> {
        self.agree(&Vec::from_iter(1..=self.size))
    }

    /// Undoes every fault of a cluster on guests, and waits until it is whole.
    pub fn restore(&self) -> Result<Status> {
        ensure!(self.namespaces.is_none(), "only a cluster on guests can be restored");
        self.lab.switch().heal();
        self.lab.on_each(|id| self.revive(id))?;
        self.agree_on_all()
    }

    /// Gets one guest running and its node up, and leaves the network as it is.
    pub fn revive(&self, id: usize) -> hidra_lab::Result<()> {
        let lab = &self.lab;
        match lab.state(id)? {
            State::Stopped => lab.power_on(id)?,
            _ => lab.resume(id)?,
        }
        let (config, up) = (self.config_file(), self.node(id).up_command());
        let script = format!(
            "[ -e /dev/hidra ] || insmod /lib/modules/hidra.ko
            [ -e {config} ] || {{ {}; }}
            case $(hidractl status --json) in *'\"state\":\"down\"'*) {up}; esac",
            self.init_script()
        );
        lab.sh(id, &script).map(drop)
    }

    /// The path of the configuration in the guests.
    pub fn config_file(&self) -> String {
        format!("/etc/hidra/{}.toml", self.namespaces.as_deref().unwrap_or("hidra"))
    }

    /// Checks the history of every node for safety.
    pub fn audit(&self) -> Result<()> {
        self.nodes().try_for_each(|node| node.history().map(drop))
    }

    /// Prints what the nodes have to say, for a test that failed.
    pub(crate) fn testify(&self) {
        for node in self.nodes().take(5) {
            let script = "exec 2>&1; hidractl status; hidractl history | tail -n 30";
            let text = node.run(script).map_or_else(|error| error.to_string(), |it| it.stdout);
            eprintln!("--- {}, node {} ---\n{text}", self.config_file(), node.id);
        }
    }

    /// The commands that write the configuration.
    pub(crate) fn init_script(&self) -> String {
        let (config, mtu) = (self.config_file(), "$(cat /sys/class/net/eth0/mtu)");
        let addresses = Vec::from_iter((1..=self.size).map(mac_address)).join(" ");
        let init = format!(
            "hidractl init --config {config} --name lab --interface eth0 --mtu {mtu} {addresses}"
        );
        match self.timing {
            Timing::Default => init,
            Timing::Millis { heartbeat, lease } => format!(
                r#"{init}; sed -i 's/^preset.*/heartbeat = "{heartbeat}ms"\nlease = "{lease}ms"/' {config}"#
            ),
        }
    }
}
