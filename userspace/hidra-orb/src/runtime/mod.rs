//! Drives a broker over a port.
//!
//! Any thread that has an input for the broker takes the lock, and sends what results without
//! waiting. The reader waits for the port, and the poller for the node and the timer. Code of the
//! program's never runs with the lock held, since even dropping a reference needs it.

mod inline;
mod lifecycle;
mod poller;
mod pool;
mod reader;
mod transport;
mod worker;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use hidra::{BootTime, Endpoint, Node, Port, PortOptions, Registration, StepFlags};
use hidra_orb_core::replication::Outcome;
use hidra_orb_core::{Broker, CallId, Event, Job, ObjectId, Payload, Peer, Request};
use hidra_orb_core::{Selector, Target, Time};
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::{Condvar, Mutex, MutexGuard};

use self::inline::InlineTasks;
use self::lifecycle::Phase;
use self::pool::Pool;
pub use self::transport::{address_of, node_error, peer_of, PortTransport};
pub use self::worker::{panicked, this};
use crate::marshal::Values;
use crate::naming::Claims;
use crate::object::Patience;
use crate::replica::{BoundTask, DiskJob, Hosting};
use crate::root::{self, Root};
use crate::servant::Serve;
use crate::{Error, ErrorKind, Interface, Object, Options, Orb, Result};

/// The reconfiguration step in which ORBs rebuild their reference counts.
pub const REBUILD_STEP: u32 = 100;
/// A stopped process delays each view by this much. A late rebuild only collects later.
const REBUILD_DEADLINE: Duration = Duration::from_millis(50);
/// With so many calls unanswered, the next ones are held back so that they leave together: when a
/// caller waits, when anything else is sent, or when the poller next looks.
const CALLS_BEFORE_HOLDING: usize = 8;
/// The root's calls wait only for a change of the groups.
const ROOT_WORKERS: usize = 4;

/// A call's result.
pub type Answer = Result<Values>;

/// Ends the ORB when the program's last handle goes. The ORB's own threads have none.
pub struct ShutdownGuard(pub Arc<Runtime>);

impl Drop for ShutdownGuard {
    fn drop(&mut self) {
        self.0.end(Ok(()));
    }
}

pub struct Runtime {
    pub me: Peer,
    pub port: Port,
    pub node: Node,
    pub options: Options,
    keeper: Weak<ShutdownGuard>,
    /// An input for the broker goes through [`Self::with`] instead.
    pub state: Mutex<State>,
    /// The view has opened, the ORB has ended, or a replica has news.
    pub status_changed: Condvar,
    /// Wakes the poller.
    waker: EventFd,
    step: OnceLock<Option<Registration>>,
    pub workers: Pool,
    /// The root's calls have threads of their own, so that busy servants delay no lookup.
    root_workers: Pool,
}

pub struct State {
    pub broker: Broker,
    pub claims: Claims,
    pub hosting: Hosting,
    servants: HashMap<ObjectId, Arc<dyn Serve>>,
    callers: HashMap<CallId, oneshot::Sender<Answer>>,
    phase: Phase,
    /// How long the node may be without a lease before calls fail.
    grace: Duration,
    /// When the first of the calls was made that are being held.
    held_since: Option<Time>,
    inline: InlineTasks,
    poll: poller::PollState,
}

/// What is left to do once the lock is released.
enum Effect {
    Run(Arc<dyn Serve>, Job),
    Answer(oneshot::Sender<Answer>, Result<Payload>),
    Retire(Arc<dyn Serve>),
    Perform(BoundTask),
    Store(DiskJob),
    StartRunner,
    Resume(oneshot::Sender<Outcome>, Outcome),
    Announce,
}

pub fn now() -> Time {
    BootTime::now().since_boot()
}

impl Runtime {
    pub fn start(options: Options) -> hidra::Result<Orb> {
        let failed = |error: io::Error| hidra::Error::System { action: "start the ORB", error };
        let endpoint = options.endpoint.clone().map_or_else(Endpoint::find, Ok)?;
        let node = Node::open_at(&endpoint)?;
        let is_service = options.is_service || options.data_dir.is_some();
        let plain =
            if is_service { PortOptions::default().reserve() } else { PortOptions::default() };
        let port =
            Port::open_at(&endpoint, options.check_in.map_or(plain, |it| plain.check_in(it)))?;
        let (me, seed) =
            (peer_of(port.address()), getrandom::u64().map_err(|it| failed(it.into()))?);
        let (mut broker, status) = (Broker::new(me, &root::INTERFACE, seed), node.status()?);
        broker.handle_charter(status.configured.iter().collect());
        let state = State {
            broker,
            claims: Claims::default(),
            hosting: Hosting::default(),
            servants: HashMap::from([(ObjectId::ROOT, Arc::new(Root) as _)]),
            callers: HashMap::new(),
            phase: Phase::Serving,
            grace: lifecycle::grace(&status),
            held_since: None,
            inline: InlineTasks::default(),
            poll: poller::PollState::default(),
        };
        let waker = EventFd::from_flags(EfdFlags::EFD_CLOEXEC).map_err(|it| failed(it.into()))?;
        let workers = Pool::start("orb-worker", options.threads).map_err(failed)?;
        let root_workers = Pool::start("orb", ROOT_WORKERS).map_err(failed)?;
        let keeper = Arc::new_cyclic(|keeper| {
            ShutdownGuard(Arc::new(Self {
                me,
                port,
                node,
                workers,
                options,
                keeper: keeper.clone(),
                state: Mutex::new(state),
                status_changed: Condvar::new(),
                waker,
                step: OnceLock::new(),
                root_workers,
            }))
        });
        let runtime = keeper.0.clone();
        let poller = thread::Builder::new().name("orb-pump".into());
        poller.spawn(move || runtime.run_poller()).map_err(failed)?;
        keeper.0.clone().start_reader().map_err(failed)?;
        Ok(Orb(keeper))
    }

    /// Gives the broker an input, and carries out all that follows from it.
    pub fn with<R>(&self, input: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let outcome = input(&mut state);
        self.settle(state);
        outcome
    }

    /// Sends the calls that are being held.
    pub fn release_calls(&self) {
        let state = self.state.lock();
        if state.held_since.is_some() {
            self.settle(state);
        }
    }

    /// Carries out all that follows from the inputs that the broker has had.
    pub fn settle(&self, mut state: MutexGuard<State>) {
        state.held_since = None;
        // Even after the end, the replicas' servants have to catch up with their logs.
        state.broker.flush(now(), &mut PortTransport(self));
        self.dispatch(state, |_| ());
    }

    /// Acts on the broker's events, and sends nothing. `last` runs before the lock is let go.
    fn dispatch<R>(&self, mut state: MutexGuard<State>, last: impl FnOnce(&mut State) -> R) -> R {
        let mut effects = Vec::from_iter(std::iter::from_fn(|| state.next_effect()));
        effects.extend(state.inline.request_runner().then_some(Effect::StartRunner));
        let outcome = last(&mut state);
        self.wake_poller_if_needed(&mut state);
        drop(state);
        if let Some(orb) = effects.first().and_then(|_| self.orb()) {
            effects.into_iter().for_each(|effect| self.carry_out(&orb, effect));
        }
        outcome
    }

    /// A handle, unless the program has dropped its last.
    fn orb(&self) -> Option<Orb> {
        self.keeper.upgrade().map(Orb)
    }

    pub fn export(&self, interface: &'static Interface, servant: Arc<dyn Serve>) -> Result<Target> {
        self.with(|state| {
            state.check_open()?;
            // A user who may not register one gets the same rebuild, and the view does not wait.
            let register =
                || self.node.register_step(REBUILD_STEP, REBUILD_DEADLINE, StepFlags::empty());
            self.step.get_or_init(|| register().ok());
            let target = state.broker.export(interface)?;
            state.servants.insert(target.object, servant.clone());
            Ok(target)
        })
    }

    /// Takes a hold on one of this ORB's objects.
    pub fn acquire(&self, object: ObjectId) -> Result<Target> {
        let absent = || Error::refused(ErrorKind::NoSuchObject, "the object no longer exists");
        self.state.lock().broker.acquire(object).ok_or_else(absent)
    }

    pub fn call(
        &self,
        object: &Object,
        selector: Selector,
        is_oneway: bool,
        arguments: Payload,
    ) -> Result<oneshot::Receiver<Answer>> {
        let timeout = match object.patience {
            Patience::Usual => self.options.timeout,
            Patience::Timeout(timeout) => timeout,
            Patience::Deadline(deadline) => deadline.saturating_duration_since(Instant::now()),
        };
        let (now, (caller, answer)) = (now(), oneshot::channel());
        let deadline = now.saturating_add(timeout);
        let mut state = self.state.lock();
        self.check_may_call(&state)?;
        let call = match (object.target(), object.identity()) {
            (Some(target), _) => {
                let ancestors = worker::call_chain();
                let request =
                    Request { target, selector, arguments, is_oneway, deadline, ancestors };
                state.broker.call(now, request)
            }
            (None, identity) => {
                let identity = identity.expect("a nil reference has no ORB");
                let operation = (selector, arguments.bytes.into());
                state.broker.call_replicated(now, identity, operation, is_oneway, deadline)
            }
        };
        let answer = call.map(|call| state.callers.insert(call, caller)).map(|_| answer);
        if is_oneway || state.callers.len() <= CALLS_BEFORE_HOLDING {
            self.settle(state);
        } else {
            state.held_since.get_or_insert(now);
            self.dispatch(state, |_| ());
        }
        answer
    }

    fn carry_out(&self, orb: &Orb, effect: Effect) {
        match effect {
            Effect::Run(servant, job) => self.assign(orb.clone(), servant, job),
            Effect::Answer(caller, outcome) => {
                // If the caller has dropped its call, this drops the references.
                let _ = caller.send(outcome.map(|result| Values::adopt(orb, result)));
            }
            Effect::Retire(servant) => self.workers.execute(move || servant.handle_unreferenced()),
            Effect::Perform(task) => self.assign_task(orb.clone(), task),
            Effect::Store(job) => job.submit(orb.clone()),
            Effect::StartRunner => self.start_runner(orb.clone()),
            Effect::Resume(waiter, outcome) => _ = waiter.send(outcome),
            Effect::Announce => _ = self.status_changed.notify_all(),
        }
    }
}

impl State {
    fn next_effect(&mut self) -> Option<Effect> {
        // An ORB that has ended has no servants.
        std::iter::from_fn(|| self.broker.poll_event()).find_map(|event| match event {
            Event::Run(job) => Some(Effect::Run(self.servants.get(&job.object)?.clone(), job)),
            Event::Finished(call, it) => Some(Effect::Answer(self.callers.remove(&call)?, it)),
            Event::Unreferenced(object) => self.servants.remove(&object).map(Effect::Retire),
            Event::Task(name, id, task) => {
                self.inline.keep_if_inline(self.hosting.bind(name, id, task)?).map(Effect::Perform)
            }
            Event::Store(name, queue, actions) => {
                self.hosting.bind_job(name, queue, actions).map(Effect::Store)
            }
            Event::Answered(name, id, it) => {
                Some(Effect::Resume(self.hosting.waiters.remove(&(name, id))?, it))
            }
            Event::Changed(_) => Some(Effect::Announce),
        })
    }
}
