// SPDX-License-Identifier: GPL-2.0-only

//! Another kernel module's use of a node. `include/hidra_kernel.h` documents it.

use kernel::prelude::*;
use kernel::sync::atomic::{Acquire, Atomic, Release};
use kernel::sync::{new_mutex, Arc, Mutex};

use crate::driver::Platform;
use crate::local::LocalNode;
use crate::membership::{Cursor, Owner};
use crate::sys::{self, EventHandler, Job, Priority, Thread};
use crate::time::Instant;
use crate::uapi::{Status, StepComplete, StepDrop, StepRegister};

/// What events give as the process of a kernel module's registration.
const NO_PROCESS: u32 = 0;

#[pin_data]
pub(crate) struct Client {
    node: Arc<LocalNode>,
    owner: Owner,
    is_detached: Atomic<bool>,
    /// It refers to this client, until `detach` joins it.
    #[pin]
    thread: Mutex<Option<Thread<EventJob>>>,
}

impl Client {
    pub(crate) fn attach(
        node: Arc<LocalNode>,
        handler: Option<EventHandler<Self>>,
    ) -> Result<Arc<Self>> {
        let cursor = node.driver().inspect(|it, _| it.newest());
        let client = pin_init!(Self {
            node,
            owner: LocalNode::new_owner(),
            is_detached: Atomic::new(false),
            thread <- new_mutex!(None),
        });
        let client = Arc::pin_init(client, GFP_KERNEL)?;
        if let Some(handler) = handler {
            let thread = Thread::new(EventJob { client: client.clone(), cursor, handler })?;
            client.thread.lock().insert(thread).start();
        }
        Ok(client)
    }

    pub(crate) fn detach(&self) {
        self.is_detached.store(true, Release);
        self.node.events.notify();
        let thread = self.thread.lock().take();
        drop(thread);
        self.node.driver().release(self.owner);
    }

    pub(crate) fn status(&self, status: &mut Status) {
        self.node.status(status);
    }

    pub(crate) fn may_serve(&self) -> bool {
        let now = sys::boot_ns();
        let [serve_until, ..] = self.node.lease_page.read();
        now < serve_until
    }

    pub(crate) fn register(&self, request: &mut StepRegister) -> Result {
        // Without a handler, nobody would hear that the step is due.
        if self.thread.lock().is_none() {
            return Err(EINVAL);
        }
        Ok(self.node.driver().inspect(|it, _| it.register(self.owner, NO_PROCESS, request))?)
    }

    pub(crate) fn complete(&self, request: &StepComplete) -> Result {
        Ok(self.node.driver().command(|it, now| it.complete(now, self.owner, request))?)
    }

    pub(crate) fn unregister(&self, request: &StepDrop) -> Result {
        Ok(self.node.driver().command(|it, now| it.unregister(now, self.owner, request))?)
    }
}

/// Calls a client's handler. Each has a thread of its own, so a slow one holds up nobody else.
struct EventJob {
    client: Arc<Client>,
    cursor: Cursor,
    handler: EventHandler<Client>,
}

impl Job for EventJob {
    const NAME: &'static CStr = c"hidra-client";
    const PRIORITY: Priority = Priority::High;

    fn run(mut self) {
        let Client { node, owner, is_detached, .. } = &*self.client;
        loop {
            let mark = node.events.mark();
            if is_detached.load(Acquire) {
                return;
            }
            let next = node.driver().inspect(|it, now| {
                it.peek(now, *owner, self.cursor).inspect(|(event, _)| it.consume(event))
            });
            match next {
                Some((event, cursor)) => {
                    self.cursor = cursor;
                    self.handler.call(&self.client, &event);
                }
                None => mark.wait(Instant::NEVER),
            }
        }
    }
}
