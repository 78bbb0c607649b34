// SPDX-License-Identifier: GPL-2.0-only

//! The real-time thread that runs the monitor. It has a socket of its own, takes one spinlock, and
//! never waits for memory, a disk or a program.

use core::ops::Range;

use kernel::prelude::*;
use kernel::sync::Arc;

use crate::host::List;
use crate::link::{Link, Wiring};
use crate::local::LocalNode;
use crate::sys::{self, Doorbell, Job, Priority, Signal, SocketOptions};
use crate::time::{Instant, Span};
use crate::uapi::MIN_MTU;

const CONTROL_SOCKET: SocketOptions = SocketOptions {
    // The first of the two that IEEE 802 leaves for local use.
    ethertype: 0x88b5,
    // A few frames from each node of the largest cluster.
    receive_bytes: 1 << 20,
    send_bytes: 256 << 10,
    // TC_PRIO_CONTROL
    priority: 7,
};

/// After so many frames the thread rests, so that a flood cannot take the processor.
const BURST_FRAMES: usize = 256;
const REST: Span = Span::micros(500);

impl Doorbell for Signal {
    fn ring(&self) {
        self.notify();
    }
}

pub(crate) struct Heartbeat {
    node: Arc<LocalNode>,
    link: Link<Signal>,
    buffer: List<u8>,
    /// The frames that it may still take before a rest.
    allowance: Range<usize>,
}

impl Heartbeat {
    pub(crate) fn new(node: Arc<LocalNode>, wiring: &Wiring<'_>) -> Result<Self> {
        let link = wiring.open(&CONTROL_SOCKET, node.monitor_due.clone())?;
        Ok(Self { node, link, buffer: List::zeroed(MIN_MTU as usize)?, allowance: 0..BURST_FRAMES })
    }

    /// Takes in the frames that wait, and says whether it is time for a rest.
    fn receive(&mut self) -> bool {
        while !self.allowance.is_empty() {
            let Some(frame) = self.link.receive(&mut self.buffer) else { return false };
            self.node.update(|it, now| it.handle_frame(now, frame));
            self.allowance.next();
        }
        self.allowance = 0..BURST_FRAMES;
        true
    }

    /// Sends all that is due. Returns the next deadline, unless the node is down.
    fn transmit(&mut self) -> Option<Instant> {
        loop {
            let next = self.node.inspect(|it, now| {
                let transmit = it.poll_transmit(now, &mut self.buffer);
                transmit.ok_or_else(|| it.is_up().then(|| it.deadline(now)))
            });
            match next.map(|transmit| self.link.send(transmit, &self.buffer)) {
                Ok(Ok(())) => {}
                Ok(Err(_)) => self.node.inspect(|it, _| it.handle_send_failures(1)),
                Err(deadline) => return deadline,
            }
        }
    }
}

impl Job for Heartbeat {
    const NAME: &'static CStr = c"hidra-monitor";
    const PRIORITY: Priority = Priority::RealTime;

    fn run(mut self) {
        let due = self.node.monitor_due.clone();
        loop {
            let mark = due.mark();
            // Frames first: after a stall, what waited in the socket is proof of life.
            let flooded = self.receive();
            self.node.update(|it, now| it.handle_timeout(now));
            let Some(deadline) = self.transmit() else { return };
            if flooded {
                sys::rest_until(deadline.min(sys::now().plus(REST)));
            } else {
                mark.wait(deadline);
            }
        }
    }
}
