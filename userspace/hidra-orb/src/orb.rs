//! The handle on a process's ORB.

use std::fmt;
use std::sync::Arc;

use hidra::Address;

use crate::object::Patience;
use crate::runtime::{address_of, failed, EventLoop, Runtime, ShutdownGuard};
use crate::servant::Exported;
use crate::{Object, Options, Reference, Result, Skeleton};

/// A process's end of the object system: one port, and the threads that serve it.
///
/// Clones share it. It is closed when they, and all references that came through it, are dropped.
/// If its node is excluded from the cluster it ends for good, with all its objects and references.
#[derive(Clone)]
pub struct Orb(pub(crate) Arc<ShutdownGuard>);

impl Orb {
    /// Opens an ORB on this node, which needs what [`hidra::Port::open`] needs.
    pub fn open() -> hidra::Result<Self> {
        Self::open_with(Options::default())
    }

    /// Like [`open`](Self::open), with settings.
    pub fn open_with(options: Options) -> hidra::Result<Self> {
        let (orb, event_loop) = Runtime::start(options, false)?;
        event_loop.spawn().map(|()| orb).map_err(failed)
    }

    /// Like [`open_with`](Self::open_with), but the program runs the event loop, as a task of its async
    /// runtime for example. Servants still run on the ORB's threads.
    pub fn open_driven(options: Options) -> hidra::Result<(Self, EventLoop)> {
        Runtime::start(options, true)
    }

    /// The address of its port.
    pub fn address(&self) -> Address {
        address_of(self.runtime().me)
    }

    /// Makes `servant` an object, and returns the first reference to it. The servant is dropped
    /// once the object is unreferenced, or the ORB ends.
    pub fn export<R: Skeleton<S>, S: Send + Sync + 'static>(&self, servant: S) -> Result<R> {
        self.export_notifying(servant, |_| {})
    }

    /// Like [`export`](Self::export). When no reference to the object is left in any process or
    /// message, and it has no name, `unreferenced` runs on one of the ORB's threads.
    pub fn export_notifying<R: Skeleton<S>, S: Send + Sync + 'static>(
        &self,
        servant: S,
        unreferenced: impl FnOnce(&mut S) + Send + 'static,
    ) -> Result<R> {
        let exported = Exported::new::<R>(servant, Box::new(unreferenced));
        let target = self.runtime().export(R::INTERFACE, Arc::new(exported))?;
        Ok(R::from_object_unchecked(Object::adopt(self, target)))
    }

    /// The reference that displays as `text`. Text keeps no object alive, so this asks the owner.
    pub fn parse_reference<R: Reference>(&self, text: &str) -> Result<R> {
        self.acquire(text.parse()?, Patience::Usual)
    }

    /// Refuses new calls, and ends the ORB once those under way are over, or after five seconds.
    /// It does not wait, so a servant may call it.
    pub fn close(&self) {
        self.runtime().drain();
    }

    /// Waits for the ORB to end. It is an error unless [`close`](Self::close) ended it.
    pub fn wait(&self) -> Result<()> {
        self.runtime().await_end()
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.0 .0
    }
}

impl fmt::Debug for Orb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Orb({})", self.address())
    }
}
