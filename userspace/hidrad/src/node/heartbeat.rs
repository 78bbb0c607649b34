//! The thread that runs the monitor. It has sockets of its own, takes one lock, and never waits
//! for a disk, a client or data.

use std::os::fd::AsFd;

use hidra_core::time::{Instant, Span};
use hidra_uapi::MIN_MTU;

use super::link::Link;
use super::LocalNode;
use crate::sys;

/// After so many frames in a row the thread rests, so that a flood cannot take the processor.
const BURST_FRAMES: usize = 256;
const REST: Span = Span::micros(500);

impl LocalNode {
    /// The life of the thread.
    pub(super) fn beat(&self, link: &Link) {
        sys::outrank_ordinary_threads();
        let buffer = &mut [0; MIN_MTU as usize];
        loop {
            // Frames first: after a stall, what waited in the socket is proof of life.
            let flooded = (0..BURST_FRAMES).all(|_| {
                let frame = link.receive(buffer);
                frame.map(|frame| self.update(|it, now| it.handle_frame(now, frame))).is_some()
            });
            self.update(|it, now| it.handle_timeout(now));
            let Some(deadline) = self.transmit(link, buffer) else { return };
            if flooded {
                self.monitor_due.wait(None, deadline.min(sys::now().plus(REST)));
            } else {
                self.monitor_due.wait(Some(link.as_fd()), deadline);
            }
        }
    }

    /// Sends all that is due. Returns the next deadline, unless the node is down.
    fn transmit(&self, link: &Link, buffer: &mut [u8]) -> Option<Instant> {
        loop {
            let next = self.inspect(|it, now| {
                it.poll_transmit(now, buffer).ok_or_else(|| it.is_up().then(|| it.deadline(now)))
            });
            match next.map(|transmit| link.send(transmit, buffer)) {
                Ok(0) => {}
                Ok(failures) => self.inspect(|it, _| it.handle_send_failures(failures)),
                Err(deadline) => return deadline,
            }
        }
    }
}
