//! The thread that sends the ticks of a host's objects. It runs only while one of them has a timer.

use std::collections::HashMap;
use std::future::Future;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use hidra::SteadyTime;
use hidra_orb_core::replication::{Identity, Stage};
use parking_lot::Mutex;

use super::timers::Pacer;
use crate::call::call;
use crate::{Call, Interface, Object, Orb};

const OPERATION: &str = "tick";
const NO_TICK: u64 = u64::MAX;
/// How often a replica that does not send ticks looks whether it should.
const RECHECK: Duration = Duration::from_millis(100);

pub struct Ticker {
    /// The host's present ORB, until the host is dropped.
    orb: Box<dyn Fn() -> Option<Orb> + Send + Sync>,
    /// The thread, and the objects that it has yet to hear of.
    inbox: Mutex<(Option<Thread>, Vec<Weak<TickDemand>>)>,
}

/// When one replica's state wants its next tick.
pub struct TickDemand {
    ticker: Arc<Ticker>,
    name: String,
    fingerprint: Option<u64>,
    pause_ms: AtomicU64,
}

struct Ticking {
    demand: Arc<TickDemand>,
    pacer: Pacer,
    call: Option<Call<u64>>,
    /// After a failure it waits until then.
    not_before: Duration,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Ticker {
    pub fn new(orb: impl Fn() -> Option<Orb> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { orb: Box::new(orb), inbox: Mutex::default() })
    }

    pub fn demand(self: &Arc<Self>, name: &str, interface: &Interface) -> Arc<TickDemand> {
        let operation = interface.operations.iter().find(|it| it.name == OPERATION && !it.is_local);
        let fingerprint = operation.map(|it| it.fingerprint);
        let (ticker, name, pause_ms) = (self.clone(), name.into(), NO_TICK.into());
        Arc::new(TickDemand { ticker, name, fingerprint, pause_ms })
    }

    fn run(&self) {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut objects = HashMap::new();
        while let Some(orb) = (self.orb)().filter(|_| self.admit(&mut objects)) {
            let mut sleep = Duration::MAX;
            objects
                .retain(|_, it| it.advance(&orb, &waker).map(|it| sleep = sleep.min(it)).is_some());
            drop(orb);
            if !objects.is_empty() {
                thread::park_timeout(sleep);
            }
        }
    }

    /// Takes in the new objects, and says whether the thread is still needed.
    fn admit(&self, objects: &mut HashMap<*const TickDemand, Ticking>) -> bool {
        let (thread, news) = &mut *self.inbox.lock();
        for demand in news.drain(..).filter_map(|it| it.upgrade()) {
            objects.entry(Arc::as_ptr(&demand)).or_insert_with(|| Ticking::new(demand));
        }
        thread.take_if(|_| objects.is_empty()).is_none()
    }
}

impl TickDemand {
    /// Takes note of what the state wants after a change.
    pub fn update(self: &Arc<Self>, pause: Option<Duration>) -> Result<(), String> {
        let pause_ms = pause.map_or(NO_TICK, |it| it.as_millis() as u64);
        if pause_ms >= self.pause_ms.swap(pause_ms, Ordering::SeqCst) {
            return Ok(());
        }
        self.fingerprint.ok_or("the state has a timer, and its interface has no `tick`")?;
        let (thread, news) = &mut *self.ticker.inbox.lock();
        news.push(Arc::downgrade(self));
        if thread.is_none() {
            let (ticker, builder) = (self.ticker.clone(), thread::Builder::new());
            let spawned = builder.name("orb-ticker".into()).spawn(move || ticker.run());
            let spawned = spawned.map_err(|it| format!("cannot start the timers' thread: {it}"))?;
            *thread = Some(spawned.thread().clone());
        }
        thread.iter().for_each(Thread::unpark);
        Ok(())
    }
}

impl Ticking {
    fn new(demand: Arc<TickDemand>) -> Self {
        Self { demand, pacer: Pacer::default(), call: None, not_before: Duration::ZERO }
    }

    /// Does what is due. Returns how long it can sleep, or `None` if the object needs no more ticks.
    fn advance(&mut self, orb: &Orb, waker: &Waker) -> Option<Duration> {
        let now = || SteadyTime::now().since_boot();
        if let Some(call) = &mut self.call {
            match Pin::new(call).poll(&mut Context::from_waker(waker)) {
                Poll::Pending => return Some(Duration::MAX),
                Poll::Ready(Ok(number)) => self.pacer.handle_answer(now(), number),
                Poll::Ready(Err(_)) => self.not_before = now() + RECHECK,
            }
            self.call = None;
        }
        // A replica that was refused or replaced has dropped its demand.
        (Arc::strong_count(&self.demand) > 1).then_some(())?;
        let TickDemand { name, fingerprint, pause_ms, .. } = &*self.demand;
        let pause_ms = Some(pause_ms.load(Ordering::SeqCst)).filter(|&it| it != NO_TICK)?;
        let deadline = self.pacer.deadline(Duration::from_millis(pause_ms)).max(self.not_before);
        if let Some(rest) = deadline.checked_sub(now()) {
            return Some(rest);
        }
        let status = orb.runtime().state.lock().broker.replica_status(name);
        let Some(status) = status.filter(|it| it.stage == Stage::Serializer) else {
            self.pacer = Pacer::default();
            return Some(RECHECK);
        };
        let identity = Identity { name: name.clone(), instance: status.instance };
        let object = Object::replicated(Some(orb), identity);
        self.call = Some(call(&object, (*fingerprint)?, &self.pacer.send(now())));
        Some(Duration::ZERO)
    }
}
