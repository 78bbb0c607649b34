// SPDX-License-Identifier: GPL-2.0-only

//! Telling the nodes that the machine reboots, sleeps, wakes, or runs on from a copy of its memory.

use kernel::prelude::*;
use kernel::sync::atomic::{Atomic, Relaxed, Release};
use kernel::sync::Arc;

use crate::driver::Platform;
use crate::lifecycle::{Instance, IS_SUSPENDING};
use crate::local::LocalNode;
use crate::sys::{self, Namespaces, OnReboot, OnRevert, OnSleep};
use crate::time::Span;
use crate::uapi::DOWN_SHUTDOWN;

/// The longest that a reboot waits for goodbyes.
const REBOOT_TIMEOUT: Span = Span::millis(1000);

pub(crate) struct PowerEvents(pub(crate) Arc<Namespaces<Instance>>);

impl PowerEvents {
    fn each_node(&self, visit: impl Fn(&LocalNode)) {
        self.0.each(|instance| visit(&instance.node));
    }
}

/// A goodbye spares the others a lease's wait. No thread is joined, since one may be waiting for a disk.
impl OnReboot for PowerEvents {
    fn rebooting(&self) {
        self.each_node(|node| node.driver().stop(DOWN_SHUTDOWN));
        let deadline = sys::now().plus(REBOOT_TIMEOUT);
        self.each_node(|node| node.await_goodbye(deadline));
    }
}

impl OnSleep for PowerEvents {
    fn sleeping(&self) -> Result {
        IS_SUSPENDING.store(true, Release);
        let is_refused = Atomic::new(false);
        self.each_node(|node| {
            if node.driver().command(|it, now| it.handle_sleep(now)).is_err() {
                is_refused.store(true, Relaxed);
            }
            mute_transport(node);
        });
        if !is_refused.load(Relaxed) {
            return Ok(());
        }
        pr_err!(
            "a node with a watchdog is up, so the machine may not sleep; run `hidractl down`\n"
        );
        // The kernel tells of the end only those who agreed.
        self.woken();
        Err(EBUSY)
    }

    fn woken(&self) {
        IS_SUSPENDING.store(false, Release);
        self.each_node(|node| {
            let session = sys::random();
            node.driver().change(|it, now| match session {
                Ok(session) => it.handle_wake(now, session),
                Err(_) => it.stop(now, DOWN_SHUTDOWN),
            });
        });
    }
}

impl OnRevert for PowerEvents {
    fn reverted(&self) {
        self.each_node(|node| {
            node.driver().change(|it, now| it.handle_revert(now));
            mute_transport(node);
        });
    }
}

/// The transport has its own copy of the keys, which it brings up to date at each turn.
fn mute_transport(node: &LocalNode) {
    node.driver().transport(|_, _| ());
}
