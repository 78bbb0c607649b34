//! The thread that runs the monitor. It has sockets of its own, and never waits for a disk, a
//! client or data.

use std::ops::Range;

use hidra_core::link::Link;
use hidra_core::membership::{BURST_FRAMES, REST};
use hidra_core::time::Instant;
use hidra_uapi::MAX_MTU;

use super::sockets::Sockets;
use super::LocalNode;
use crate::sys;

pub struct Heartbeat<'a> {
    node: &'a LocalNode,
    sockets: &'a Sockets,
    buffer: [u8; MAX_MTU as usize],
    /// The frames that it may still take before a rest.
    allowance: Range<usize>,
}

impl<'a> Heartbeat<'a> {
    pub fn new(node: &'a LocalNode, sockets: &'a Sockets) -> Self {
        Self { node, sockets, buffer: [0; MAX_MTU as usize], allowance: 0..BURST_FRAMES }
    }

    /// The life of the thread.
    pub fn run(mut self) {
        sys::outrank_ordinary_threads();
        loop {
            // Frames first: after a stall, what waited in the socket is proof of life.
            let flooded = self.receive();
            self.node.update(|it, now| it.handle_timeout(now));
            let Some(deadline) = self.transmit() else { return };
            if flooded {
                self.node.monitor_due.wait(&[], deadline.min(sys::now().plus(REST)));
            } else {
                self.node.monitor_due.wait(self.sockets.inlets(), deadline);
            }
        }
    }

    /// Takes in the frames that wait, and says whether it is time for a rest. The links take turns,
    /// so that a flood on one does not hide the other.
    fn receive(&mut self) -> bool {
        while !self.allowance.is_empty() {
            if Link::BOTH.map(|link| self.receive_one(link)) == [false; 2] {
                return false;
            }
        }
        self.allowance = 0..BURST_FRAMES;
        true
    }

    fn receive_one(&mut self, link: Link) -> bool {
        let Some(frame) = self.sockets.receive(link, &mut self.buffer) else { return false };
        self.node.update(|it, now| it.handle_frame(now, link, frame));
        self.allowance.next();
        true
    }

    /// Sends all that is due. Returns the next deadline, unless the node is down.
    fn transmit(&mut self) -> Option<Instant> {
        loop {
            let next = self.node.inspect(|it, now| {
                let transmit = it.poll_transmit(now, &mut self.buffer);
                transmit.ok_or_else(|| it.is_up().then(|| it.deadline(now)))
            });
            match next.map(|transmit| self.sockets.send(transmit, &self.buffer)) {
                Ok(0) => {}
                Ok(failures) => self.node.inspect(|it, _| it.handle_send_failures(failures)),
                Err(deadline) => return deadline,
            }
        }
    }
}
