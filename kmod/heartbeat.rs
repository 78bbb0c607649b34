// SPDX-License-Identifier: GPL-2.0-only

//! The real-time thread that runs the monitor. It has sockets of its own, takes one spinlock, and
//! never waits for memory, a disk, an interface or a program.

use kernel::prelude::*;
use kernel::sync::Arc;

use crate::farewell::LastWords;
use crate::host::List;
use crate::local::LocalNode;
use crate::membership::{BURST_FRAMES, REST};
use crate::network::{Network, Plane};
use crate::sys::{self, Doorbell, Job, Notifier, Priority, Signal};
use crate::time::Instant;
use crate::uapi::MAX_MTU;

impl Doorbell for Signal {
    fn ring(&self) {
        self.notify();
    }
}

pub(crate) struct Heartbeat {
    node: Arc<LocalNode>,
    network: Network,
    buffer: List<u8>,
    /// How many frames it may still take before a rest.
    allowance: usize,
    /// It speaks for this thread if the kernel panics.
    _last_words: Option<Notifier<LastWords>>,
}

impl Heartbeat {
    pub(crate) fn new(node: Arc<LocalNode>, network: Network) -> Result<Self> {
        Ok(Self {
            _last_words: LastWords::prepare(&node, &network)?,
            node,
            network,
            buffer: List::zeroed(MAX_MTU as usize)?,
            allowance: BURST_FRAMES,
        })
    }

    /// Takes in the frames that wait, and says whether it is time for a rest.
    fn receive(&mut self) -> bool {
        let Self { node, network, buffer, allowance, .. } = self;
        let taken = network.receive(Plane::Control, *allowance, buffer, |link, frame| {
            node.update(|it, now| it.handle_frame(now, link, frame))
        });
        let flooded = taken >= *allowance;
        *allowance = if flooded { BURST_FRAMES } else { allowance.saturating_sub(taken) };
        flooded
    }

    /// Sends all that is due. Returns the next deadline, unless the node is down.
    fn transmit(&mut self) -> Option<Instant> {
        loop {
            let next = self.node.inspect(|it, now| {
                let transmit = it.poll_transmit(now, &mut self.buffer);
                transmit.ok_or_else(|| it.is_up().then(|| it.deadline(now)))
            });
            match next.map(|transmit| self.network.send(Plane::Control, &transmit, &self.buffer)) {
                Ok(0) => {}
                Ok(failures) => self.node.inspect(|it, _| it.handle_send_failures(failures)),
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
            let Some(deadline) = self.transmit() else { break };
            if flooded {
                sys::rest_until(deadline.min(sys::now().plus(REST)));
            } else {
                mark.wait(deadline);
            }
        }
        self.node.handle_goodbye_sent();
    }
}
