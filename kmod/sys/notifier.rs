// SPDX-License-Identifier: GPL-2.0-only

//! The kernel's notifier chains for interfaces, reboots, panics, sleep and reverted machines.

use core::iter::successors;
use core::ops::Deref;
use core::ptr::{self, NonNull};

use kernel::bindings;
use kernel::error::to_result;
use kernel::prelude::*;
use kernel::types::Opaque;

use super::{Interface, Net};
use crate::time::Instant;

type Block = bindings::notifier_block;

#[allow(improper_ctypes)]
unsafe extern "C" {
    safe static HIDRA_NETDEV_UNREGISTER: c_ulong;
    static mut panic_notifier_list: bindings::atomic_notifier_head;
    fn register_netdevice_notifier_net(net: *mut bindings::net, block: *mut Block) -> c_int;
    fn unregister_netdevice_notifier_net(net: *mut bindings::net, block: *mut Block) -> c_int;
    fn register_reboot_notifier(block: *mut Block) -> c_int;
    fn unregister_reboot_notifier(block: *mut Block) -> c_int;
    fn hidra_watch_sleep(block: *mut Block) -> c_int;
    fn hidra_unwatch_sleep(block: *mut Block) -> c_int;
    fn hidra_watch_reverts(block: *mut Block) -> c_int;
    fn hidra_unwatch_reverts(block: *mut Block) -> c_int;
    safe fn hidra_is_sleep(event: c_ulong) -> bool;
    safe fn hidra_steady_fast_ns() -> u64;
    fn hidra_notified_device(info: *mut c_void) -> *mut bindings::net_device;
    fn hidra_next_device(
        neighbour: *mut bindings::net_device,
        previous: *mut bindings::net_device,
    ) -> *mut bindings::net_device;
    fn hidra_online_cpus() -> c_uint;
    fn hidra_pause_ms(milliseconds: c_uint);
}

/// Its methods run under the RTNL lock, one at a time.
pub(crate) trait OnInterface: Send + Sync + 'static {
    /// An Ethernet interface of the namespace has appeared or changed, or another has left.
    fn changed(&self, interface: &Interface);
    /// It is leaving the namespace.
    fn removed(&self, interface: &Interface);
}

pub(crate) trait OnReboot: Send + Sync + 'static {
    /// The machine is about to reboot, halt or power off. Its devices still work.
    fn rebooting(&self);
}

pub(crate) trait OnSleep: Send + Sync + 'static {
    /// The machine is about to suspend or hibernate, unless this fails. Programs still run.
    fn sleeping(&self) -> Result;
    /// It is awake again, and has reseeded its random numbers.
    fn woken(&self);
}

pub(crate) trait OnRevert: Send + Sync + 'static {
    /// The hypervisor has changed the machine's generation id. On x86 that is told from a thread, so
    /// it may sleep. With a device tree it would be an interrupt.
    fn reverted(&self);
}

pub(crate) trait OnPanic: Send + Sync + 'static {
    /// It must not sleep, allocate, free, wake a thread or wait for a lock.
    fn panicked(&self, panic: &Panicking);
}

/// Proof that the kernel has panicked, with interrupts off and all other processors stopped.
pub(crate) struct Panicking(());

impl Panicking {
    /// Like [`super::now`], which would spin if the panic had caught the clock being updated.
    pub(crate) fn now(&self) -> Instant {
        Instant(hidra_steady_fast_ns())
    }

    pub(crate) fn pause_ms(&self, milliseconds: u32) {
        // SAFETY: It only spins.
        unsafe { hidra_pause_ms(milliseconds) };
    }
}

enum Chain {
    Interfaces(*mut bindings::net),
    Reboot,
    Sleep,
    Revert,
    Panic,
}

#[repr(C)]
struct Entry<H> {
    block: Opaque<Block>,
    handler: H,
}

/// A handler that the kernel calls until it is dropped. Dropping it sleeps.
///
/// # Invariants
///
/// The entry's block is on `chain`.
pub(crate) struct Notifier<H> {
    entry: Pin<KBox<Entry<H>>>,
    chain: Chain,
}

// SAFETY: Any thread may take the block off its chain, and only the handler is ever shared.
unsafe impl<H: Send + Sync> Send for Notifier<H> {}
// SAFETY: As above.
unsafe impl<H: Send + Sync> Sync for Notifier<H> {}

type Callback = unsafe extern "C" fn(*mut Block, c_ulong, *mut c_void) -> c_int;

const NOTIFY_DONE: c_int = 0;
/// `notifier_from_errno(-EBUSY)`
const NOTIFY_BUSY: c_int = 0x8000 | (1 + bindings::EBUSY as c_int);

impl<H> Notifier<H> {
    fn register(chain: Chain, callback: Callback, priority: c_int, handler: H) -> Result<Self> {
        let block = Block { notifier_call: Some(callback), priority, ..Default::default() };
        let entry = KBox::pin(Entry { block: Opaque::new(block), handler }, GFP_KERNEL)?;
        let block = entry.block.get();
        // SAFETY: The block is pinned until `drop` takes it off the chain. A namespace is live.
        to_result(unsafe {
            match chain {
                Chain::Interfaces(net) => register_netdevice_notifier_net(net, block),
                Chain::Reboot => register_reboot_notifier(block),
                Chain::Sleep => hidra_watch_sleep(block),
                Chain::Revert => hidra_watch_reverts(block),
                Chain::Panic => {
                    bindings::atomic_notifier_chain_register(&raw mut panic_notifier_list, block)
                }
            }
        })?;
        Ok(Self { entry, chain })
    }

    /// # Safety
    ///
    /// `block` is that of an `Entry<H>`, which lives for `'a`. A chain guarantees it to a callback.
    unsafe fn handler<'a>(block: *mut Block) -> &'a H {
        // SAFETY: The block is the entry's first field.
        unsafe { &(*block.cast::<Entry<H>>()).handler }
    }
}

impl<H: OnInterface> Notifier<H> {
    /// It does not keep `net` alive, and its owner drops it when the namespace exits.
    pub(crate) fn on_interface(net: &Net, handler: H) -> Result<Self> {
        Self::register(Chain::Interfaces(net.as_ptr()), Self::interface_event, 0, handler)
    }

    /// # Safety
    ///
    /// Only its chain calls it.
    unsafe extern "C" fn interface_event(
        block: *mut Block,
        event: c_ulong,
        info: *mut c_void,
    ) -> c_int {
        // SAFETY: The chain passes our block, and a live device.
        let (handler, device) = unsafe { (Self::handler(block), hidra_notified_device(info)) };
        // SAFETY: RTNL keeps it alive, and the others of its namespace too.
        let describe = |device| unsafe { Interface::of(device) };
        if event != HIDRA_NETDEV_UNREGISTER {
            describe(device).inspect(|it| handler.changed(it));
        } else if let Some(gone) = describe(device) {
            handler.removed(&gone);
            // Its successor may be there already.
            // SAFETY: RTNL is held, and `previous` is null or came from this call.
            let next = |previous| NonNull::new(unsafe { hidra_next_device(device, previous) });
            successors(next(ptr::null_mut()), |it| next(it.as_ptr()))
                .filter_map(|it| describe(it.as_ptr()))
                .for_each(|it| handler.changed(&it));
        }
        NOTIFY_DONE
    }
}

impl<H: OnReboot> Notifier<H> {
    pub(crate) fn on_reboot(handler: H) -> Result<Self> {
        Self::register(Chain::Reboot, Self::reboot_event, 0, handler)
    }

    /// # Safety
    ///
    /// Only its chain calls it.
    unsafe extern "C" fn reboot_event(block: *mut Block, _: c_ulong, _: *mut c_void) -> c_int {
        // SAFETY: The chain passes our block.
        unsafe { Self::handler(block) }.rebooting();
        NOTIFY_DONE
    }
}

impl<H: OnSleep> Notifier<H> {
    /// It comes after the notifier of the random numbers, whose priority is 0.
    pub(crate) fn on_sleep(handler: H) -> Result<Self> {
        Self::register(Chain::Sleep, Self::sleep_event, -1, handler)
    }

    /// # Safety
    ///
    /// Only its chain calls it.
    unsafe extern "C" fn sleep_event(block: *mut Block, event: c_ulong, _: *mut c_void) -> c_int {
        // SAFETY: The chain passes our block.
        let handler = unsafe { Self::handler(block) };
        if hidra_is_sleep(event) {
            return handler.sleeping().map_or(NOTIFY_BUSY, |()| NOTIFY_DONE);
        }
        handler.woken();
        NOTIFY_DONE
    }
}

impl<H: OnRevert> Notifier<H> {
    pub(crate) fn on_revert(handler: H) -> Result<Self> {
        Self::register(Chain::Revert, Self::revert_event, 0, handler)
    }

    /// # Safety
    ///
    /// Only its chain calls it.
    unsafe extern "C" fn revert_event(block: *mut Block, _: c_ulong, _: *mut c_void) -> c_int {
        // SAFETY: The chain passes our block.
        unsafe { Self::handler(block) }.reverted();
        NOTIFY_DONE
    }
}

impl<H: OnPanic> Notifier<H> {
    /// It comes after all others, so that it cannot keep them from running.
    pub(crate) fn on_panic(handler: H) -> Result<Self> {
        Self::register(Chain::Panic, Self::panic_event, c_int::MIN, handler)
    }

    /// # Safety
    ///
    /// Only its chain calls it.
    unsafe extern "C" fn panic_event(block: *mut Block, _: c_ulong, _: *mut c_void) -> c_int {
        // SAFETY: The count may be read in any context, and the chain passes our block.
        unsafe {
            // A processor marks itself offline as it stops.
            if hidra_online_cpus() == 1 {
                Self::handler(block).panicked(&Panicking(()));
            }
        }
        NOTIFY_DONE
    }
}

impl<H> Deref for Notifier<H> {
    type Target = H;

    fn deref(&self) -> &H {
        &self.entry.handler
    }
}

impl<H> Drop for Notifier<H> {
    fn drop(&mut self) {
        let block = self.entry.block.get();
        // SAFETY: By the invariant, the block is on that chain. Each call waits for callbacks.
        unsafe {
            match self.chain {
                Chain::Interfaces(net) => unregister_netdevice_notifier_net(net, block),
                Chain::Reboot => unregister_reboot_notifier(block),
                Chain::Sleep => hidra_unwatch_sleep(block),
                Chain::Revert => hidra_unwatch_reverts(block),
                Chain::Panic => {
                    bindings::atomic_notifier_chain_unregister(&raw mut panic_notifier_list, block)
                }
            }
        };
    }
}
