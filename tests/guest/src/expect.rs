//! What must not have happened to a cluster, and what must come back.

use std::time::Duration;

use anyhow::{ensure, Result};

use crate::{eventually, Cluster, Node, Path, Status};

impl Cluster {
    /// Fails if any node has been in a view after that of `before`.
    pub fn expect_no_view_change(&self, before: &Status) -> Result<()> {
        for id in before.ids() {
            let status = self.node(id).status()?;
            let has_lasted = status.view == before.view && status.members == before.members;
            ensure!(has_lasted, "view {} did not last: {status:?}", before.view);
        }
        Ok(())
    }

    /// Fails unless each of `ids` has been a member without a break since `before`.
    pub fn expect_no_exclusion(&self, before: &Status, ids: &[usize]) -> Result<()> {
        for &observer in ids {
            let status = self.node(observer).status()?;
            for &id in ids {
                let has_stayed = status.members.contains(&before.member(id));
                ensure!(
                    has_stayed,
                    "node {id} was excluded after view {}: {status:?}",
                    before.view
                );
            }
        }
        Ok(())
    }

    /// Waits until every path on every link carries full frames both ways.
    pub fn await_sound_paths(&self) -> Result<()> {
        let count = (self.nodes().count() - 1) * self.lab().links().len();
        self.nodes().try_for_each(|node| {
            eventually(&format!("all {count} paths of node {} to work", node.id), || {
                let sound = node.paths()?.into_iter().filter(Path::is_sound).count();
                Ok((sound == count).then_some(()))
            })
        })
    }
}

impl Node<'_> {
    /// Lets a member beat for `span`. Unlike a sleep, it takes longer if the host stalls the guest.
    pub fn beat_for(&self, span: Duration) -> Result<()> {
        let beats = span.as_nanos() as u64 / self.status()?.heartbeat_ns;
        self.await_growth("/sent/ping", beats)
    }
}
