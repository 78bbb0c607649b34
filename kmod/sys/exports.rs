// SPDX-License-Identifier: GPL-2.0-only

//! The functions of `include/hidra_kernel.h`, which states what their callers promise. A client is
//! an `Arc` in its foreign form. `glue.c` exports them.
#![expect(clippy::missing_safety_doc, reason = "the header has each contract")]

use core::mem::MaybeUninit;

use kernel::bindings;
use kernel::error::from_result;
use kernel::prelude::*;
use kernel::sync::Arc;

use super::Net;
use crate::client::Client;
use crate::uapi::{Event, Status, StepComplete, StepDrop, StepRegister};

type Callback = unsafe extern "C" fn();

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
/// It may be called from any thread until the client has been detached.
pub(crate) struct EventHandler(Callback, *mut c_void);

// SAFETY: By the invariant.
unsafe impl Send for EventHandler {}

impl EventHandler {
    pub(crate) fn call(&self, client: &Arc<Client>, event: &Event) {
        // SAFETY: Detaching joins the one thread that has this handler.
        unsafe { hidra_call_handler(self.0, Arc::as_ptr(client).cast(), event, self.1) };
    }
}

#[no_mangle]
unsafe extern "C" fn hidra_attach(
    net: *mut bindings::net,
    handler: Option<Callback>,
    context: *mut c_void,
) -> *const Client {
    // SAFETY: The caller holds a reference to the namespace.
    let node = unsafe { Net::share(net) }.node();
    // INVARIANT: The caller promises it.
    let handler = handler.map(|handler| EventHandler(handler, context));
    let client = node.and_then(|node| Client::attach(node, handler));
    client.map_or_else(|error| error.to_ptr::<Client>().cast_const(), Arc::into_raw)
}

#[no_mangle]
unsafe extern "C" fn hidra_detach(client: *const Client) {
    // SAFETY: It is the caller's last use of what `hidra_attach` returned.
    unsafe { Arc::from_raw(client) }.detach();
}

#[no_mangle]
extern "C" fn hidra_read_status_2(client: &Client, status: &mut MaybeUninit<Status>) {
    // SAFETY: Zeros are a `Status`. Written in place, it takes no room on the stack.
    client.status(unsafe {
        status.as_mut_ptr().write_bytes(0, 1);
        status.assume_init_mut()
    });
}

#[no_mangle]
extern "C" fn hidra_may_serve(client: &Client) -> bool {
    client.may_serve()
}

#[no_mangle]
extern "C" fn hidra_register_step(client: &Client, request: &mut StepRegister) -> c_int {
    from_result(|| client.register(request).map(|()| 0))
}

#[no_mangle]
extern "C" fn hidra_complete_step(client: &Client, request: &StepComplete) -> c_int {
    from_result(|| client.complete(request).map(|()| 0))
}

#[no_mangle]
extern "C" fn hidra_drop_step(client: &Client, request: &StepDrop) -> c_int {
    from_result(|| client.unregister(request).map(|()| 0))
}
