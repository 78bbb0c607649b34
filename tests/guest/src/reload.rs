//! Changing the keys and the charter of a cluster on guests, as its operator would.

use anyhow::Result;

use crate::{eventually, Cluster, Node};

const KEY_FILE: &str = "/etc/hidra/hidra.key";

impl Cluster {
    /// Replaces the key with a new one, made on the node `maker`.
    pub fn rotate_key(&self, maker: usize) -> Result<()> {
        for (stage, key_count) in [("--rotate", 2), ("--retire", 1)] {
            let script = format!("hidractl keygen {stage} {KEY_FILE} >&2; base64 {KEY_FILE}");
            let keys = self.node(maker).sh(&script)?;
            for node in self.nodes() {
                node.sh(&format!("echo '{keys}' | base64 -d >{KEY_FILE}; sync"))?;
                reload_keys(node)?;
            }
            for node in self.nodes() {
                node.await_status("the newest key", |it| {
                    (it.key_count, it.key_in_use) == (key_count, key_count)
                })?;
            }
        }
        Ok(())
    }

    /// Has `sed` edit the configuration on every guest, and `proposer` reload it first.
    pub fn amend(&self, proposer: usize, edit: &str) -> Result<()> {
        let (config, before) = (self.config_file(), self.agree_on_all()?);
        for node in self.nodes() {
            node.sh(&format!("sed -i '{edit}' {config}; sync"))?;
        }
        // An edit may undo an earlier one.
        self.node(proposer).sh("exec hidractl reload --revert")?;
        eventually("the new charter to be in force everywhere", || {
            let charters = self.nodes().map(|node| Ok(node.status()?.charter));
            let charters = charters.collect::<Result<Vec<_>>>()?;
            Ok(charters.iter().all(|&it| it != before.charter).then_some(()))
        })?;
        let after = self.agree_on_all()?;
        self.checker.lock().unwrap().record_charter(&after);
        self.nodes().try_for_each(|node| node.sh("exec hidractl reload").map(drop))
    }
}

/// A node keeps the old key until it has heard that no member sends with it.
fn reload_keys(node: Node) -> Result<()> {
    eventually(&format!("node {} to take the keys", node.id), || {
        let output = node.run("exec hidractl reload")?;
        if output.stderr.contains("would cut off") {
            return Ok(None);
        }
        Ok(Some(output.success().map(drop)?))
    })
}
