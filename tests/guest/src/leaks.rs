//! Asking the debug kernel what the module has left behind.

use std::env;

use anyhow::{ensure, Result};

use crate::{eventually, Cluster, Node};

/// kmemleak reports an object once it is five seconds old, and two scans have found it the same.
const SCAN: &str = "grep -q debugfs /proc/mounts || mount -t debugfs debugfs /sys/kernel/debug
    sleep 5 &
    echo scan >/sys/kernel/debug/kmemleak
    wait
    echo scan >/sys/kernel/debug/kmemleak
    cat /sys/kernel/debug/kmemleak
    grep -q 'debug_locks: *1' /proc/lockdep_stats || echo 'lockdep has switched itself off'";

impl Cluster {
    /// With `HIDRA_SCAN_FOR_LEAKS` set, unloads the module everywhere, and fails if any memory is lost.
    pub fn scan_for_leaks(&self) -> Result<()> {
        if env::var_os("HIDRA_SCAN_FOR_LEAKS").is_none() {
            return Ok(());
        }
        self.nodes().try_for_each(|node| node.unload())?;
        let reports = self.lab().on_each(|guest| self.lab().sh(guest, SCAN))?;
        for (guest, report) in self.lab().nodes().zip(reports) {
            ensure!(report.is_empty(), "guest {guest}'s kernel complained:\n{report}");
        }
        Ok(())
    }
}

impl Node<'_> {
    /// Unloads its guest's module, as soon as the programs that were killed have let go of it.
    pub fn unload(&self) -> Result<()> {
        eventually(&format!("guest {} to unload the module", self.guest()), || {
            Ok((self.run("exec rmmod hidra")?.status == 0).then_some(()))
        })
    }
}
