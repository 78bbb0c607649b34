//! The membership monitor, HMM: it agrees on views, keeps their leases and orders their steps.
//!
//! ```text
//! Listening → Joining ⇄ Preparing → HandingOver ─┐
//!                ↓ ↑         └─────────→ Proposing → Leading      (master)
//!             Promised ────────────────→ Accepted  → Following    (slave)
//! ```
//!
//! Two kinds of time are kept apart. Leases, on which safety rests, use the clock. Suspicion counts
//! this node's own heartbeats, so a node that stalls does not suspect the others for what it
//! missed.
//!
//! No message is queued. Handlers mark what is due, and [`Monitor::poll_message`] renders it from
//! the state of that moment, so nothing here allocates or overflows after [`Monitor::new`].

mod beginner;
mod charter_change;
mod charter_history;
mod disk;
mod extension;
mod join;
mod lease;
mod master;
mod outbox;
mod quarantine;
mod ring;
mod slave;
mod tally;

use self::charter_change::{Gossip, ViewNumbers};
pub use self::charter_history::CharterHistory;
use self::disk::Disk;
use self::extension::Extension;
use self::join::Joiners;
use self::lease::{AckedLeases, Grants, Lease};
use self::master::Progress;
use self::outbox::Due;
pub use self::quarantine::Ban;
use self::quarantine::Quarantine;
use self::ring::Ring;
use self::tally::Tally;
use super::stable::Record;
use crate::charter::{Charter, CharterState, CharterTag};
use crate::config::Timing;
use crate::errno::Errno;
use crate::host::{boxed, Boxed};
use crate::node::{Identity, NodeId, NodeSet, PerNode};
use crate::time::{Instant, Span};
use crate::uapi;
use crate::view::{Ballot, View};
use crate::wire::control::{Barrier, Message};

/// What a node is doing about views.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    /// It stays silent until the leases that its last run acknowledged have ended.
    Listening {
        /// When they have.
        until: Instant,
    },
    /// It has no view, and asks for one.
    Joining,
    /// It has sent CHANGE, which is Paxos's prepare, and collects the promises.
    Preparing,
    /// It has sent SETMEM, and waits for that master's NEWMEM.
    HandingOver {
        /// When the excluded nodes' leases have ended.
        commit_at: Instant,
    },
    /// It has sent ALIVE.
    Promised {
        /// Whether the beginner was its master. It then ignores outsiders' ballots, as with Raft's
        /// leader stickiness.
        sticky: bool,
    },
    /// It has sent NEWMEM, and collects the acknowledgements.
    Proposing {
        /// When the excluded nodes' leases have ended.
        commit_at: Instant,
    },
    /// It has acknowledged NEWMEM.
    Accepted,
    /// It is the master of a committed view.
    Leading,
    /// It is a slave in a committed view.
    Following,
    /// The charter no longer lists it. It says goodbye until a view has formed without it, since
    /// the others may still need to be told that the charter is in force.
    Leaving,
    /// It has stopped for good, for this `DOWN_*` reason.
    Halted(u32),
}

impl Phase {
    /// Whether the node has left because an operator wanted it to, and so needs no fencing.
    pub fn is_orderly_end(self) -> bool {
        matches!(self, Self::Leaving | Self::Halted(uapi::DOWN_REQUESTED | uapi::DOWN_REMOVED))
    }
}

/// One run of one node's monitor.
#[cfg_attr(not(MODULE), derive(Clone, Debug, PartialEq, Eq, Hash))]
pub struct Monitor {
    /// The digest of the cluster's name.
    cluster: u32,
    charters: Boxed<CharterState>,
    charter_history: CharterHistory,
    me: Identity,
    phase: Phase,
    /// Heartbeats since the phase began.
    age: u16,
    next_heartbeat: Instant,

    /// No lower ballot is accepted.
    promised: Ballot,
    /// The highest round heard of.
    highest_round: u32,
    /// The newest view accepted, by this run or an earlier one. It may never commit.
    accepted: Boxed<View>,
    /// The newest view that this run saw committed, with itself as a member.
    installed: Boxed<View>,
    /// The members that `installed` lost and gained.
    view_delta: ViewDelta,
    /// The first view known to have been committed without this node since `installed`.
    excluded_by: Option<u32>,
    /// Whether this node remembers all that it ever accepted.
    voter: bool,
    disk: Disk,

    lease: Lease,
    acked_leases: AckedLeases,
    extension: Extension,
    barrier: Barrier,
    /// This node has done all its work before this step.
    next_step: u16,

    /// Heartbeats since each node was last heard in the role that this node expects of it.
    silence: Boxed<PerNode<u16>>,
    /// The incarnation in which each node said goodbye since `installed`, or 0.
    goodbyes: Boxed<PerNode<u32>>,
    /// Those whose goodbye was orderly.
    orderly: NodeSet,
    gossip: Gossip,
    joiners: Joiners,
    tally: Tally,
    progress: Progress,
    grants: Grants,
    ring: Ring,
    quarantine: Quarantine,
    due: Due,
}

/// How one view differs from another. A node that left and came back is in both sets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ViewDelta {
    /// The nodes that came.
    pub arrived: NodeSet,
    /// The nodes that went.
    pub left: NodeSet,
    /// Those of them that said an orderly goodbye.
    pub retired: NodeSet,
}

impl Monitor {
    /// Starts the run after the one that wrote `state_file`. With `bootstrap`, a node whose file
    /// is empty has a vote all the same. `charter` counts only until the node has accepted a view.
    pub fn new(
        now: Instant,
        cluster: u32,
        charter: &Charter,
        id: NodeId,
        state_file: &[u8],
        bootstrap: bool,
    ) -> Result<Boxed<Self>, Errno> {
        let past = Record::load(state_file)?;
        let mut accepted = boxed(View::default())?;
        match past {
            _ if !charter.nodes.contains(id) => return Err(Errno::Invalid),
            Some(past) if past.cluster != cluster => return Err(Errno::OtherCluster),
            Some(past) if past.node.id != id => return Err(Errno::OtherNode),
            Some(past) => past.accepted.copy_to(&mut accepted),
            None => {}
        }
        let last_run = past.map_or(0, |past| past.node.incarnation);
        let mut charters = boxed(CharterState::settled(0, charter.clone()))?;
        if let Some(kept) = past.and_then(|past| past.charters) {
            let kept = kept.get().or(Err(Errno::Damaged))?;
            if accepted.number() > 0 || kept.current.generation > 0 {
                // A change that had not begun is not taken up again.
                *charters = CharterState { pending: kept.pending.filter(|_| kept.bound), ..kept };
            }
        }
        let mut charter_history = past.and_then(|past| past.charter_history).unwrap_or_default();
        if past.is_some_and(|past| past.charter_history.is_none())
            && charters.current.generation > 0
        {
            // The first release kept no history, and this node's file may have missed a change.
            charter_history.note(charter);
        }
        let hold = charters.hold().max(past.map(|past| past.hold).unwrap_or_default());
        Ok(boxed(Self {
            me: Identity { id, incarnation: last_run.checked_add(1).ok_or(Errno::Damaged)? },
            phase: Phase::Listening { until: now.plus(hold) },
            age: 0,
            next_heartbeat: now.plus(hold),
            promised: accepted.ballot,
            highest_round: accepted.number().max(charters.target().generation),
            accepted,
            installed: boxed(View::default())?,
            view_delta: ViewDelta::default(),
            excluded_by: None,
            voter: bootstrap || past.is_some_and(|past| past.voter),
            disk: Disk::new(hold),
            lease: Lease::default(),
            acked_leases: AckedLeases::default(),
            extension: Extension::default(),
            charter_history,
            barrier: Barrier::COMMITTED,
            next_step: 0,
            silence: PerNode::boxed()?,
            goodbyes: PerNode::boxed()?,
            orderly: NodeSet::EMPTY,
            gossip: Gossip::default(),
            joiners: Joiners::new()?,
            tally: Tally::new()?,
            progress: Progress::new()?,
            grants: Grants::new()?,
            ring: Ring::default(),
            quarantine: Quarantine::new()?,
            due: Due::default(),
            cluster,
            charters,
        })?)
    }

    /// Acts on a message from a node whose charters have `charter_tag`.
    pub fn handle_message(
        &mut self,
        now: Instant,
        sender: Identity,
        charter_tag: CharterTag,
        message: Message<'_>,
    ) {
        if matches!(self.phase, Phase::Listening { .. } | Phase::Halted(_)) {
            return;
        }
        // One message must not both remove the node and end it, or its exclusion would go unseen.
        let was_leaving = self.phase == Phase::Leaving;
        if charter_tag.settled && charter_tag.digest == self.charter_tag().digest {
            self.settle(now);
        }
        let is_peer = charter_tag.digest == self.charter_tag().digest
            && self.charters.nodes().contains(sender.id);
        match message {
            Message::Charter { accepted, installed, charters } => {
                if let Ok(charters) = charters.get() {
                    self.on_charter(now, ViewNumbers { accepted, installed }, charters);
                }
            }
            Message::Goodbye { view, orderly } => self.on_goodbye(now, sender, view, orderly),
            _ if is_peer && self.may_take_part() => self.take_part(now, sender, message),
            Message::Lease { echoes, .. }
                if is_peer && was_leaving && !echoes.nodes.contains(self.me.id) =>
            {
                self.halt(now, uapi::DOWN_REMOVED);
            }
            _ => {}
        }
        if charter_tag != self.charter_tag() && !matches!(self.phase, Phase::Halted(_)) {
            self.gossip(sender.id);
        }
    }

    fn take_part(&mut self, now: Instant, sender: Identity, message: Message<'_>) {
        match message {
            Message::Charter { .. } | Message::Goodbye { .. } => {}
            Message::Join { round, voter, reached } => {
                self.on_join(now, sender, round, voter, reached);
            }
            Message::Here { view, members } => self.on_here(sender.id, view, members),
            Message::Refuse { impostor } => self.on_refuse(impostor),
            Message::Change { ballot } => self.on_change(now, sender, ballot),
            Message::Outbid { ballot, round } => self.on_outbid(sender.id, ballot, round),
            Message::Alive { ballot, voter, joined, hold, last } => {
                let promise = tally::Promise { sender, voter, joined, hold, last };
                self.on_alive(now, ballot, promise);
            }
            Message::SetMem { wait, view } => self.on_setmem(now, sender, wait, view),
            Message::NewMem { view } => self.on_newmem(sender, view),
            Message::EndS { ballot, next_step, durable } => {
                self.on_progress(now, sender, ballot, next_step, durable);
            }
            Message::EndP { ballot } => self.on_progress(now, sender, ballot, Barrier::OPEN, false),
            Message::Step { ballot, barrier } => self.on_step(sender, ballot, barrier),
            Message::Lease { ballot, barrier, stamp, remaining, echoes } => {
                self.on_step(sender, ballot, barrier);
                self.on_lease(now, sender, ballot, stamp, remaining, echoes);
            }
            Message::Echo { ballot, master_stamp, stamp, next_step, suspect } => {
                self.on_progress(now, sender, ballot, next_step, false);
                self.on_echo(now, sender, ballot, master_stamp, stamp, suspect);
            }
            Message::Ping { ballot } => self.on_ping(sender, ballot),
            Message::Extend { ballot, stamp, remaining, echoes } => {
                self.on_extend(now, sender, ballot, stamp, remaining, echoes);
            }
            Message::Extended { ballot, master_stamp, stamp } => {
                self.on_extended(sender, ballot, master_stamp, stamp);
            }
            Message::Barred { reason, remaining } => self.on_barred(reason, remaining),
        }
    }

    /// Acts on the passing of time. It may be called early or late.
    pub fn handle_timeout(&mut self, now: Instant) {
        if now >= self.next_heartbeat {
            let period = self.timing().heartbeat();
            let on_schedule = self.next_heartbeat.plus(period);
            self.next_heartbeat = if on_schedule > now { on_schedule } else { now.plus(period) };
            self.heartbeat(now);
        }
        self.try_commit(now);
    }

    /// When [`Self::handle_timeout`] is next needed.
    pub fn deadline(&self, now: Instant) -> Instant {
        match self.phase {
            Phase::Halted(_) => Instant::NEVER,
            Phase::Proposing { commit_at } if commit_at > now => self.next_heartbeat.min(commit_at),
            _ => self.next_heartbeat,
        }
    }

    /// Stops for good, for a `DOWN_*` reason.
    pub fn halt(&mut self, now: Instant, reason: u32) {
        if !matches!(self.phase, Phase::Halted(_)) {
            self.enter(Phase::Halted(reason));
            self.lease.renounce(now);
            // A clone that never became a member must not say goodbye in the original's name.
            self.due.goodbyes = if self.accepted.lists(self.me) { Due::GOODBYES } else { 0 };
        }
    }

    /// Gives up the view, and takes part in none until [`Self::wake`].
    pub fn sleep(&mut self, now: Instant) {
        if !matches!(self.phase, Phase::Halted(_) | Phase::Leaving) {
            self.enter(Phase::Listening { until: Instant::NEVER });
            self.lease.renounce(now);
        }
    }

    /// Goes on as after a restart, since the clock may have counted more than the sleep lasted.
    pub fn wake(&mut self, now: Instant) {
        let hold = self.longest_hold().max(self.disk.inherited_hold);
        if let Phase::Listening { until } = &mut self.phase {
            *until = now.plus(hold);
        }
    }

    /// Stops without a goodbye, and leaves a state file that counts as a lost one. The view's number
    /// stays, so that numbers go on growing if all nodes are reverted together.
    pub fn revert(&mut self, now: Instant) {
        (self.voter, self.accepted.members) = (false, NodeSet::EMPTY);
        self.disk.mark_dirty();
        self.halt(now, uapi::DOWN_REVERTED);
    }

    fn heartbeat(&mut self, now: Instant) {
        self.age = self.age.saturating_add(1);
        // A leader may be one that the charter has since lost.
        let watched =
            (self.charters.nodes() | self.accepted.members).with(self.promised.beginner.id);
        for id in watched.without(self.me.id) {
            self.silence[id] = self.silence[id].saturating_add(1);
        }
        self.joiners.age(self.patience(), now < self.lease.end());
        self.age_gossip(now);
        self.quarantine.age(self.patience());
        if self.barrier().is_some() {
            self.extension.age(now);
        }
        match self.phase {
            Phase::Listening { until } if now >= until && self.disk.knows_this_run() => {
                self.start_joining()
            }
            Phase::Listening { .. } | Phase::Halted(_) => {}
            Phase::Leaving => self.due.phase_message = true,
            Phase::Joining => self.keep_joining(now),
            Phase::Preparing => self.keep_preparing(now),
            Phase::HandingOver { .. } => self.keep_handing_over(now),
            Phase::Proposing { .. } | Phase::Leading => self.keep_leading(now),
            Phase::Promised { .. } | Phase::Accepted | Phase::Following => self.keep_following(now),
        }
    }

    /// Every change of phase ends service, and forgets what the old phase meant to say.
    fn enter(&mut self, phase: Phase) {
        (self.phase, self.age) = (phase, 0);
        self.lease.suspend();
        self.due.restart();
    }

    /// Takes `accepted` as committed.
    fn install(&mut self, phase: Phase) {
        let stayed = self.accepted.stayed_since(&self.installed);
        let (left, departed) =
            (self.installed.members.minus(stayed), self.departed(&self.installed));
        let retired = left & departed & core::mem::take(&mut self.orderly);
        self.view_delta = ViewDelta { arrived: self.accepted.members.minus(stayed), left, retired };
        if stayed.contains(self.me.id) {
            self.quarantine.review(self.accepted.cause, self.view_delta, departed, self.patience());
        }
        self.installed.copy_from(&self.accepted);
        self.excluded_by = None;
        (self.barrier, self.next_step) = (Barrier::COMMITTED, 0);
        self.ring = Ring::default();
        self.goodbyes.fill(0);
        self.joiners.forget(self.installed.members);
        (self.joiners.retry_in, self.joiners.has_tried) = (0, false);
        self.joiners.own_ban = Ban::default();
        if !core::mem::replace(&mut self.voter, true) {
            self.disk.mark_dirty();
        }
        self.enter(phase);
        self.due.phase_message = false;
    }

    fn timing(&self) -> Timing {
        self.charters.timing()
    }

    /// For how long a lease or an extension that this run has acknowledged may still last.
    fn longest_hold(&self) -> Span {
        self.charters.hold().max(self.extension.hold)
    }

    fn patience(&self) -> u16 {
        self.timing().patience()
    }

    /// Those of `nodes` whose silence has gone on for too long.
    fn silent(&self, nodes: NodeSet) -> NodeSet {
        nodes.without(self.me.id).filter(|id| self.silence[id] >= self.patience())
    }

    /// The members of `view` that have said goodbye.
    fn departed(&self, view: &View) -> NodeSet {
        view.members.filter(|id| self.goodbyes[id] == view.entries[id].incarnation)
    }

    fn note_round(&mut self, round: u32) {
        self.highest_round = self.highest_round.max(round);
    }

    fn broken_invariant(&mut self, now: Instant) {
        self.halt(now, uapi::DOWN_BROKEN_INVARIANT);
    }
}

/// What the rest of the node may know.
impl Monitor {
    /// The charter in force, and any that is pending.
    pub fn charters(&self) -> &CharterState {
        &self.charters
    }

    /// What a message that is polled now must say of them.
    pub fn charter_tag(&self) -> CharterTag {
        self.charters.charter_tag()
    }

    /// This run.
    pub fn identity(&self) -> Identity {
        self.me
    }

    /// What the node is doing.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// The newest view that the node accepted, committed or not.
    pub fn accepted(&self) -> &View {
        &self.accepted
    }

    /// The newest view that this run saw committed with itself in it.
    pub fn installed(&self) -> &View {
        &self.installed
    }

    /// How that view differs from the one installed before it.
    pub fn view_delta(&self) -> ViewDelta {
        self.view_delta
    }

    /// The view that the node knows was committed without it, until it is back.
    pub fn excluded_by(&self) -> Option<u32> {
        self.excluded_by
    }

    /// The view since which the node has been a member, unless it knows that it is out.
    pub fn joined(&self) -> Option<u32> {
        let out =
            self.excluded_by.is_some() || matches!(self.phase, Phase::Leaving | Phase::Halted(_));
        (self.installed.lists(self.me) && !out).then(|| self.installed.entries[self.me.id].joined)
    }

    /// How far the installed view has come, while the node is part of it.
    pub fn barrier(&self) -> Option<Barrier> {
        matches!(self.phase, Phase::Leading | Phase::Following).then_some(self.barrier)
    }

    /// When the installed view's lease ends. It is zero outside a committed view.
    pub fn lease_end(&self) -> Instant {
        self.lease.end()
    }

    /// When service must stop. It is zero unless the view is open.
    pub fn serve_until(&self) -> Instant {
        if self.barrier.step == Barrier::OPEN {
            self.lease.end()
        } else {
            Instant::ZERO
        }
    }

    /// No later view without this node commits before this.
    pub fn member_until(&self) -> Instant {
        self.lease.member_until()
    }

    /// Whether the node's votes count.
    pub fn is_voter(&self) -> bool {
        self.voter
    }

    /// The nodes lately heard asking to join.
    pub fn seeking(&self) -> NodeSet {
        self.joiners.all()
    }

    /// Whether a view that runs without this node was lately heard of.
    pub fn hears_view(&self) -> bool {
        self.joiners.hears_view_for > 0 && self.barrier().is_none()
    }

    /// What keeps a node from rejoining, if anything. Of itself, a node knows what it was told.
    pub fn ban(&self, id: NodeId) -> Option<Ban> {
        match id == self.me.id {
            true => Some(self.joiners.own_ban)
                .filter(|it| it.heartbeats > 0 && self.phase == Phase::Joining),
            false => self.quarantine.ban(id),
        }
    }

    /// The charters that the node has run under.
    pub fn charter_history(&self) -> &CharterHistory {
        &self.charter_history
    }

    /// When the next heartbeat is due.
    pub fn next_heartbeat(&self) -> Instant {
        self.next_heartbeat
    }
}
