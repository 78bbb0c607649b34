// SPDX-License-Identifier: GPL-2.0-only

//! Network namespaces, and a value for each.

use core::cell::UnsafeCell;
use core::marker::PhantomData;

use kernel::bindings;
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::sync::atomic::{Acquire, Atomic, Relaxed, Release};
use kernel::sync::Arc;

#[allow(improper_ctypes)]
extern "C" {
    fn hidra_net_get_current() -> *mut bindings::net;
    fn hidra_net_get(net: *mut bindings::net) -> *mut bindings::net;
    fn hidra_net_put(net: *mut bindings::net);
    fn hidra_net_watch(on_exit: extern "C" fn(*mut bindings::net)) -> c_int;
    fn hidra_net_unwatch();
}

kernel::sync::global_lock! {
    // SAFETY: `Namespaces::watch` initialises it, and `NetTable::with` waits for `IS_READY`.
    unsafe(uninit) static TABLE_LOCK: Mutex<()> = ();
}

static IS_CLAIMED: Atomic<bool> = Atomic::new(false);
static IS_READY: Atomic<bool> = Atomic::new(false);

/// What the module keeps for each namespace that has used it.
pub(crate) trait PerNet: Send + Sync + Sized + 'static {
    fn table() -> &'static NetTable<Self>;
    fn create() -> Result<Arc<Self>>;
    /// Its namespace is ending, or the module is.
    fn exit(&self);
}

/// The values, by the address of their namespace.
pub(crate) struct NetTable<T>(UnsafeCell<KVec<(usize, Arc<T>)>>);

// SAFETY: The list is only reached under `TABLE_LOCK`.
unsafe impl<T: Send + Sync> Sync for NetTable<T> {}

impl<T> NetTable<T> {
    pub(crate) const fn new() -> Self {
        Self(UnsafeCell::new(KVec::new()))
    }

    fn with<R>(&self, action: impl FnOnce(&mut KVec<(usize, Arc<T>)>) -> R) -> Result<R> {
        let _guard = IS_READY.load(Acquire).then(|| TABLE_LOCK.lock()).ok_or(ENODEV)?;
        // SAFETY: The lock is held, and it is not recursive.
        Ok(action(unsafe { &mut *self.0.get() }))
    }
}

/// A network namespace.
///
/// # Invariants
///
/// It owns one reference to the namespace.
pub(crate) struct Net(*mut bindings::net);

// SAFETY: The reference count is atomic, and what is done through it takes its own locks.
unsafe impl Send for Net {}
// SAFETY: As above.
unsafe impl Sync for Net {}

impl Net {
    /// The caller's namespace.
    pub(crate) fn current() -> Self {
        // SAFETY: A task that is opening a file has its namespaces.
        // INVARIANT: The call takes the reference.
        Self(unsafe { hidra_net_get_current() })
    }

    /// # Safety
    ///
    /// The caller holds a reference to `net`.
    pub(crate) unsafe fn share(net: *mut bindings::net) -> Self {
        // SAFETY: By the caller's promise.
        // INVARIANT: The call takes another.
        Self(unsafe { hidra_net_get(net) })
    }

    /// The namespace's value, which is made at the first call.
    pub(crate) fn value<T: PerNet>(&self) -> Result<Arc<T>> {
        T::table().with(|values| {
            if let Some((_, value)) = values.iter().find(|(net, _)| *net == self.0.addr()) {
                return Ok(value.clone());
            }
            let value = T::create()?;
            values.push((self.0.addr(), value.clone()), GFP_KERNEL)?;
            Ok(value)
        })?
    }

    pub(super) fn as_ptr(&self) -> *mut bindings::net {
        self.0
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        // SAFETY: The reference is ours.
        unsafe { hidra_net_put(self.0) };
    }
}

/// While it lives, a value exits with its namespace. When it is dropped, they all do.
pub(crate) struct Namespaces<T: PerNet>(PhantomData<T>);

impl<T: PerNet> Namespaces<T> {
    /// Only the first call in a load of the module succeeds.
    pub(crate) fn watch() -> Result<Self> {
        if IS_CLAIMED.xchg(true, Relaxed) {
            return Err(EBUSY);
        }
        // SAFETY: Only one caller gets here, and nobody takes the lock before `IS_READY` is set.
        unsafe { TABLE_LOCK.init() };
        IS_READY.store(true, Release);
        // SAFETY: Only one caller gets here, and `drop` undoes it.
        to_result(unsafe { hidra_net_watch(Self::on_exit) })?;
        Ok(Self(PhantomData))
    }

    pub(crate) fn each(&self, visit: impl Fn(&T)) {
        let _ = T::table().with(|values| values.iter().for_each(|(_, value)| visit(value)));
    }

    extern "C" fn on_exit(net: *mut bindings::net) {
        let found = T::table().with(|values| {
            let place = values.iter().position(|(key, _)| *key == net.addr())?;
            values.remove(place).ok()
        });
        if let Ok(Some((_, value))) = found {
            value.exit();
        }
    }
}

impl<T: PerNet> Drop for Namespaces<T> {
    fn drop(&mut self) {
        // SAFETY: `watch` registered it. This runs `on_exit` for every namespace.
        unsafe { hidra_net_unwatch() };
        // A static is never dropped, and the list's memory must not outlast the module.
        let _ = T::table().with(|values| *values = KVec::new());
    }
}
