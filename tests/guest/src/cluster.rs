//! The nodes of one configuration, and what they agree on.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{ensure, Result};
use hidra_lab::{agreement, mac_address, slowdown, Builder, Lab, State, Switch};

use crate::checker::Checker;
use crate::{Node, Status, PATIENCE};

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

    /// The command that puts it in a configuration that `hidractl init` wrote.
    fn edit_script(self, config: &str) -> String {
        let (heartbeat, lease) = match self {
            Self::Default if slowdown() == 1 => return "true".into(),
            Self::Default => (25, 250),
            Self::Millis { heartbeat, lease } => (heartbeat, lease),
        };
        let [heartbeat, lease] = [heartbeat, lease].map(|it| it * slowdown());
        format!(
            r#"sed -i 's/^preset.*/heartbeat = "{heartbeat}ms"\nlease = "{lease}ms"/' {config}"#
        )
    }
}

/// Nodes with the ids 1 to N and one vote each, either on guests or in namespaces.
pub struct Cluster {
    lab: Arc<Lab>,
    size: usize,
    timing: Timing,
    /// What the names of its namespaces begin with, if it is not on guests.
    pub(crate) namespaces: Option<String>,
    pub(crate) checker: Mutex<Checker>,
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
        Self { lab, size, timing, namespaces, checker: Mutex::new(Checker::new(size)) }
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
        self.agree_within(ids, PATIENCE)
    }

    /// Like [`agree`](Self::agree), with another time limit.
    pub fn agree_within(&self, ids: &[usize], limit: Duration) -> Result<Status> {
        let open_view = |it: &Status| it.open.then(|| (it.view.into(), it.ids()));
        agreement(limit, ids, |id| self.node(id).status(), open_view)
    }

    /// Waits until all nodes are in one open view.
    pub fn agree_on_all(&self) -> Result<Status> {
        self.agree(&Vec::from_iter(1..=self.size))
    }

    /// Cuts, on every link, the paths between guests that share no group.
    pub fn partition(&self, groups: &[&[usize]]) -> Result<()> {
        Ok(self.lab.switches().iter().try_for_each(|switch| switch.partition(groups))?)
    }

    /// Undoes every fault of a cluster on guests, and waits until it is whole.
    pub fn restore(&self) -> Result<Status> {
        self.repair()?;
        self.agree_on_all()
    }

    /// Undoes every fault of a cluster on guests, and has every node up.
    pub fn repair(&self) -> Result<()> {
        ensure!(self.namespaces.is_none(), "only a cluster on guests can be restored");
        self.lab.switches().iter().for_each(Switch::heal);
        for id in self.lab.nodes() {
            if self.lab.state(id)? != State::Stopped {
                self.lab.resume(id)?;
            }
        }
        self.lab.heal()?;
        self.lab.on_each(|id| self.revive(id))?;
        Ok(())
    }

    /// Gets one guest running with its NICs and its node up, and leaves the switches as they are.
    pub fn revive(&self, id: usize) -> hidra_lab::Result<()> {
        let lab = &self.lab;
        match lab.state(id)? {
            State::Stopped => lab.power_on(id)?,
            _ => lab.resume(id)?,
        }
        let edit = match lab.configure(id)? {
            true => format!("{}; sync", self.timing.edit_script(&self.config_file())),
            false => String::new(),
        };
        let script = format!(
            "{edit}
            for nic in /sys/class/net/eth[01]; do
                read flags <$nic/flags
                [ $((flags & 1)) = 1 ] || ip link set ${{nic##*/}} up
            done
            if [ -e /dev/hidra ]; then
                case $(hidractl status --json) in *'\"state\":\"down\"'*) ;; *) exit; esac
            else
                insmod /lib/modules/hidra.ko
            fi
            exec {}",
            self.node(id).up_command()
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

    /// Prints the nodes' state, for a test that failed.
    pub fn dump(&self) {
        for node in self.nodes().take(5) {
            let script =
                "exec 2>&1; hidractl status; hidractl links; hidractl stats; hidractl history | tail -n 30";
            let text = node.run(script).map_or_else(|error| error.to_string(), |it| it.stdout);
            eprintln!("--- {}, node {} ---\n{text}", self.config_file(), node.id);
            let console = self.lab.console(node.guest()).unwrap_or_default();
            let lines = Vec::from_iter(console.lines());
            eprintln!("{}", lines[lines.len().saturating_sub(10)..].join("\n"));
        }
    }

    /// The commands that write the configuration of a cluster in namespaces.
    pub(crate) fn init_script(&self) -> String {
        let (config, mtu) = (self.config_file(), "$(cat /sys/class/net/eth0/mtu)");
        let addresses = Vec::from_iter((1..=self.size).map(mac_address)).join(" ");
        format!(
            "hidractl init --config {config} --name lab --interface eth0 --mtu {mtu} {addresses}
            {}",
            self.timing.edit_script(&config)
        )
    }
}
