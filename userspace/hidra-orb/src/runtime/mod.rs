//! Drives a broker over a port.
//!
//! One event loop waits for the port, the node and the timer. Any other thread that has an input for
//! the broker takes the lock, and sends what results without waiting. Only a nonblocking replica's
//! code runs with the lock held, since even dropping a reference needs it.

mod calling;
mod descriptor;
mod event_loop;
mod lifecycle;
mod platform;
mod pool;
mod reader;
mod tasks;
mod transport;
mod worker;

use std::collections::HashMap;
use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use hidra::{BootTime, Endpoint, Inbox, Node, Port, PortOptions, Registration, StepFlags};
use hidra_orb_core::replication::Outcome;
use hidra_orb_core::{Broker, CallId, DequeMap, Event, Job, ObjectId, Payload, Peer, Target, Time};
use parking_lot::{Condvar, Mutex, MutexGuard};

pub use self::calling::OpenCall;
use self::descriptor::{Descriptor, Interest};
pub use self::event_loop::EventLoop;
use self::pool::Pool;
use self::reader::ReaderWaker;
use self::tasks::Tasks;
pub use self::transport::{address_of, node_error, peer_of, PortTransport};
pub use self::worker::{panicked, this};
use crate::marshal::Values;
use crate::naming::Claims;
use crate::replica::{DiskJob, Hosting};
use crate::root::{self, Root};
use crate::servant::Serve;
use crate::{Error, ErrorKind, Interface, Options, Orb, Result};

/// The reconfiguration step in which ORBs rebuild their reference counts.
pub const REBUILD_STEP: u32 = 100;
/// A stopped process delays each view by this much. A late rebuild only collects later.
const REBUILD_DEADLINE: Duration = Duration::from_millis(50);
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
    descriptor: Descriptor,
    /// Whether the program runs the event loop.
    is_driven: bool,
    reader_waker: Arc<ReaderWaker>,
    open_calls: AtomicUsize,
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
    callers: DequeMap<CallId, oneshot::Sender<Answer>>,
    /// It is out while its deliveries are handled.
    inbox: Option<Inbox>,
    interest: Interest,
    /// Whether a waiting caller reads the port.
    has_reader: bool,
    tasks: Tasks,
    effects: Vec<Effect>,
}

/// What is left to do once the lock is released.
enum Effect {
    Run(Arc<dyn Serve>, Job),
    Answer(oneshot::Sender<Answer>, Result<Payload>),
    Retire(Arc<dyn Serve>),
    Store(DiskJob),
    StartWorker,
    Resume(oneshot::Sender<Outcome>, Outcome),
    Announce,
}

pub fn failed(error: io::Error) -> hidra::Error {
    hidra::Error::System { action: "start the ORB", error }
}

pub fn now() -> Time {
    BootTime::now().since_boot()
}

impl Runtime {
    pub fn start(options: Options, is_driven: bool) -> hidra::Result<(Orb, EventLoop)> {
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
        broker.handle_node_event(platform::charter(&status));
        options.check_in.into_iter().for_each(|period| broker.check_in_within(period));
        let (descriptor, mut interest) =
            Descriptor::new(&port, &node).map_err(|it| failed(it.into()))?;
        descriptor.set_alarm(&mut interest, broker.deadline());
        let state = State {
            broker,
            claims: Claims::default(),
            hosting: Hosting::default(),
            servants: HashMap::from([(ObjectId::ROOT, Arc::new(Root) as _)]),
            callers: DequeMap::default(),
            inbox: None,
            interest,
            has_reader: false,
            tasks: Tasks::default(),
            effects: Vec::new(),
        };
        let reader_waker = ReaderWaker::new().map_err(|it| failed(it.into()))?;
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
                descriptor,
                is_driven,
                reader_waker,
                open_calls: AtomicUsize::new(0),
                step: OnceLock::new(),
                root_workers,
            }))
        });
        let event_loop = EventLoop(keeper.0.clone());
        Ok((Orb(keeper), event_loop))
    }

    /// Gives the broker an input, and carries out all that follows from it.
    pub fn with<R>(&self, input: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let outcome = input(&mut state);
        self.settle(state);
        outcome
    }

    /// Carries out all that follows from the inputs that the broker has had.
    pub fn settle<'a>(&'a self, mut state: MutexGuard<'a, State>) {
        loop {
            // Even after the end, the replicas' servants have to catch up with their logs.
            state.broker.flush(now(), &mut PortTransport(self));
            state.collect_events();
            if state.tasks.inline.is_empty() {
                return self.dispatch(state);
            }
            while let Some(task) = state.tasks.inline.pop_front() {
                self.dispatch(state);
                let Some(report) = self.orb().map(|orb| task.perform(&orb)) else { return };
                state = self.state.lock();
                report.into_iter().for_each(|report| report.give_to(&mut state.broker, now()));
                state.collect_events();
            }
        }
    }

    /// Lets go of the lock, and acts on the events that were collected.
    fn dispatch(&self, mut state: MutexGuard<State>) {
        let mut effects = std::mem::take(&mut state.effects);
        effects.extend(state.tasks.request_worker().then_some(Effect::StartWorker));
        self.update_interest(&mut state);
        drop(state);
        if let Some(orb) = effects.first().and_then(|_| self.orb()) {
            effects.into_iter().for_each(|effect| self.carry_out(&orb, effect));
        }
    }

    fn update_interest(&self, State { broker, interest, has_reader, .. }: &mut State) {
        let deadline = if broker.ending().is_some() { Time::ZERO } else { broker.deadline() };
        self.descriptor.set_alarm(interest, deadline);
        let reads = self.is_driven || !*has_reader;
        self.descriptor.watch_port(interest, &self.port, [reads, broker.is_blocked()]);
    }

    /// A handle, unless the program has dropped its last.
    fn orb(&self) -> Option<Orb> {
        self.keeper.upgrade().map(Orb)
    }

    pub fn export(&self, interface: &'static Interface, servant: Arc<dyn Serve>) -> Result<Target> {
        self.with(|state| {
            state.broker.check_open()?;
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

    fn carry_out(&self, orb: &Orb, effect: Effect) {
        match effect {
            Effect::Run(servant, job) => self.assign(orb.clone(), servant, job),
            Effect::Answer(caller, outcome) => {
                // If the caller has dropped its call, this drops the references.
                let _ = caller.send(outcome.map(|result| Values::adopt(orb, result)));
            }
            Effect::Retire(servant) => self.workers.execute(move || servant.handle_unreferenced()),
            Effect::Store(job) => job.submit(orb.clone()),
            Effect::StartWorker => {
                let orb = orb.clone();
                self.workers.execute(move || orb.runtime().work(&orb));
            }
            Effect::Resume(waiter, outcome) => _ = waiter.send(outcome),
            Effect::Announce => _ = self.status_changed.notify_all(),
        }
    }
}

impl State {
    fn collect_events(&mut self) {
        while let Some(event) = self.broker.poll_event() {
            let effect = self.effect_of(event);
            self.effects.extend(effect);
        }
    }

    /// An ORB that has ended has no servants.
    fn effect_of(&mut self, event: Event) -> Option<Effect> {
        Some(match event {
            Event::Run(job) => Effect::Run(self.servants.get(&job.object)?.clone(), job),
            Event::Finished(call, outcome) => Effect::Answer(self.callers.remove(call)?, outcome),
            Event::Unreferenced(object) => Effect::Retire(self.servants.remove(&object)?),
            Event::Task(name, id, task) => {
                self.tasks.push(self.hosting.bind(name, id, task)?);
                return None;
            }
            Event::Store(name, queue, actions) => {
                Effect::Store(self.hosting.bind_job(name, queue, actions)?)
            }
            Event::Answered(name, id, it) => {
                Effect::Resume(self.hosting.waiters.remove(&(name, id))?, it)
            }
            Event::Changed(_) => Effect::Announce,
        })
    }
}
