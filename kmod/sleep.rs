// SPDX-License-Identifier: GPL-2.0-only

//! Telling the nodes that the machine sleeps, wakes, or runs on from a copy of its memory.

use kernel::prelude::*;
use kernel::sync::atomic::{Acquire, Atomic, Relaxed, Release};
use kernel::sync::Arc;

use crate::local::LocalNode;
use crate::sys::{self, Namespaces, OnRevert, OnSleep};
use crate::uapi::DOWN_SHUTDOWN;

static IS_SLEEPY: Atomic<bool> = Atomic::new(false);

/// Whether the machine is about to sleep. A node that comes up meanwhile has missed the news.
pub(crate) fn is_sleepy() -> bool {
    IS_SLEEPY.load(Acquire)
}

pub(crate) struct Sleep(pub(crate) Arc<Namespaces>);

impl OnSleep for Sleep {
    fn sleeping(&self) -> Result {
        IS_SLEEPY.store(true, Release);
        let is_refused = Atomic::new(false);
        self.0.each_node(|node| {
            if node.command(|it, now| it.handle_sleep(now)).is_err() {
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
        IS_SLEEPY.store(false, Release);
        self.0.each_node(|node| {
            let session = sys::random();
            let _ = node.command(|it, now| {
                match session {
                    Ok(session) => it.handle_wake(now, session),
                    Err(_) => it.stop(now, DOWN_SHUTDOWN),
                }
                Ok(())
            });
        });
    }
}

impl OnRevert for Sleep {
    fn reverted(&self) {
        self.0.each_node(|node| {
            node.update(|it, now| it.handle_revert(now));
            node.monitor_due.notify();
            mute_transport(node);
        });
    }
}

/// The transport has its own copy of the keys, which it brings up to date at each turn.
fn mute_transport(node: &LocalNode) {
    node.transport(|_, _| ());
}
