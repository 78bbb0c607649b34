//! The thread that runs the monitor. It has sockets of its own, and never waits for a disk, a
//! client or data.

use std::ops::Range;
use std::time::Duration;

use hidra::SteadyTime;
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
    /// How long the machine had slept when that was last looked at.
    slept: Duration,
}

impl<'a> Heartbeat<'a> {
    pub fn new(node: &'a LocalNode, sockets: &'a Sockets) -> Self {
        let (buffer, slept) = ([0; MAX_MTU as usize], SteadyTime::slept());
        Self { node, sockets, buffer, allowance: 0..BURST_FRAMES, slept }
    }

    /// The life of the thread.
    pub fn run(mut self) {
        sys::outrank_ordinary_threads();
        loop {
            self.notice_sleep();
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

    /// A process hears of a sleep only afterwards. That will do, since it is frozen before the memory
    /// is saved, and sends nothing until that is restored.
    fn notice_sleep(&mut self) {
        let slept = SteadyTime::slept();
        if slept > std::mem::replace(&mut self.slept, slept) + Duration::from_millis(1) {
            let session = sys::random().expect("it worked at `up`");
            self.node
                .update(|it, now| it.handle_sleep(now).map(|()| it.handle_wake(now, session)))
                .expect("only a watchdog forbids a sleep");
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
