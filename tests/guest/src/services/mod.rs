//! Service managers on guests, and what the host sees of their services from outside.
//!
//! The cluster has `eth0` to itself. The nodes and one outsider share 192.0.2.0/24 on `eth1`.

mod address;
mod power;
mod systemd;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use hidra_lab::{within, Builder, Lab, Process, Signal};
use hidra_services_core::{ServiceStatus, State, Status};

pub use self::address::AddressWatch;
pub use self::power::PowerSwitch;
pub use self::systemd::Systemd;
use crate::manual::REPOSITORY;
use crate::{Cluster, PATIENCE};

/// The guest that is no node.
pub const OUTSIDER: usize = 4;
const LOG: &str = "/tmp/services.log";

/// Three nodes and the outsider.
pub fn lab() -> Builder {
    Lab::builder().public_link().outsiders(1)
}

/// The same with Debian's software, which `scripts/setup/service-tree` installs.
pub fn debian_lab() -> Builder {
    lab().memory_mib(768).tree(Path::new(REPOSITORY).join("target/trees/services"))
}

/// Gives a guest its public addresses.
pub fn public_script(guest: usize) -> String {
    format!(
        "echo 0 >/proc/sys/net/ipv6/conf/eth1/accept_dad
        for nic in eth1 default; do echo 0 >/proc/sys/net/ipv6/conf/$nic/disable_ipv6; done
        /usr/bin/ip address replace 192.0.2.{guest}/24 dev eth1
        /usr/bin/ip address replace 2001:db8::{guest}/64 dev eth1
        [ -e /dev/net/tun ] || modprobe tun"
    )
}

/// Starts a script, in the Debian tree if the guest has one.
pub fn spawn(lab: &Lab, guest: usize, script: &str) -> Result<Process> {
    let enter = r#"[ ! -d /debian ] || exec chroot /debian env PATH=/usr/sbin:/usr/bin:/tmp sh -ec "$0"; exec sh -ec "$0""#;
    Ok(lab.spawn(guest, &["sh", "-c", enter, script])?)
}

/// A manager on each node.
pub struct Managers<'a> {
    cluster: &'a Cluster,
    /// What each boot runs before its manager.
    preparation: String,
    running: BTreeMap<usize, Process>,
}

impl<'a> Managers<'a> {
    /// Starts none yet.
    pub fn new(cluster: &'a Cluster, preparation: &str) -> Result<Self> {
        cluster.lab().sh(OUTSIDER, &public_script(OUTSIDER))?;
        Ok(Self { cluster, preparation: preparation.into(), running: BTreeMap::new() })
    }

    /// Writes these services' files, and starts all managers.
    pub fn start(cluster: &'a Cluster, services: &[(&str, &str)]) -> Result<Self> {
        let mut managers = Self::new(cluster, "")?;
        services
            .iter()
            .try_for_each(|(name, text)| managers.put(&format!("services/{name}.toml"), text))?;
        managers.restore().map(|()| managers)
    }

    /// Writes a file below `/etc/hidra` on all nodes.
    pub fn put(&self, path: &str, text: &str) -> Result<()> {
        let lab = self.cluster.lab();
        lab.on_each(|id| {
            lab.put(id, text.as_bytes(), &format!("/etc/hidra/{path}"), 0o600)
                .and_then(|()| lab.sh(id, "sync"))
        })?;
        Ok(())
    }

    /// Does [`spawn`] in its lab.
    pub fn spawn(&self, guest: usize, script: &str) -> Result<Process> {
        spawn(self.cluster.lab(), guest, script)
    }

    /// Runs one that must succeed.
    pub fn sh(&self, guest: usize, script: &str) -> Result<String> {
        Ok(self.spawn(guest, script)?.wait(PATIENCE)?.success()?)
    }

    /// Starts a node's manager, unless one runs there.
    pub fn revive(&mut self, id: usize) -> Result<()> {
        let is_alive = |it: &Process| {
            self.cluster
                .node(id)
                .sh(&format!("grep -q manager /proc/{0}/cmdline; kill -CONT {0}", it.pid()))
                .is_ok()
        };
        if !self.running.get(&id).is_some_and(is_alive) {
            self.cluster.node(id).sh(&public_script(id))?;
            self.sh(id, &self.preparation)?;
            self.running.insert(
                id,
                self.spawn(id, &format!("exec hidractl service manager >>{LOG} 2>&1"))?,
            );
        }
        Ok(())
    }

    /// Undoes every fault, and waits until all managers know of each other.
    pub fn restore(&mut self) -> Result<()> {
        self.cluster.restore()?;
        self.cluster.lab().nodes().try_for_each(|id| self.revive(id))?;
        self.cluster.lab().nodes().try_for_each(|id| {
            self.await_status(id, "three managers", |it| it.managers.len() == 3).map(drop)
        })
    }

    /// Sends a signal to a node's manager.
    pub fn signal(&self, id: usize, signal: Signal) {
        self.running[&id].signal(signal);
    }

    /// Kills a node's manager, and waits until it is dead.
    pub fn kill(&mut self, id: usize) -> Result<()> {
        self.signal(id, Signal::SIGKILL);
        Ok(self.running.remove(&id).context("it has none")?.wait(PATIENCE).map(drop)?)
    }

    /// Waits until a node's manager has a status that `accept` likes.
    pub fn await_status(
        &self,
        id: usize,
        what: &str,
        accept: impl Fn(&Status) -> bool,
    ) -> Result<Status> {
        let look = || {
            let output = self.spawn(id, "exec hidractl --json service")?.wait(PATIENCE)?;
            Ok(serde_json::from_str(&output.stdout).ok().filter(&accept))
        };
        within(2 * PATIENCE, &format!("{what}, on node {id}"), look)
    }

    /// The same for one service.
    pub fn await_service(
        &self,
        id: usize,
        name: &str,
        accept: impl Fn(&ServiceStatus) -> bool,
    ) -> Result<ServiceStatus> {
        let find =
            |it: &Status| it.services.iter().find(|it| it.name == name && accept(it)).cloned();
        find(&self.await_status(id, &format!("a state of {name}"), |it| find(it).is_some())?)
            .context("it was there")
    }

    /// Waits until a service runs where it is to, with a token above `after`. Returns its node and its token.
    pub fn await_run(&self, id: usize, name: &str, after: u64) -> Result<(usize, u64)> {
        let runs = |it: &ServiceStatus| {
            it.state == State::Running && it.token > Some(after) && it.node == it.target
        };
        let service = self.await_service(id, name, runs)?;
        service.node.map(|it| it as usize).zip(service.token).context("it has a node and a token")
    }

    /// Runs a scenario, and shows the managers' logs if it fails.
    pub fn run(mut self, scenario: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let outcome =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| scenario(&mut self)));
        for id in self.cluster.lab().nodes().filter(|_| !matches!(outcome, Ok(Ok(())))) {
            let log =
                self.sh(id, &format!("exec 2>&1; tail -n 40 {LOG}; hidractl service || true"));
            eprintln!("--- services of node {id} ---\n{}", log.unwrap_or_default());
        }
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
