//! The master: it has a view accepted, commits it, leads it through its steps and watches it.

use super::{Monitor, Phase};
use crate::config::Timing;
use crate::host::{Boxed, NoMemory};
use crate::node::{Identity, NodeId, NodeSet, PerNode};
use crate::time::{Instant, Span};
use crate::view::{Ballot, Cause};
use crate::wire::control::{Barrier, ViewRef};

/// What the members have reported about the master's view.
#[cfg_attr(not(MODULE), derive(Clone, Debug, PartialEq, Eq, Hash))]
pub(super) struct Progress {
    accepted: NodeSet,
    durable: NodeSet,
    next_steps: Boxed<PerNode<u16>>,
    /// The members that have yet to pass the barrier.
    working: NodeSet,
}

impl Progress {
    pub(super) fn new() -> Result<Self, NoMemory> {
        let (none, next_steps) = (NodeSet::EMPTY, PerNode::boxed()?);
        Ok(Self { accepted: none, durable: none, next_steps, working: none })
    }
}

impl Monitor {
    pub(super) fn on_setmem(
        &mut self,
        now: Instant,
        sender: Identity,
        wait: Span,
        view: ViewRef<'_>,
    ) {
        if sender == view.ballot.beginner && view.master() == Some(self.me) && self.may_accept(view)
        {
            view.copy_to(&mut self.accepted);
            self.propose(now.plus(wait.min(Timing::MAX_LEASE.times(2))));
        }
    }

    /// Asks the members to accept the view that this node has just accepted as its master.
    pub(super) fn propose(&mut self, commit_at: Instant) {
        self.enter(Phase::Proposing { commit_at });
        self.note_accepted();
        self.silence.fill(0);
        (self.progress.accepted, self.progress.durable) = (NodeSet::of(self.me.id), NodeSet::EMPTY);
        self.progress.next_steps.fill(0);
        self.progress.working = self.accepted.members;
    }

    /// ENDS, ENDP, or their repetition in ECHO.
    pub(super) fn on_progress(
        &mut self,
        now: Instant,
        sender: Identity,
        ballot: Ballot,
        next_step: u16,
        durable: bool,
    ) {
        if !self.is_master() || !self.is_from_member(sender, ballot) {
            return;
        }
        self.silence[sender.id] = 0;
        if self.phase == Phase::Leading {
            return self.pass_barrier(sender.id, next_step);
        }
        self.progress.accepted.insert(sender.id);
        if durable {
            self.progress.durable.insert(sender.id);
        }
        self.try_commit(now);
    }

    /// Commits once every member has accepted the view, a quorum will remember it, and nobody
    /// outside it can still serve.
    pub(super) fn try_commit(&mut self, now: Instant) {
        let Phase::Proposing { commit_at } = self.phase else { return };
        if self.is_durable(now) {
            self.progress.durable.insert(self.me.id);
        }
        if self.progress.accepted == self.accepted.members
            && self.charters.is_quorum(self.progress.durable)
            && now >= commit_at
        {
            self.install(Phase::Leading);
            self.grants.reset(now, self.installed.members.without(self.me.id));
            if self.charters.settle() {
                self.observe_charters(now);
            }
            if self.phase == Phase::Leading {
                self.due.step = true;
                self.start_renewal(now);
            }
        }
    }

    /// Notes that `id` has no work before `next_step`. Steps that nobody has are skipped.
    pub(super) fn pass_barrier(&mut self, id: NodeId, next_step: u16) {
        let Progress { next_steps, working, .. } = &mut self.progress;
        next_steps[id] = next_steps[id].max(next_step);
        if next_step > self.barrier.step && working.remove(id) && working.is_empty() {
            let members = self.installed.members;
            let step = members.into_iter().map(|id| next_steps[id]).min().unwrap_or(Barrier::OPEN);
            *working = members.filter(|id| next_steps[id] == step);
            self.barrier = Barrier { step, slowest: Some(id) };
            self.due.step = true;
        }
    }

    pub(super) fn keep_leading(&mut self, now: Instant) {
        let silent = self.silent(self.accepted.members);
        if let Some(first) = silent.first() {
            self.reconfigure(now, Cause::Silence(first), silent);
        } else if let Some(joiner) = self.joiner_for_quorum() {
            self.take_over(now, Cause::Join(joiner), self.accepted.members | self.joiners.all());
        } else if self.phase != Phase::Leading {
            self.due.phase_message = true;
            if self.progress.accepted == self.accepted.members
                && !self.charters.is_quorum(self.progress.durable)
            {
                self.extend(now);
            }
        } else if let Some(joiner) = self.joiners.first_admissible() {
            // On a heartbeat rather than on the JOIN, so that one view admits a whole batch.
            self.reconfigure(now, Cause::Join(joiner), NodeSet::EMPTY);
        } else {
            self.start_renewal(now);
            self.tick_ring(now);
        }
    }

    /// A joiner whose disk may complete a quorum, while a member's is stalled. It is tried once,
    /// since each try starts the writes again.
    fn joiner_for_quorum(&self) -> Option<NodeId> {
        let stalled = self.phase != Phase::Leading
            && self.age >= self.patience().saturating_mul(2)
            && !matches!(self.accepted.cause, Cause::Join(_));
        self.joiners.all().minus(self.accepted.members).first().filter(|_| stalled)
    }

    /// A member that promised a higher round can never again answer for this view. Says whether
    /// `sender` is such a one, and then asks for a view that it can follow.
    pub(super) fn resync_with(&mut self, now: Instant, sender: Identity, round: u32) -> bool {
        let lost =
            self.is_master() && self.accepted.lists(sender) && round > self.accepted.number();
        if lost {
            self.reconfigure(now, Cause::Resync(sender.id), NodeSet::EMPTY);
        }
        lost
    }

    pub(super) fn is_master(&self) -> bool {
        matches!(self.phase, Phase::Proposing { .. } | Phase::Leading)
    }

    pub(super) fn is_from_member(&self, sender: Identity, ballot: Ballot) -> bool {
        ballot == self.accepted.ballot && self.accepted.lists(sender)
    }
}
