//! The sending half: it keeps segments until they are acknowledged, and repeats the lost ones.

use super::congestion::CongestionControl;
use super::{FIRST_SEQUENCE, WINDOW};
use crate::host::NoMemory;
use crate::queue::Queue;
use crate::time::{Instant, Span};
use crate::transport::records::Records;
use crate::wire::data::{Ack, Payload};

/// A segment is lost once one sent so many transmissions later has arrived.
const REORDERING: u64 = 3;
/// With so many segments on their way an acknowledgement is sure to come, so a segment that would
/// not be full waits for it and gathers more.
const ENOUGH_IN_FLIGHT: u32 = 4;
/// The most segments of a burst that share an acknowledgement.
const MAX_STRIDE: u32 = 32;
/// A channel is only stalled after so many timeouts in a row, which a pause of this node is not.
const STALL_TIMEOUTS: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum SegmentState {
    /// It is to be sent, or sent again.
    Due,
    InFlight,
    /// The receiver has it behind a gap, and has acknowledged it selectively.
    Sacked,
}

/// Why a segment is sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attempt {
    First,
    Again,
    /// It holds up the channel, and has been lost twice on this link.
    Elsewhere,
}

struct Unacknowledged {
    records: Records,
    state: SegmentState,
    /// Its latest transmission, or 0.
    transmission: u64,
    sent_at: Instant,
    /// How often it has been sent, since it last asked for another link.
    tries: u8,
    /// Its first too. If the timeout is too short, only that one's answer can lengthen it.
    original: (u64, Instant),
}

pub(crate) struct Sender {
    segments: Queue<Unacknowledged>,
    /// The sequence number of the first.
    first: u32,
    due: u32,
    in_flight: u32,
    transmissions: u64,
    /// Losses up to this transmission have already shrunk the window.
    recovering_until: u64,
    congestion: CongestionControl,
    retry_at: Instant,
    timeouts: u32,
    /// Whether one segment may go out whatever the window says.
    probe: bool,
    progress_at: Instant,
}

impl Sender {
    pub(crate) fn new(queueing_tolerance: Span) -> Self {
        Self {
            segments: Queue::default(),
            first: FIRST_SEQUENCE,
            due: 0,
            in_flight: 0,
            transmissions: 0,
            recovering_until: 0,
            congestion: CongestionControl::new(queueing_tolerance),
            retry_at: Instant::NEVER,
            timeouts: 0,
            probe: false,
            progress_at: Instant::ZERO,
        }
    }

    /// Whether a new segment, `full` or not, would go out at once.
    pub(crate) fn wants_segment(&self, full: bool) -> bool {
        self.due == 0
            && self.segments.len() < WINDOW as usize
            && self.in_flight < self.congestion.window()
            && (full || self.in_flight < ENOUGH_IN_FLIGHT)
    }

    /// Makes sure that [`Self::push`] succeeds.
    pub(crate) fn reserve(&mut self) -> Result<(), NoMemory> {
        self.segments.reserve(1)
    }

    pub(in super::super) fn push(
        &mut self,
        now: Instant,
        records: Records,
    ) -> Result<(), NoMemory> {
        if self.segments.is_empty() {
            self.progress_at = now;
        }
        self.segments.push(Unacknowledged {
            records,
            state: SegmentState::Due,
            transmission: 0,
            sent_at: now,
            tries: 0,
            original: (0, now),
        })?;
        self.due = self.due.saturating_add(1);
        Ok(())
    }

    /// The sequence number of the next new segment.
    pub(crate) fn next(&self) -> u32 {
        self.first.wrapping_add(self.segments.len() as u32)
    }

    /// Whether a segment that was pushed has been acknowledged.
    pub(crate) fn is_acknowledged(&self, sequence: u32) -> bool {
        sequence.wrapping_sub(self.first) as usize >= self.segments.len()
    }

    /// Whether [`Self::poll`] has a segment.
    pub(crate) fn has_due(&self) -> bool {
        self.due > 0 && (self.in_flight < self.congestion.window() || self.probe)
    }

    /// The next segment to send, whose records stand beside its payload.
    /// `has_more` says that the records for a full one wait behind it.
    pub(in super::super) fn poll(
        &mut self,
        now: Instant,
        has_more: bool,
    ) -> Option<(Payload<'static>, Records, Attempt)> {
        if !self.has_due() {
            return None;
        }
        let last = self.segments.len().checked_sub(1)?;
        let is_due = |place: &usize| {
            self.segments.get(*place).is_some_and(|it| it.state == SegmentState::Due)
        };
        // Nearly always it is the one just pushed.
        let place = Some(last)
            .filter(|last| self.due == 1 && is_due(last))
            .or_else(|| (0..=last).find(is_due))?;
        self.set_state(place, SegmentState::InFlight);
        self.probe = false;
        self.transmissions = self.transmissions.saturating_add(1);
        self.retry_at = self.retry_at.min(now.plus(self.congestion.timeout(self.timeouts)));

        let attempt = match self.segments.get(place)?.tries {
            0 => Attempt::First,
            2.. if place == 0 => Attempt::Elsewhere,
            _ => Attempt::Again,
        };
        if attempt == Attempt::Elsewhere {
            // Losses on the old link must not send the channel back to it.
            for place in 0..=last {
                let segment = self.segments.get_mut(place)?;
                segment.tries = segment.tries.min((place != 0).into());
            }
        }
        // Two acknowledgements for each window keep it from running empty.
        let stride = (self.congestion.window() / 2).min(MAX_STRIDE);
        let ends_stride = self.transmissions.checked_rem(stride.into()).is_none_or(|it| it == 0);
        let is_followed =
            has_more && attempt == Attempt::First && !ends_stride && self.wants_segment(true);
        let segment = self.segments.get_mut(place)?;
        segment.tries = segment.tries.saturating_add(1);
        (segment.transmission, segment.sent_at) = (self.transmissions, now);
        if attempt == Attempt::First {
            segment.original = (self.transmissions, now);
        }
        let (sequence, transmission) =
            (self.first.wrapping_add(place as u32), self.transmissions as u32);
        let payload = Payload { sequence, transmission, is_followed, records: &[] };
        Some((payload, segment.records.clone(), attempt))
    }

    pub(crate) fn handle_ack(&mut self, now: Instant, ack: Ack) {
        let taken = ack.next.wrapping_sub(self.first) as usize;
        let behind = (self.transmissions as u32).wrapping_sub(ack.latest);
        let Some(latest) = self.transmissions.checked_sub(behind.into()) else { return };
        if taken > self.segments.len() || self.segments.is_empty() {
            return;
        }
        let was_limited = self.in_flight.saturating_mul(2) >= self.congestion.window();
        let mut arrived = 0u32;
        let span =
            taken.saturating_add(u128::BITS.saturating_sub(ack.kept.leading_zeros()) as usize);
        for place in 0..span {
            let kept = place.checked_sub(taken).is_none_or(|bit| (ack.kept >> bit) & 1 == 1);
            let Some(segment) =
                self.segments.get(place).filter(|it| kept && it.state != SegmentState::Sacked)
            else {
                continue;
            };
            let copies = [(segment.transmission, segment.sent_at), segment.original];
            let answered = copies.into_iter().find(|&(transmission, _)| transmission == latest);
            if answered.is_some_and(|(_, sent_at)| self.congestion.measure(now.since(sent_at))) {
                self.slow_down(latest);
            }
            self.set_state(place, SegmentState::Sacked);
            arrived = arrived.saturating_add(1);
        }
        for _ in 0..taken {
            self.segments.pop();
        }
        self.first = ack.next;
        if taken > 0 {
            self.progress_at = now;
        }
        if taken > 0 || arrived > 0 {
            self.timeouts = 0;
            self.retry_at = now.plus(self.congestion.timeout(0));
        }
        if was_limited && latest > self.recovering_until {
            self.congestion.grow(arrived);
        }
        match self.segments.get(0) {
            None => self.retry_at = Instant::NEVER,
            Some(oldest) if ack.kept != 0 || oldest.transmission < latest => {
                self.find_losses(now, latest)
            }
            Some(_) => {}
        }
    }

    /// Repeats the oldest segment. The answer to that shows which others are lost.
    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        if now < self.retry_at {
            return;
        }
        self.timeouts = self.timeouts.saturating_add(1);
        self.retry_at = now.plus(self.congestion.timeout(self.timeouts));
        if self.timeouts == 3 {
            self.congestion.collapse();
        }
        self.set_state(0, SegmentState::Due);
        self.probe = true;
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.retry_at
    }

    /// Whether the receiver has taken nothing in for `patience`, though it was tried often.
    pub(crate) fn is_stalled(&self, now: Instant, patience: Span) -> bool {
        self.timeouts >= STALL_TIMEOUTS && now.since(self.progress_at) >= patience
    }

    /// A new view shows that the peer is alive, whatever kept it silent.
    pub(crate) fn reset_backoff(&mut self, now: Instant) {
        if self.timeouts > 0 {
            (self.timeouts, self.retry_at) = (0, now);
        }
        self.progress_at = now;
    }

    fn find_losses(&mut self, now: Instant, latest: u64) {
        for place in 0..self.segments.len() {
            let overtaken = |it: &&Unacknowledged| {
                it.state == SegmentState::InFlight && it.transmission < latest
            };
            let Some(segment) = self.segments.get(place).filter(overtaken) else { continue };
            let (transmission, age) = (segment.transmission, now.since(segment.sent_at));
            if latest.saturating_sub(transmission) >= REORDERING
                || age >= self.congestion.timeout(0)
            {
                self.set_state(place, SegmentState::Due);
                self.slow_down(transmission);
            } else if self.timeouts == 0 {
                self.retry_at = self.retry_at.min(now.plus(self.congestion.reordering()));
            }
        }
    }

    /// Once for all that was in flight together.
    fn slow_down(&mut self, transmission: u64) {
        if transmission > self.recovering_until {
            self.recovering_until = self.transmissions;
            self.congestion.shrink();
        }
    }

    fn set_state(&mut self, place: usize, state: SegmentState) {
        let Some(segment) = self.segments.get_mut(place) else { return };
        let before = core::mem::replace(&mut segment.state, state);
        for (count, of) in
            [(&mut self.due, SegmentState::Due), (&mut self.in_flight, SegmentState::InFlight)]
        {
            *count =
                count.saturating_add((state == of).into()).saturating_sub((before == of).into());
        }
    }
}
