//! Running servants.

use std::any::Any;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::sync::Arc;

use hidra_orb_core::{Ancestor, Job, ObjectId};

use super::Runtime;
use crate::marshal::{Format, Values};
use crate::servant::{Request, Serve};
use crate::{Completion, Error, ErrorKind, Object, Orb, Result};

/// The job that a thread is running.
struct Current {
    orb: Orb,
    object: ObjectId,
    call_chain: Vec<Ancestor>,
}

scoped_tls::scoped_thread_local!(static CURRENT: Current);

/// A reference to the object whose method this thread is running, or nil if there is none. A
/// servant that kept one to itself would never be unreferenced.
pub fn this() -> Object {
    let acquire = |Current { orb, object, .. }: &Current| {
        orb.runtime().acquire(*object).map(|target| Object::adopt(orb, target)).ok()
    };
    CURRENT.is_set().then(|| CURRENT.with(acquire)).flatten().unwrap_or_default()
}

/// The calls that wait for what this thread does.
pub fn call_chain() -> Vec<Ancestor> {
    CURRENT.is_set().then(|| CURRENT.with(|it| it.call_chain.clone())).unwrap_or_default()
}

impl Runtime {
    pub(super) fn assign(&self, orb: Orb, servant: Arc<dyn Serve>, job: Job) {
        let (id, is_for_root) = (job.id, job.object == ObjectId::ROOT);
        let work = move || {
            let mut outcome = run(&orb, servant, job);
            let payload = outcome.as_mut().map(Values::take_payload).map_err(|it| it.clone());
            orb.runtime().with(|state| state.broker.finish(id, payload));
        };
        let pool = if is_for_root { &self.root_workers } else { &self.workers };
        pool.execute(work);
    }
}

/// A node without a lease neither starts a call nor answers it: the others may have replaced it.
fn run(orb: &Orb, servant: Arc<dyn Serve>, job: Job) -> Result<Values> {
    let Job { object, operation, is_json, arguments, deadline, call_chain, .. } = job;
    let arguments = Values::adopt(orb, arguments);
    let request =
        Request { orb: Some(orb.clone()), operation, format: Format::of(is_json), arguments };
    orb.runtime().await_lease(deadline, Completion::DidNotRun)?;
    let current = Current { orb: orb.clone(), object, call_chain };
    let served =
        catch_unwind(AssertUnwindSafe(|| CURRENT.set(&current, || servant.serve(&request))));
    let response = served.map_err(|panic| panicked(&*panic))?;
    orb.runtime().await_lease(deadline, Completion::Ran)?;
    response.0
}

pub fn panicked(panic: &dyn Any) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::new(ErrorKind::Panicked, Completion::MayHaveRun, format!("the servant panicked: {text}"))
}
