//! Snapshots of a running guest, as a hypervisor takes and restores them.

use std::time::Duration;

use serde_json::json;

use crate::{disk, wait_until, Lab, Result};

const MIGRATION_TIMEOUT: Duration = Duration::from_secs(120);

impl Lab {
    /// Saves a guest's memory and disk, and lets it run on. No command may be running in it.
    pub fn snapshot(&self, node: usize) -> Result<()> {
        let guest = self.guest(node)?;
        let [memory, saved_disk] = guest.snapshot_files();
        let events = json!({ "capabilities": [{ "capability": "events", "state": true }] });
        guest.execute("migrate-set-capabilities", events)?;
        guest.execute("migrate", json!({ "uri": format!("file:{}", memory.display()) }))?;
        let is_saved =
            || Ok(guest.news(|news| std::mem::take(&mut news.has_migrated)) == Some(true));
        wait_until(&format!("the snapshot of guest {node}"), MIGRATION_TIMEOUT, is_saved)?;
        disk::copy(guest.disk(), &saved_disk)?;
        guest.execute("cont", json!({}))
    }

    /// Takes a guest back to its snapshot, with a new generation id.
    pub fn revert(&self, node: usize) -> Result<()> {
        let guest = self.guest(node)?;
        let [memory, saved_disk] = guest.snapshot_files();
        guest.kill();
        disk::copy(&saved_disk, guest.disk())?;
        guest.boot(&self.options, self.switches(), Some(&memory))
    }
}
