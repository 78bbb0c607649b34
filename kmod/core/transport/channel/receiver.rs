//! The receiving half: it puts segments in order, and decides when to acknowledge them.

use super::{ACK_DELAY, FIRST_SEQUENCE, WINDOW};
use crate::host::List;
use crate::map::Map;
use crate::time::Instant;
use crate::wire::data::{Ack, Payload};

pub(crate) struct Receiver {
    ack: Ack,
    /// The segments that came early.
    out_of_order: Map<u32, List<u8>>,
    /// How much of the next segment has taken effect. A lack of memory can interrupt one.
    pub(crate) processed: usize,
    ack_at: Instant,
}

impl Receiver {
    pub(crate) fn new() -> Self {
        let ack = Ack { next: FIRST_SEQUENCE, latest: 0, kept: 0 };
        Self { ack, out_of_order: Map::default(), processed: 0, ack_at: Instant::NEVER }
    }

    /// Notes a segment. Says whether it is the next, which the caller is then to take in.
    pub(crate) fn arrive(&mut self, now: Instant, payload: Payload<'_>) -> bool {
        if payload.transmission.wrapping_sub(self.ack.latest) as i32 > 0 {
            self.ack.latest = payload.transmission;
        }
        let ahead = payload.sequence.wrapping_sub(self.ack.next);
        let is_alone = self.ack_at == Instant::NEVER;
        let may_wait = ahead == 0 && self.ack.kept == 0 && (is_alone || payload.is_followed);
        self.ack_at = if may_wait { self.ack_at.min(now.plus(ACK_DELAY)) } else { Instant::ZERO };

        if (1..WINDOW).contains(&ahead) && self.out_of_order.get(payload.sequence).is_none() {
            let mut records = List::default();
            if records.append(payload.records).is_ok() {
                self.keep(ahead, records);
            }
        }
        ahead == 0
    }

    /// Whether a segment has been taken in before.
    pub(crate) fn is_past(&self, payload: Payload<'_>) -> bool {
        (payload.sequence.wrapping_sub(self.ack.next) as i32) < 0
    }

    /// Whether all segments before `sequence` have been taken in.
    pub(crate) fn has_reached(&self, sequence: u32) -> bool {
        self.ack.next == sequence
    }

    /// Moves past the next segment, and returns the one after it if that came early.
    pub(crate) fn advance(&mut self) -> Option<List<u8>> {
        self.ack.next = self.ack.next.wrapping_add(1);
        // If the caller fails to take it in, the sender's timeout repeats it.
        self.ack.kept = (self.ack.kept >> 1) & !1;
        self.processed = 0;
        self.out_of_order.remove(self.ack.next)
    }

    /// When an acknowledgement must go out, if nothing has carried it by then.
    pub(crate) fn deadline(&self) -> Instant {
        self.ack_at
    }

    /// The acknowledgement for a frame that is about to be sent.
    pub(crate) fn take_ack(&mut self) -> Ack {
        self.ack_at = Instant::NEVER;
        self.ack
    }

    fn keep(&mut self, ahead: u32, records: List<u8>) {
        if self.out_of_order.insert(self.ack.next.wrapping_add(ahead), records).is_ok() {
            self.ack.kept |= 1u128.wrapping_shl(ahead);
        }
    }
}
