// SPDX-License-Identifier: GPL-2.0-only

//! A function of another module, which is called with events.

use core::marker::PhantomData;

use kernel::prelude::*;
use kernel::sync::Arc;

use crate::uapi::Event;

pub(crate) type Callback = unsafe extern "C" fn();

extern "C" {
    fn hidra_call_handler(
        handler: Callback,
        client: *const c_void,
        event: &Event,
        context: *mut c_void,
    );
}

/// A client's function and its argument.
///
/// # Invariants
///
/// It may be called from any thread for as long as this lives, with a pointer into any `Arc<C>`.
pub(crate) struct EventHandler<C>(Callback, *mut c_void, PhantomData<fn(&C)>);

// SAFETY: By the invariant.
unsafe impl<C> Send for EventHandler<C> {}

impl<C> EventHandler<C> {
    /// # Safety
    ///
    /// `function` may be called with `context` from any thread, until the result is dropped. It may use
    /// the `client` that [`Self::call`] is given.
    pub(crate) unsafe fn new(function: Callback, context: *mut c_void) -> Self {
        Self(function, context, PhantomData)
    }

    pub(crate) fn call(&self, client: &Arc<C>, event: &Event) {
        // SAFETY: By the invariant.
        unsafe { hidra_call_handler(self.0, Arc::as_ptr(client).cast(), event, self.1) };
    }
}
