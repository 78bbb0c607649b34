// SPDX-License-Identifier: GPL-2.0-only

//! The functions of `include/hidra_kernel.h`, which states what their callers promise. A client is
//! an `Arc` in its foreign form. `sys/glue.c` exports them.
#![expect(clippy::missing_safety_doc, reason = "the header has each contract")]

use core::mem::MaybeUninit;

use kernel::bindings;
use kernel::error::from_result;
use kernel::prelude::*;
use kernel::sync::Arc;

use crate::client::Client;
use crate::lifecycle::Instance;
use crate::sys::{Callback, EventHandler, Net};
use crate::uapi::{Status, StepComplete, StepDrop, StepRegister};

#[no_mangle]
unsafe extern "C" fn hidra_attach(
    net: *mut bindings::net,
    handler: Option<Callback>,
    context: *mut c_void,
) -> *const Client {
    // SAFETY: The caller holds a reference to the namespace.
    let instance = unsafe { Net::share(net) }.value::<Instance>();
    // SAFETY: The caller promises that it may be called until `hidra_detach`, which joins the one thread
    // that has it. That thread passes it this client.
    let handler = handler.map(|handler| unsafe { EventHandler::new(handler, context) });
    let client = instance.and_then(|it| Client::attach(it.node.clone(), handler));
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
