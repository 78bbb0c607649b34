// SPDX-License-Identifier: GPL-2.0-only

//! Network namespaces, and a value for each.

use kernel::bindings;
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::sync::Arc;

use crate::local::LocalNode;

#[allow(improper_ctypes)]
extern "C" {
    fn hidra_net_get_current() -> *mut bindings::net;
    fn hidra_net_get(net: *mut bindings::net) -> *mut bindings::net;
    fn hidra_net_put(net: *mut bindings::net);
    fn hidra_net_watch(on_exit: extern "C" fn(*mut bindings::net)) -> c_int;
    fn hidra_net_unwatch();
}

kernel::sync::global_lock! {
    // SAFETY: `Namespaces::watch` initialises it, and every use comes from a descriptor, a
    // client or a callback, which that precedes.
    unsafe(uninit) static NODES: Mutex<KVec<(usize, Arc<LocalNode>)>> = KVec::new();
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
    pub(super) unsafe fn share(net: *mut bindings::net) -> Self {
        // SAFETY: By the caller's promise.
        // INVARIANT: The call takes another.
        Self(unsafe { hidra_net_get(net) })
    }

    /// The namespace's node, which is made at the first call.
    pub(crate) fn node(&self) -> Result<Arc<LocalNode>> {
        let mut nodes = NODES.lock();
        if let Some((_, node)) = nodes.iter().find(|(net, _)| *net == self.0.addr()) {
            return Ok(node.clone());
        }
        let node = LocalNode::new()?;
        nodes.push((self.0.addr(), node.clone()), GFP_KERNEL)?;
        Ok(node)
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

/// While it lives, a node goes down with its namespace. When it is dropped, they all do.
pub(crate) struct Namespaces(());

impl Namespaces {
    /// Only the module's `init` can call it, which runs once.
    pub(crate) fn watch(_: crate::Loading) -> Result<Self> {
        // SAFETY: There is only one `Loading`.
        unsafe {
            NODES.init();
            to_result(hidra_net_watch(Self::on_exit))?;
        }
        Ok(Self(()))
    }

    pub(crate) fn each_node(&self, visit: impl Fn(&LocalNode)) {
        NODES.lock().iter().for_each(|(_, node)| visit(node));
    }

    extern "C" fn on_exit(net: *mut bindings::net) {
        let mut nodes = NODES.lock();
        let place = nodes.iter().position(|(key, _)| *key == net.addr());
        let found = place.and_then(|place| nodes.remove(place).ok());
        drop(nodes);
        if let Some((_, node)) = found {
            node.down();
        }
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        // SAFETY: `watch` registered it. This runs `on_exit` for every namespace.
        unsafe { hidra_net_unwatch() };
        // A static is never dropped, and the list's memory must not outlast the module.
        *NODES.lock() = KVec::new();
    }
}
