//! The thread that runs the monitor. It has sockets of its own, takes only the membership's lock, and
//! never waits for memory, a disk or a program.

use super::platform::{Next, Platform};
use super::sockets::Sockets;
use crate::host::{List, NoMemory};
use crate::link::Link;
use crate::time::{Instant, Span};
use crate::uapi::MAX_MTU;

/// After so many frames the thread rests, so that a flood cannot take the processor.
const BURST_FRAMES: usize = 256;
const REST: Span = Span::micros(500);

/// What the monitor's thread keeps during one run.
pub struct Heartbeat<P: Platform> {
    sockets: P::Sockets,
    buffer: List<u8>,
    /// How many frames it may still take before a rest.
    allowance: usize,
}

impl<P: Platform> Heartbeat<P> {
    /// One that uses the control plane of `sockets`.
    pub fn new(sockets: P::Sockets) -> Result<Self, NoMemory> {
        Ok(Self { sockets, buffer: List::zeroed(MAX_MTU as usize)?, allowance: BURST_FRAMES })
    }

    /// Takes in frames, acts on the time, and sends what is due. It ends once the goodbye is sent.
    pub fn turn(&mut self, node: &P) -> Next {
        // Frames first: after a stall, what waited in the socket is proof of life.
        let is_flooded = self.receive(node);
        node.driver().update(|it, now| it.handle_timeout(now));
        match self.transmit(node) {
            Some(deadline) if is_flooded => Next::Rest(deadline.min(node.now().plus(REST))),
            Some(deadline) => Next::Wait(deadline),
            None => Next::End,
        }
    }

    /// Takes in the frames that wait, and says whether it is time for a rest.
    fn receive(&mut self, node: &P) -> bool {
        let Self { sockets, buffer, allowance } = self;
        // The links take turns, so that a flood on one does not hide the other. A socket found empty is
        // not asked again, since its next frame ends the thread's wait.
        let (mut links, mut taken) = (Link::BOTH.map(Some), 0usize);
        while taken < *allowance && links.iter().any(Option::is_some) {
            for place in &mut links {
                *place = place.filter(|&link| {
                    let Some((frame, source)) = sockets.receive_control(link, buffer) else {
                        return false;
                    };
                    let sender = node.driver().update(|it, now| it.handle_frame(now, link, frame));
                    if let Some(sender) = sender {
                        sockets.learn(link, sender, source);
                    }
                    taken = taken.saturating_add(1);
                    true
                });
            }
        }
        let is_flooded = taken >= *allowance;
        *allowance = if is_flooded { BURST_FRAMES } else { allowance.saturating_sub(taken) };
        is_flooded
    }

    /// Sends all that is due. Returns the next deadline, unless the node is down.
    fn transmit(&mut self, node: &P) -> Option<Instant> {
        loop {
            let next = node.driver().inspect(|it, now| {
                let transmit = it.poll_transmit(now, &mut self.buffer);
                transmit.ok_or_else(|| it.is_up().then(|| it.deadline(now)))
            });
            let transmit = match next {
                Ok(transmit) => transmit,
                Err(deadline) => return deadline,
            };
            let frame = self.buffer.get(..transmit.length);
            let failures = frame.map_or(1, |it| self.sockets.send_control(&transmit, it));
            if failures > 0 {
                node.driver().inspect(|it, _| it.handle_send_failures(failures));
            }
        }
    }
}
