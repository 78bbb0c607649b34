//! Starts one service's resources in order, checks and restarts them, and stops them in reverse.

use std::time::Duration;

use crate::{Goal, Phase, Time};

/// The pause before the first restart. Each further one doubles it.
const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);
/// A service that has run for so long has all its restarts again.
const FORGIVENESS: Duration = Duration::from_secs(60);
/// How often a resource that has just been started is checked, until it passes.
const READINESS_INTERVAL: Duration = Duration::from_millis(100);

/// What a service's file says about running it.
#[derive(Clone, Debug)]
pub struct Plan {
    /// In the order of their starts.
    pub resources: Vec<ResourcePlan>,
    /// How many restarts come before it gives up.
    pub restarts: u32,
}

/// One resource.
#[derive(Clone, Debug)]
pub struct ResourcePlan {
    /// For messages.
    pub name: String,
    /// How long it may take to start, and then to pass its check.
    pub start_timeout: Duration,
    /// How long it may take to stop.
    pub stop_timeout: Duration,
    /// How it is checked, if it is.
    pub check: Option<CheckPlan>,
}

/// When a resource is checked.
#[derive(Clone, Copy, Debug)]
pub struct CheckPlan {
    /// The pause between two checks.
    pub interval: Duration,
    /// How long one may take.
    pub timeout: Duration,
    /// So many in a row must fail.
    pub failures: u32,
    /// Whether the resource counts as started only once a check has passed.
    pub is_awaited: bool,
}

/// Work on the resource with this index. Its outcome goes to [`Holder::handle_outcome`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum Task {
    Start(usize),
    Check(usize),
    Stop(usize),
}

/// What the driver is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    /// Begin a task. There is one at a time.
    Run(Task),
    /// Kill the task, and report once it has ended.
    Kill,
    /// Kill the task, and forget it.
    Abandon,
    /// Something may still run, so have the node fenced.
    Fence,
    /// Nothing runs any more, so confirm that and end.
    Finish,
}

struct Work {
    task: Task,
    deadline: Time,
    is_killed: bool,
}

#[derive(Clone, Copy, Default)]
struct Checking {
    due: Time,
    failures: u32,
}

/// The life of a service on one node, from its first start to its last stop.
pub struct Holder {
    plan: Plan,
    goal: Option<Goal>,
    /// So many resources may run. One that failed to start counts, since it may have begun.
    active: usize,
    /// Until when the last of those may take to pass its first check.
    ready_by: Option<Time>,
    /// All but so many must be stopped.
    keep: Option<usize>,
    work: Option<Work>,
    checks: Vec<Checking>,
    resume_at: Time,
    running_since: Option<Time>,
    recent_restarts: u32,
    restarts: u64,
    error: Option<String>,
    /// Why the last resource has not passed its first check so far.
    delay: Option<String>,
    has_given_up: bool,
    is_stuck: bool,
}

impl Holder {
    /// One that waits for its first goal.
    pub fn new(plan: Plan) -> Self {
        Self {
            checks: vec![Checking::default(); plan.resources.len()],
            plan,
            goal: None,
            active: 0,
            ready_by: None,
            keep: None,
            work: None,
            resume_at: Time::ZERO,
            running_since: None,
            recent_restarts: 0,
            restarts: 0,
            error: None,
            delay: None,
            has_given_up: false,
            is_stuck: false,
        }
    }

    /// One that only stops the first so many resources.
    pub fn cleaning(plan: Plan, active: usize) -> Self {
        Self { goal: Some(Goal::Stop), active, ..Self::new(plan) }
    }

    /// Takes other times and checks for the same resources.
    pub fn replan(&mut self, plan: Plan) {
        if plan.resources.len() == self.plan.resources.len() {
            self.checks.fill(Checking::default());
            let is_awaited = |it: &ResourcePlan| it.check.is_some_and(|it| it.is_awaited);
            self.ready_by
                .take_if(|_| !plan.resources[..self.active].last().is_some_and(is_awaited));
            self.plan = plan;
        }
    }

    /// Takes an order. A holder that has lost its place gives itself [`Goal::Stop`].
    pub fn set_goal(&mut self, goal: Goal) {
        if self.goal != Some(Goal::Stop) && (self.goal.is_some() || goal != Goal::Unmanaged) {
            self.goal = Some(goal);
        }
    }

    /// The task has ended.
    pub fn handle_outcome(&mut self, now: Time, outcome: Result<(), String>) {
        let Some(Work { task, is_killed, .. }) = self.work.take() else { return };
        match (task, if is_killed { Err("it took too long".into()) } else { outcome }) {
            (Task::Start(index), Ok(())) => {
                let ResourcePlan { check, start_timeout, .. } = self.plan.resources[index];
                let pause = check.filter(|it| !it.is_awaited).map(|it| it.interval);
                self.ready_by =
                    check.is_some_and(|it| it.is_awaited).then_some(now + start_timeout);
                self.delay = None;
                self.checks[index] = Checking { due: now + pause.unwrap_or_default(), failures: 0 };
            }
            (Task::Start(index), Err(cause)) => {
                self.fail(now, index, &format!("did not start: {cause}"))
            }
            (Task::Check(index), outcome) => self.judge(now, index, outcome),
            (Task::Stop(index), Ok(())) => self.active = index,
            (Task::Stop(index), Err(cause)) => self.get_stuck(index, &cause),
        }
    }

    /// A resource has ended by itself. Without a cause, it was killed because its lease seemed over.
    pub fn handle_end(&mut self, now: Time, index: usize, cause: Option<&str>) {
        match cause {
            Some(cause) => self.fail(now, index, cause),
            None => self.restart_from(index),
        }
    }

    /// Call it until there is nothing more to do, and again at the [deadline](Self::deadline).
    pub fn poll(&mut self, now: Time, may_serve: bool) -> Option<Instruction> {
        if self.goal == Some(Goal::Stop) || self.has_given_up {
            self.keep = Some(0);
        }
        let is_managed = self.goal != Some(Goal::Unmanaged);
        let must_stop = is_managed && self.keep.is_some_and(|it| it < self.active);
        if self.is_stuck {
            return Some(Instruction::Fence);
        } else if self.work.is_some() {
            return self.supervise(now, must_stop || !is_managed);
        } else if must_stop {
            self.ready_by = None;
            return self.run(now, Task::Stop(self.active - 1));
        } else if self.goal == Some(Goal::Stop) {
            return Some(Instruction::Finish);
        } else if self.goal != Some(Goal::Run) || self.has_given_up {
            return None;
        }
        self.keep = None;
        if self.may_start() && may_serve && self.resume_at <= now {
            self.active += 1;
            return self.run(now, Task::Start(self.active - 1));
        } else if self.phase() == Phase::Running {
            self.running_since.get_or_insert(now);
        }
        let (index, _) = self.next_check().filter(|it| it.1 <= now)?;
        self.run(now, Task::Check(index))
    }

    /// When it next has something to do unasked. That can be past, while the node may not serve.
    pub fn deadline(&self) -> Option<Time> {
        let idle = || {
            let start = self.may_start().then_some(self.resume_at);
            let next = start.into_iter().chain(self.next_check().map(|it| it.1)).min();
            next.filter(|_| self.goal == Some(Goal::Run) && !self.has_given_up)
        };
        self.work.as_ref().map(|it| it.deadline).or_else(idle).filter(|_| !self.is_stuck)
    }

    /// How far it is.
    pub fn phase(&self) -> Phase {
        let is_starting = matches!(self.work, Some(Work { task: Task::Start(_), .. }));
        match self.goal {
            _ if self.is_stuck => Phase::Stuck,
            None => Phase::Waiting,
            _ if self.has_given_up => Phase::Failed,
            Some(Goal::Stop) => Phase::Stopping,
            _ if is_starting || self.keep.is_some() || self.ready_by.is_some() => Phase::Starting,
            _ if self.active < self.plan.resources.len() => Phase::Starting,
            _ => Phase::Running,
        }
    }

    /// How often it has restarted resources.
    pub fn restarts(&self) -> u64 {
        self.restarts
    }

    /// What holds up its start, or else what failed last.
    pub fn error(&self) -> Option<&str> {
        self.delay
            .as_ref()
            .filter(|_| self.ready_by.is_some() && self.keep.is_none())
            .or(self.error.as_ref())
            .map(|it| &**it)
    }

    fn may_start(&self) -> bool {
        self.ready_by.is_none() && self.active < self.plan.resources.len()
    }

    fn next_check(&self) -> Option<(usize, Time)> {
        let checked = (0..self.active).filter(|&it| self.plan.resources[it].check.is_some());
        checked.map(|index| (index, self.checks[index].due)).min_by_key(|it| it.1)
    }

    fn run(&mut self, now: Time, task: Task) -> Option<Instruction> {
        let timeout = match task {
            Task::Start(index) => self.plan.resources[index].start_timeout,
            Task::Check(index) => self.plan.resources[index].check?.timeout,
            Task::Stop(index) => self.plan.resources[index].stop_timeout,
        };
        self.work = Some(Work { task, deadline: now + timeout, is_killed: false });
        Some(Instruction::Run(task))
    }

    /// A start is never abandoned, since it could take effect after the stop that follows.
    fn supervise(&mut self, now: Time, drops_checks: bool) -> Option<Instruction> {
        let work = self.work.as_mut()?;
        let is_unwanted =
            self.goal == Some(Goal::Stop) && matches!(work.task, Task::Start(_)) && !work.is_killed;
        match work.task {
            Task::Check(_) if drops_checks => self.work = None,
            _ if now < work.deadline && !is_unwanted => return None,
            Task::Check(_) => self.handle_outcome(now, Err("it took too long".into())),
            Task::Start(index) if !work.is_killed => {
                (work.is_killed, work.deadline) =
                    (true, now + self.plan.resources[index].stop_timeout);
                return Some(Instruction::Kill);
            }
            Task::Start(index) | Task::Stop(index) => {
                self.get_stuck(index, "it took too long");
                return Some(Instruction::Fence);
            }
        }
        Some(Instruction::Abandon)
    }

    fn judge(&mut self, now: Time, index: usize, outcome: Result<(), String>) {
        let ready_by = self.ready_by.filter(|_| index + 1 == self.active);
        let (plan, checking) = (self.plan.resources[index].check, &mut self.checks[index]);
        match (plan, outcome, ready_by) {
            (Some(_), Err(cause), Some(limit)) if now < limit => {
                checking.due = now + READINESS_INTERVAL;
                self.delay = Some(format!(
                    "{} has not passed its check yet: {cause}",
                    self.plan.resources[index].name
                ));
            }
            (Some(plan), Err(cause), _) => {
                *checking = Checking { due: now + plan.interval, failures: checking.failures + 1 };
                if ready_by.is_some() || checking.failures >= plan.failures {
                    // It has had all its time, and a restart would keep the service down for as long again.
                    self.has_given_up |= ready_by.is_some() && self.goal == Some(Goal::Run);
                    self.fail(now, index, &format!("failed its check: {cause}"));
                }
            }
            _ => {
                *checking =
                    Checking { due: now + plan.map_or(Time::ZERO, |it| it.interval), failures: 0 };
                self.ready_by = self.ready_by.filter(|_| ready_by.is_none());
            }
        }
    }

    fn fail(&mut self, now: Time, index: usize, cause: &str) {
        // What is about to be stopped anyway may well fail, and so may what an operator works on.
        let counts = self.goal == Some(Goal::Run) && self.keep.is_none_or(|it| index < it);
        if counts {
            self.error = Some(format!("{} {cause}", self.plan.resources[index].name));
            if self.running_since.is_some_and(|since| now >= since + FORGIVENESS) {
                self.recent_restarts = 0;
            }
            self.has_given_up |= self.recent_restarts >= self.plan.restarts;
            self.resume_at =
                now + (FIRST_BACK_OFF * (1 << self.recent_restarts.min(16))).min(LONGEST_BACK_OFF);
            self.recent_restarts += 1;
            self.restarts += u64::from(!self.has_given_up);
        }
        self.restart_from(index);
    }

    fn restart_from(&mut self, index: usize) {
        (self.keep, self.running_since) = (Some(self.keep.unwrap_or(index).min(index)), None);
    }

    fn get_stuck(&mut self, index: usize, cause: &str) {
        self.error = Some(format!("{} did not stop: {cause}", self.plan.resources[index].name));
        self.is_stuck = true;
    }
}
