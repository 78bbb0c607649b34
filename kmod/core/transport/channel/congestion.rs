//! Congestion control, much as in TCP: the round-trip estimate and the congestion window.

use super::{ACK_DELAY, WINDOW};
use crate::time::Span;

const MIN_WINDOW: u32 = 2;
const FIRST_WINDOW: u32 = 16;
const FIRST_ROUND_TRIP: Span = Span::millis(5);
/// The least allowance for the two ends' scheduling.
const MIN_SLACK: Span = Span::millis(1);
/// Backing off stops here, so that a healed link is soon in use again.
const MAX_BACK_OFF: Span = Span::millis(250);
/// A longer round trip is a pause of one end, and says nothing about the link.
const MAX_TIMEOUT: Span = Span::millis(1_000);

pub(super) struct CongestionControl {
    /// RFC 6298's estimates.
    round_trip: Span,
    variation: Span,
    shortest: Option<Span>,
    /// The queueing delay that counts as congestion. Heartbeats share the switch's queues.
    tolerance: Span,
    /// In segments.
    window: u32,
    slow_start_threshold: u32,
    /// Segments acknowledged toward the next growth.
    acknowledged: u32,
}

impl CongestionControl {
    pub(super) fn new(tolerance: Span) -> Self {
        Self {
            round_trip: FIRST_ROUND_TRIP,
            variation: FIRST_ROUND_TRIP.over(2),
            shortest: None,
            tolerance: tolerance.plus(ACK_DELAY),
            window: FIRST_WINDOW,
            slow_start_threshold: WINDOW,
            acknowledged: 0,
        }
    }

    pub(super) fn window(&self) -> u32 {
        self.window
    }

    /// Takes a sample, and says whether it shows a queue that is too long.
    pub(super) fn measure(&mut self, sample: Span) -> bool {
        let Some(shortest) = &mut self.shortest else {
            (self.round_trip, self.variation, self.shortest) =
                (sample, sample.over(2), Some(sample));
            return false;
        };
        *shortest = sample.min(*shortest);
        let error = Span(sample.0.abs_diff(self.round_trip.0));
        self.variation = self.variation.times(3).plus(error).over(4);
        self.round_trip = self.round_trip.times(7).plus(sample).over(8);
        // The average too, so that one late wake-up is not taken for a queue.
        sample.min(self.round_trip) > shortest.plus(self.tolerance)
    }

    /// How long to wait for an acknowledgement, after so many waits in vain.
    pub(super) fn timeout(&self, timeouts: u32) -> Span {
        let base = self.round_trip.plus(self.variation.times(4).max(MIN_SLACK)).plus(ACK_DELAY);
        base.times(2u64.saturating_pow(timeouts)).min(base.clamp(MAX_BACK_OFF, MAX_TIMEOUT))
    }

    /// How long a segment may still come after a later one has.
    pub(super) fn reordering(&self) -> Span {
        self.round_trip.over(4).max(Span::micros(100))
    }

    pub(super) fn grow(&mut self, segments: u32) {
        self.acknowledged = self.acknowledged.saturating_add(segments);
        if self.window < self.slow_start_threshold {
            self.window = self.window.saturating_add(core::mem::take(&mut self.acknowledged));
        } else if let Some(rest) = self.acknowledged.checked_sub(self.window) {
            (self.window, self.acknowledged) = (self.window.saturating_add(1), rest);
        }
        self.window = self.window.min(WINDOW);
    }

    pub(super) fn shrink(&mut self) {
        self.window = (self.window.saturating_mul(7) / 10).max(MIN_WINDOW);
        (self.slow_start_threshold, self.acknowledged) = (self.window, 0);
    }

    /// Nothing gets through at all.
    pub(super) fn collapse(&mut self) {
        self.slow_start_threshold = self.slow_start_threshold.min(self.window).max(FIRST_WINDOW);
        self.window = MIN_WINDOW;
    }
}
