//! Everything that the nodes have reported, checked for safety. It outlives their crashes.

use std::collections::BTreeMap;

use anyhow::{ensure, Result};

use crate::{Event, Member, Status};

pub(crate) struct Checker {
    /// How many nodes are configured. A quorum is judged as if each had one vote.
    nodes: usize,
    /// The node that breaks a tie, from each of these views on.
    tie_breakers: BTreeMap<u32, usize>,
    ids: BTreeMap<u32, Vec<usize>>,
    members: BTreeMap<u32, Vec<Member>>,
    /// Each node's latest open view, and its incarnation there.
    latest: BTreeMap<usize, (u32, u32)>,
}

impl Checker {
    pub fn new(nodes: usize) -> Self {
        let (ids, members, latest) = Default::default();
        Self { nodes, tie_breakers: [(0, 1)].into(), ids, members, latest }
    }

    pub fn record_status(&mut self, status: &Status) -> Result<()> {
        let &Status { node, view, incarnation, .. } = status;
        if !status.open {
            return Ok(());
        }
        self.record_view(view, &status.ids())?;
        let members = self.members.entry(view).or_insert_with(|| status.members.clone());
        ensure!(*members == status.members, "view {view} was {members:?}, but is now {status:?}");
        ensure!(status.quorate, "a node serves without a lease: {status:?}");
        ensure!(status.master == status.ids().first().copied(), "wrong master: {status:?}");
        let is_this_node = |it: &Member| (it.id, it.incarnation) == (node, incarnation);
        ensure!(members.iter().any(is_this_node), "a node is not in its own view: {status:?}");

        let before = self.latest.insert(node, (view, incarnation)).unwrap_or_default();
        ensure!(
            view >= before.0 && incarnation >= before.1,
            "view and incarnation went back from {before:?}: {status:?}"
        );
        Ok(())
    }

    /// Takes note of a new charter, from a status in its first view.
    pub fn record_charter(&mut self, status: &Status) {
        self.tie_breakers.insert(status.view, status.tie_breaker);
    }

    pub fn record_history(&mut self, history: &[Event]) -> Result<()> {
        let mut previous = 0;
        for event in history {
            if let Event::View(change) = event {
                ensure!(change.view > previous, "{change:?} followed view {previous}");
                self.record_view(change.view, &change.members)?;
                previous = change.view;
            }
        }
        Ok(())
    }

    fn record_view(&mut self, view: u32, ids: &[usize]) -> Result<()> {
        let known = self.ids.entry(view).or_insert_with(|| ids.to_vec());
        ensure!(known == ids, "view {view} has both {known:?} and {ids:?}");
        let tie_breaker = self.tie_breakers.range(..=view).next_back().map(|(_, id)| id);
        let half_votes =
            2 * ids.len() + usize::from(tie_breaker.is_some_and(|id| ids.contains(id)));
        ensure!(half_votes > self.nodes, "view {view} has no quorum in {ids:?}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(node: usize, view: u32, ids: &[usize], incarnation: u32) -> Status {
        Status {
            node,
            incarnation,
            view,
            quorate: true,
            open: true,
            master: Some(ids[0]),
            members: ids.iter().map(|&id| Member { id, incarnation, joined: 1 }).collect(),
            ..Status::default()
        }
    }

    #[test]
    fn each_kind_of_violation_is_caught() {
        let after_view_5 = |status| {
            let mut checker = Checker::new(4);
            checker.record_status(&open(1, 5, &[1, 2], 2)).unwrap();
            checker.record_status(&status).map_err(|error| error.to_string())
        };
        assert_eq!(after_view_5(open(2, 6, &[2, 3, 4], 2)), Ok(()));
        for (status, complaint) in [
            (open(2, 5, &[2, 3, 4], 2), "has both"),
            (open(2, 5, &[1, 2], 3), "but is now"),
            (open(3, 6, &[3, 4], 2), "no quorum"),
            (open(3, 6, &[1, 2], 2), "its own view"),
            (open(1, 4, &[1, 2], 2), "went back"),
            (open(1, 6, &[1, 2], 1), "went back"),
        ] {
            assert!(after_view_5(status).unwrap_err().contains(complaint), "{complaint}");
        }
    }
}
