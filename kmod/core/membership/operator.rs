//! The requests by which an operator changes a running node, or looks at its links.

use super::{Membership, Run};
use crate::charter::Charter;
use crate::errno::{only_flags, Errno};
use crate::link::Links;
use crate::node::{NodeId, NodeSet};
use crate::time::Instant;
use crate::uapi;
use crate::wire::{Keyring, SessionParams};

impl Membership {
    /// Answers `SetKeys`.
    pub fn set_keys(
        &mut self,
        now: Instant,
        request: &mut uapi::SetKeys,
        keys: &[uapi::Key],
    ) -> Result<(), Errno> {
        only_flags(request.flags | request.reserved, 0)?;
        request.node = 0;
        let (keys, run) = (Keyring::new(keys)?, self.running()?);
        let session_params = run.codec.session_params();
        if keys.is_empty() || session_params.keys.is_empty() {
            return Err(Errno::Invalid);
        }
        refuse_for(run.prober.cut_off_by(&keys), Errno::Busy, &mut request.node)?;
        run.prober.handle_keys(now, &keys);
        let renewed = SessionParams { keys, ..*session_params };
        run.codec.renew(&renewed);
        Ok(())
    }

    /// Answers `Reconfigure`, but for the addresses.
    pub fn reconfigure(
        &mut self,
        now: Instant,
        request: &mut uapi::Reconfigure,
        nodes: &[uapi::NodeEntry],
    ) -> Result<(), Errno> {
        only_flags(request.flags, uapi::RECONFIGURE_FORWARD_ONLY)?;
        only_flags(request.reserved, 0)?;
        request.node = 0;
        let (charter, run) = (Charter::from_request(request, nodes)?, self.running()?);
        if run.prober.links != Links::with_second(request.second_link != 0) {
            return Err(Errno::Invalid);
        }
        if request.flags & uapi::RECONFIGURE_FORWARD_ONLY != 0 && run.goes_back(&charter) {
            return Err(Errno::Stale);
        }
        run.check_members(now, &charter, &mut request.node)?;
        run.monitor.propose_charter(now, &charter)?;
        *run.wanted = charter;
        self.settle(now);
        Ok(())
    }

    /// Answers `ForceQuorum`.
    pub fn force_quorum(&mut self, now: Instant, request: &uapi::ForceQuorum) -> Result<(), Errno> {
        only_flags(request.flags | request.reserved, 0)?;
        self.running()?.monitor.force_quorum(now, NodeSet(request.survivors.into()))?;
        self.settle(now);
        Ok(())
    }

    /// Answers `LinkList`.
    pub fn link_entries(&self, now: Instant) -> impl Iterator<Item = uapi::LinkEntry> + '_ {
        self.run.iter().filter(|run| run.is_up()).flat_map(move |run| run.prober.entries(now))
    }

    fn running(&mut self) -> Result<&mut Run, Errno> {
        self.run.as_mut().filter(|run| run.is_up()).ok_or(Errno::NotMember)
    }
}

impl Run {
    /// Whether `next` is an earlier charter, or an edited copy of one that the node was given.
    fn goes_back(&self, next: &Charter) -> bool {
        let (charter_history, newest) =
            (self.monitor.charter_history(), &self.monitor.charters().target().charter);
        next != newest
            && (charter_history.has(next)
                || (charter_history.has(&self.wanted) && next.undoes(&self.wanted, newest)))
    }

    /// Checks that the present members can go on under `next`.
    fn check_members(&self, now: Instant, next: &Charter, culprit: &mut u32) -> Result<(), Errno> {
        let (monitor, current) = (&self.monitor, self.monitor.charters().charter());
        if next == current || monitor.barrier().is_none() {
            return Ok(());
        }
        // A node that joined under `next` might not know whose reset to wait for.
        if self.fence.deadline(now) != Instant::NEVER
            && monitor.charters().pending.is_none()
            && self.fence.is_weakened_by(next)
        {
            return Err(Errno::InProgress);
        }
        let staying = monitor.installed().members & next.nodes;
        let changes_role = |id| current.witnesses.contains(id) != next.witnesses.contains(id);
        refuse_for(staying.filter(changes_role).first(), Errno::Busy, culprit)?;
        let watchdog_ms = |id| match id == monitor.identity().id {
            true => self.fence.watchdog_ms,
            false => self.prober.watchdog_ms(id),
        };
        let disallowed = staying.filter(|id| !next.allows_watchdog(id, watchdog_ms(id)));
        // One that hangs while it is removed is waited for under `next`.
        let leaving = monitor.installed().members.minus(next.nodes).minus(current.witnesses);
        let slow = leaving.filter(|id| (1..watchdog_ms(id)).contains(&next.watchdog_ms));
        refuse_for((disallowed | slow).first(), Errno::NoWatchdog, culprit)
    }
}

fn refuse_for(node: Option<NodeId>, refusal: Errno, culprit: &mut u32) -> Result<(), Errno> {
    *culprit = NodeId::number_or_zero(node);
    node.map_or(Ok(()), |_| Err(refusal))
}
