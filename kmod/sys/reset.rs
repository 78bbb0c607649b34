// SPDX-License-Identifier: GPL-2.0-only

//! Resetting the machine, where its watchdog has failed to.

use crate::time::Span;

unsafe extern "C" {
    safe fn hidra_reset_init();
    safe fn hidra_reset_in(nanoseconds: u64);
    safe fn hidra_reset_cancel();
    safe fn hidra_pin_module();
}

/// While it lives, [`reset_in`] works. Only the module's `init` makes one, before any node exists.
pub(crate) struct ResetTimer(());

impl ResetTimer {
    pub(crate) fn new(_: &crate::Loading) -> Self {
        hidra_reset_init();
        Self(())
    }
}

impl Drop for ResetTimer {
    fn drop(&mut self) {
        hidra_reset_cancel();
    }
}

/// Resets the machine after `delay`, or sooner if that was asked for before.
pub(crate) fn reset_in(delay: Span) {
    hidra_reset_in(delay.0);
}

/// Keeps the module from being unloaded, for good.
pub(crate) fn pin_module() {
    hidra_pin_module();
}
