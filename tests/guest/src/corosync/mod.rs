//! Corosync and `hidra-corosync` on guests, with Debian's libraries, tools and Pacemaker above them.
//!
//! Node N is `nodeN`, at 10.0.0.N on the cluster's own network.

mod client;
mod pacemaker;
mod stock;

use anyhow::Result;
use hidra_lab::{until, Lab, Process};

pub use self::client::Client;
pub use self::pacemaker::{connect_fencing, Pacemaker, ADDRESS};
pub use self::stock::install;
use crate::services::spawn;
use crate::PATIENCE;

const LOG: &str = "/tmp/stack.log";

/// What serves the libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stack {
    /// Debian's daemon, with these settings of its `totem` and `system` sections.
    Corosync(&'static str, &'static str),
    /// `hidra-corosync`.
    Hidra,
}

/// A `corosync.conf`. `totem` and `system` have those sections' settings that differ from the defaults.
pub fn configuration(totem: &str, system: &str) -> String {
    let node = |id| format!("node {{\nname: node{id}\nnodeid: {id}\nring0_addr: 10.0.0.{id}\n}}\n");
    format!(
        "totem {{\nversion: 2\ncluster_name: lab\n{totem}\n}}
        system {{\n{system}\n}}
        logging {{\nto_stderr: no\nto_syslog: no\n}}
        quorum {{\nprovider: corosync_votequorum\n}}
        nodelist {{\n{}}}\n",
        [1, 2, 3].map(node).concat()
    )
}

/// Runs a script that must succeed, in the Debian tree if the guest has one.
pub fn sh(lab: &Lab, id: usize, script: &str) -> Result<String> {
    Ok(spawn(lab, id, script)?.wait(PATIENCE)?.success()?)
}

/// Waits until a node's daemon has a ring of so many.
pub fn await_ring(lab: &Lab, id: usize, size: usize) -> Result<()> {
    let look = format!("corosync-quorumtool | grep -x 'Nodes: *{size}'");
    until(&format!("a ring of {size} on node {id}"), || Ok(sh(lab, id, &look).is_ok()))
}

/// Runs a scenario, and shows the end of the daemons' logs and of these others if it fails.
pub fn showing_logs(lab: &Lab, others: &str, scenario: impl FnOnce() -> Result<()>) -> Result<()> {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(scenario));
    for id in lab.nodes().filter(|_| !matches!(outcome, Ok(Ok(())))) {
        let logs = sh(lab, id, &format!("tail -n 60 {LOG} {others} 2>&1 || true"));
        eprintln!("--- logs of node {id} ---\n{}", logs.unwrap_or_default());
    }
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Stack {
    /// Readies a guest that has booted, and starts the daemon there. Returns once that answers.
    pub fn start(self, lab: &Lab, id: usize) -> Result<Process> {
        let (command, file) = match self {
            Self::Corosync(totem, system) => ("corosync -f", configuration(totem, system)),
            Self::Hidra => ("hidra-corosync", configuration("", "")),
        };
        let names = r#"s/^id = \(.\)$/&\nname = "node\1"\nip = "10.0.0.\1"/"#;
        let preparation = format!(
            "ip address replace 10.0.0.{id}/24 dev eth0
            mkdir -p /dev/shm /etc/corosync /var/lib/corosync
            grep -q /dev/shm /proc/mounts || mount -t tmpfs none /dev/shm
            rm -rf /dev/shm/qb-*
            echo '{file}' >/etc/corosync/corosync.conf
            grep -q ^ip /etc/hidra/hidra.toml || {{ sed -i '{names}' /etc/hidra/hidra.toml; sync; }}"
        );
        sh(lab, id, &preparation)?;
        let daemon = spawn(lab, id, &format!("exec {command} >>{LOG} 2>&1"))?;
        until("the daemon", || Ok(sh(lab, id, "corosync-cmapctl -g totem.cluster_name").is_ok()))?;
        Ok(daemon)
    }

    /// Starts it on all nodes, and waits for their ring.
    pub fn start_all(self, lab: &Lab) -> Result<Vec<Process>> {
        let daemons = lab.nodes().map(|id| self.start(lab, id)).collect::<Result<Vec<_>>>()?;
        lab.nodes().try_for_each(|id| await_ring(lab, id, daemons.len())).map(|()| daemons)
    }
}
