//! The work that this node's programs have registered for each reconfiguration.

use super::event_log::event;
use super::monitor::ViewDelta;
use crate::errno::{only_flags, Errno};
use crate::host::{List, NoMemory};
use crate::node::NodeSet;
use crate::time::{Instant, Span};
use crate::uapi::{self, Event};
use crate::wire::control::Barrier;

/// An open descriptor. A driver never uses a number twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum WorkState {
    /// Nothing is owed until the next view.
    Idle,
    /// The step is still to come.
    Armed,
    /// The cluster waits, and the owner has been `told` or is yet to be.
    Running { since: Instant, told: bool },
}

/// The changes that a step has yet to deal with. Only its owner's report that it has done so clears
/// it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Backlog {
    arrived: NodeSet,
    left: NodeSet,
    /// The absent nodes that it was to wait for, and that nothing could fence.
    unfenced: NodeSet,
}

impl Backlog {
    fn merge(&mut self, other: Self) {
        self.arrived = self.arrived | other.arrived;
        self.left = self.left | other.left;
        self.unfenced = self.unfenced | other.unfenced;
    }

    fn add_view(&mut self, members: NodeSet, ViewDelta { arrived, left, .. }: ViewDelta) {
        self.merge(Self { arrived, left, unfenced: NodeSet::EMPTY });
        (self.arrived, self.unfenced) = (self.arrived & members, self.unfenced.minus(members));
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Registration {
    id: u32,
    owner: Owner,
    pid: u32,
    step: u16,
    time_limit: Span,
    flags: u32,
    state: WorkState,
    backlog: Backlog,
}

impl Registration {
    pub(super) fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    pub(super) fn owes_work(&self) -> bool {
        self.state != WorkState::Idle
    }

    /// Whether its owner may not drop it now.
    pub(super) fn is_bound(&self) -> bool {
        self.owes_work() && self.has(uapi::STEP_LEAVE_ON_ABANDON)
    }

    /// An event of `kind` about this registration.
    pub(super) fn event(&self, now: Instant, kind: u32, view: u32) -> Event {
        let (registration, step, pid) = (self.id, self.step.into(), self.pid);
        Event { registration, step, pid, ..event(now, kind, view) }
    }

    fn deadline(&self) -> Instant {
        match self.state {
            WorkState::Running { since, .. } => since.plus(self.time_limit),
            _ => Instant::NEVER,
        }
    }

    fn untold_since(&self, owner: Owner) -> Option<Instant> {
        match self.state {
            WorkState::Running { since, told: false } if self.owner == owner => Some(since),
            _ => None,
        }
    }
}

pub(super) struct Steps {
    registrations: List<Registration>,
    /// The backlogs of registrations that have ended, by step, for the next one of that step.
    orphaned: List<(u16, Backlog)>,
    last_id: u32,
}

impl Steps {
    pub(super) fn new() -> Result<Self, NoMemory> {
        let (mut registrations, mut orphaned) = (List::default(), List::default());
        registrations.reserve(uapi::MAX_REGISTRATIONS)?;
        orphaned.reserve(uapi::MAX_STEP as usize)?;
        Ok(Self { registrations, orphaned, last_id: 0 })
    }

    pub(super) fn register(
        &mut self,
        owner: Owner,
        pid: u32,
        request: &uapi::StepRegister,
    ) -> Result<u32, Errno> {
        let leaves =
            uapi::STEP_LEAVE_ON_MISS | uapi::STEP_LEAVE_ON_DEATH | uapi::STEP_LEAVE_ON_ABANDON;
        only_flags(request.flags, leaves | uapi::STEP_AFTER_FENCING)?;
        if !(1..=uapi::MAX_STEP).contains(&request.step)
            || !(1..=uapi::MAX_STEP_DEADLINE_MS).contains(&request.deadline_ms)
        {
            return Err(Errno::Invalid);
        }
        if self.registrations.len() >= uapi::MAX_REGISTRATIONS {
            return Err(Errno::Full);
        }
        self.last_id = self.last_id.checked_add(1).ok_or(Errno::Full)?;
        let step = request.step as u16;
        let backlog = self.orphaned.iter().find(|it| it.0 == step).map(|it| it.1);
        self.orphaned.retain(|it| it.0 != step);
        self.registrations.push(Registration {
            id: self.last_id,
            owner,
            pid,
            step,
            backlog: backlog.unwrap_or_default(),
            time_limit: Span::millis(request.deadline_ms.into()),
            flags: request.flags,
            state: WorkState::Idle,
        })?;
        Ok(self.last_id)
    }

    pub(super) fn is_bound(&self, owner: Owner, id: u32) -> bool {
        self.registrations.iter().any(|it| (it.owner, it.id) == (owner, id) && it.is_bound())
    }

    pub(super) fn any_awaits_fencing(&self) -> bool {
        self.registrations.iter().any(|it| it.has(uapi::STEP_AFTER_FENCING))
    }

    /// Removes the registration `id` of `owner`, or any of them.
    pub(super) fn remove(&mut self, owner: Owner, id: Option<u32>) -> Option<Registration> {
        let matches = |it: &&Registration| it.owner == owner && id.is_none_or(|id| id == it.id);
        let found = *self.registrations.iter().find(matches)?;
        self.registrations.retain(|it| it.id != found.id);
        if let Some((_, backlog)) = self.orphaned.iter_mut().find(|it| it.0 == found.step) {
            backlog.merge(found.backlog);
        } else if found.backlog != Backlog::default() {
            // It cannot fail: there is room for every step.
            let _ = self.orphaned.push((found.step, found.backlog));
        }
        Some(found)
    }

    /// Ends the work of a registration, if `current` and the cluster is waiting for it.
    pub(super) fn finish(
        &mut self,
        owner: Owner,
        id: u32,
        current: bool,
        failed: bool,
    ) -> Result<Registration, Errno> {
        let found = self.registrations.iter_mut().find(|it| (it.owner, it.id) == (owner, id));
        let found = found.ok_or(Errno::NotFound)?;
        if !current || !matches!(found.state, WorkState::Running { .. }) {
            return Err(Errno::Stale);
        }
        found.state = WorkState::Idle;
        if !failed {
            found.backlog = Backlog::default();
        }
        Ok(*found)
    }

    /// Gives up on one registration whose deadline has passed.
    pub(super) fn expire(&mut self, now: Instant) -> Option<Registration> {
        let late = self.registrations.iter_mut().find(|it| it.deadline() <= now)?;
        late.state = WorkState::Idle;
        Some(*late)
    }

    /// Makes every registration owe work to a new view, with these members and changes, or none owe
    /// any.
    pub(super) fn arm(&mut self, view: Option<(NodeSet, ViewDelta)>) {
        for registration in self.registrations.iter_mut() {
            registration.state = view.map_or(WorkState::Idle, |_| WorkState::Armed);
        }
        if let Some((members, change)) = view {
            let owned = self.registrations.iter_mut().map(|it| &mut it.backlog);
            let all = owned.chain(self.orphaned.iter_mut().map(|it| &mut it.1));
            all.for_each(|backlog| backlog.add_view(members, change));
        }
    }

    /// Starts the work of `step`, but for what waits until the nodes that left are `fenced`. Says
    /// whether there was any to start.
    pub(super) fn start(&mut self, now: Instant, step: u16, fenced: bool) -> bool {
        let due = self.armed(step).filter(|it| fenced || !it.has(uapi::STEP_AFTER_FENCING));
        due.map(|it| it.state = WorkState::Running { since: now, told: false }).count() > 0
    }

    /// Gives up on one registration of `step` that would have to wait for the reset of a node that
    /// nothing fences: one of `unfenced`, or one that it could not wait for in an earlier view.
    pub(super) fn abandon(&mut self, step: u16, unfenced: NodeSet) -> Option<Registration> {
        let mut waiting = self.armed(step).filter(|it| it.has(uapi::STEP_AFTER_FENCING));
        let unfenceable = waiting.find(|it| !(unfenced | it.backlog.unfenced).is_empty())?;
        unfenceable.backlog.unfenced = unfenceable.backlog.unfenced | unfenced;
        unfenceable.state = WorkState::Idle;
        Some(*unfenceable)
    }

    fn armed(&mut self, step: u16) -> impl Iterator<Item = &mut Registration> {
        self.registrations
            .iter_mut()
            .filter(move |it| (it.step, it.state) == (step, WorkState::Armed))
    }

    /// The lowest step at which work is owed.
    pub(super) fn next_step(&self) -> u16 {
        let owed = self.registrations.iter().filter(|it| it.owes_work());
        owed.map(|it| it.step).min().unwrap_or(Barrier::OPEN)
    }

    pub(super) fn deadline(&self) -> Instant {
        self.registrations.iter().map(Registration::deadline).min().unwrap_or(Instant::NEVER)
    }

    /// Work that `owner` has yet to be told of.
    pub(super) fn untold(&self, owner: Owner, view: u32) -> Option<Event> {
        self.registrations.iter().find_map(|it| {
            let run = it.event(it.untold_since(owner)?, uapi::EVENT_RUN_STEP, view);
            let (arrived, left) = (it.backlog.arrived.0.into(), it.backlog.left.0.into());
            Some(Event { took_ns: it.time_limit.0, arrived, left, ..run })
        })
    }

    pub(super) fn mark_told(&mut self, id: u32) {
        let found = self.registrations.iter_mut().find(|it| it.id == id);
        if let Some(Registration { state: WorkState::Running { told, .. }, .. }) = found {
            *told = true;
        }
    }
}
