// SPDX-License-Identifier: GPL-2.0-only

//! A timer that resets the machine, where its watchdog has failed to.

use core::ptr::NonNull;

use kernel::prelude::*;

use crate::time::Span;

unsafe extern "C" {
    safe fn hidra_reset_timer_new() -> *mut c_void;
    fn hidra_reset_timer_set(timer: *mut c_void, nanoseconds: u64);
    fn hidra_reset_timer_free(timer: *mut c_void);
    safe fn hidra_pin_module() -> bool;
}

/// Dropping it stops it.
///
/// # Invariants
///
/// It owns a timer from `hidra_reset_timer_new`.
pub(crate) struct ResetTimer(NonNull<c_void>);

// SAFETY: A timer belongs to no thread.
unsafe impl Send for ResetTimer {}

impl ResetTimer {
    /// One that is not set.
    pub(crate) fn new() -> Result<Self> {
        NonNull::new(hidra_reset_timer_new()).map(Self).ok_or(ENOMEM)
    }

    /// Resets the machine after `delay`, unless it is set again before.
    pub(crate) fn set(&self, delay: Span) {
        // SAFETY: By the invariant.
        unsafe { hidra_reset_timer_set(self.0.as_ptr(), delay.0) };
    }

    /// Leaves it running for good. Its code has to stay, so the module can no longer be unloaded. If
    /// that is under way already, the timer stops.
    pub(crate) fn abandon(self) {
        if hidra_pin_module() {
            core::mem::forget(self);
        }
    }
}

impl Drop for ResetTimer {
    fn drop(&mut self) {
        // SAFETY: By the invariant, and this is its last use.
        unsafe { hidra_reset_timer_free(self.0.as_ptr()) };
    }
}
