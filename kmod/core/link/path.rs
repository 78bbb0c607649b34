//! What probes have shown of the way to one node on one link.
//!
//! Each round sends a frame of full size. After one is lost, rounds add the smallest frame, which
//! tells a narrow path from a dead one. If that passes they add one that searches for the size
//! that does, and a second of full size.

use crate::time::Span;
use crate::wire::probe::SMALLEST_PROBE;

/// A path is dead after so many rounds without any answer.
pub(super) const DEAD_ROUNDS: u8 = 3;
/// It is narrow after so many with answers only to smaller frames. Plain loss seldom does that.
const NARROW_ROUNDS: u8 = 5;

#[derive(Clone, Copy, Default)]
pub(super) struct Path {
    /// The sizes that this round has yet to send.
    due: [Option<u16>; 4],
    /// The size that this round searches with, if a round is on.
    trial: Option<u16>,
    /// The largest size answered in this round, or 0.
    answered: u16,
    /// The largest size known to pass, or 0. It does not dip while a search is on.
    usable: u16,
    /// The search's bounds: the largest size that passed, and the smallest that did not.
    passes: u16,
    fails: u16,
    /// Rounds in a row without an answer, and without one of full size.
    silent_rounds: u8,
    narrow_rounds: u8,
    /// A bit for each of the last `rounds`, set if its probe was lost.
    losses: u64,
    rounds: u8,
    round_trip: Span,
}

impl Path {
    /// Judges the last round, and starts the next.
    pub(super) fn next_round(&mut self, full: u16) {
        let last = self.trial;
        if let Some(trial) = last {
            self.end_round(trial, full);
        }
        let trial = match self.fails.saturating_sub(self.passes) {
            // Found. Both bounds are tried in turn, since paths change and probes get lost.
            ..=1 if last == Some(self.passes) => self.fails,
            ..=1 => self.passes,
            gap => self.passes.saturating_add(gap / 2),
        };
        let small = (self.silent_rounds > 0 || self.narrow_rounds > 0).then_some(SMALLEST_PROBE);
        let searching = |size| (self.narrow_rounds > 0).then_some(size);
        self.due = [Some(full), small, searching(trial), searching(full)];
        (self.trial, self.answered) = (Some(trial), 0);
    }

    /// The size of the next probe to send.
    pub(super) fn poll_probe(&mut self) -> Option<u16> {
        self.due.iter_mut().find_map(Option::take)
    }

    /// An answer counts however late it is, so that a slow path is not taken for a narrow one.
    pub(super) fn handle_answer(&mut self, size: u16, round_trip: Span, full: u16) {
        self.answered = self.answered.max(size);
        self.passes = self.passes.max(size.min(full));
        self.usable = self.usable.max(size.min(full));
        self.silent_rounds = 0;
        if size >= full {
            self.narrow_rounds = 0;
        }
        self.round_trip = match self.round_trip {
            Span::ZERO => round_trip,
            smoothed => smoothed.times(7).plus(round_trip).over(8),
        };
    }

    pub(super) fn works(&self) -> bool {
        self.usable != 0
    }

    /// Whether it works, and lost its last frames of full size.
    pub(super) fn is_suspect(&self) -> bool {
        self.works() && self.narrow_rounds > 0
    }

    /// Only an answer of full size ends that, so it outlasts the other node's restart.
    pub(super) fn is_narrow(&self) -> bool {
        self.narrow_rounds >= NARROW_ROUNDS
    }

    /// The largest frame that is known to pass.
    pub(super) fn frame_bytes(&self) -> u16 {
        self.usable
    }

    pub(super) fn round_trip(&self) -> Span {
        self.round_trip
    }

    /// How many recent probes were lost, and of how many.
    pub(super) fn loss(&self) -> (u32, u32) {
        (self.losses.count_ones(), self.rounds.into())
    }

    fn end_round(&mut self, trial: u16, full: u16) {
        let lost = self.answered < if self.is_narrow() { SMALLEST_PROBE } else { full };
        self.losses = (self.losses << 1) | u64::from(lost);
        self.rounds = self.rounds.saturating_add(1).min(u64::BITS as u8);

        if self.answered == 0 {
            self.silent_rounds = self.silent_rounds.saturating_add(1);
            if self.silent_rounds >= DEAD_ROUNDS {
                self.usable = 0;
            }
        } else if self.answered < full {
            if self.narrow_rounds == 0 {
                (self.passes, self.fails) = (self.answered, full);
            } else if self.answered < trial {
                self.fails = trial;
                if self.passes >= trial {
                    self.passes = self.answered;
                }
            } else if self.passes >= self.fails {
                self.fails = full;
            }
            self.narrow_rounds = self.narrow_rounds.saturating_add(1);
            let is_found = self.fails.saturating_sub(self.passes) <= 1;
            if self.is_narrow() && (is_found || self.usable == full) {
                self.usable = self.passes;
            }
        }
    }
}
