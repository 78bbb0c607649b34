//! When the next in a group's line may start, as far as leases can tell.
//!
//! Only the first in the line runs anything, and what it runs outlives its place by its grace at most.
//! Whoever has not been told a grace assumes the longest, so a lost message costs only time.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Departure, Peer, Stamp, Time};

/// The longest grace. Every release must agree on it.
pub fn longest_grace(lease: Duration) -> Duration {
    (lease * 2).max(Duration::from_secs(1))
}

/// How long it takes until what a port's owner runs is surely gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    /// From the end of its lease until it is killed.
    pub grace: Duration,
    /// From then until it is gone.
    pub stop_time: Duration,
}

/// The line of those who contend for one thing, as one member of their group sees it.
#[derive(Default)]
pub struct Succession {
    line: Vec<(Peer, Stamp)>,
    told: BTreeMap<Peer, Timing>,
    has_begun: bool,
    /// When the wait that it owes as a newcomer ends.
    new_until: Time,
    clear_at: Time,
}

impl Succession {
    /// This member has joined. Somebody may have dropped out just before.
    pub fn begin(&mut self, now: Time, assumed: Timing) {
        self.has_begun = true;
        self.owe(now, assumed);
        self.new_until = self.clear_at;
    }

    /// Whether it could start nothing yet, since it has only just joined.
    pub fn is_new(&self, now: Time) -> bool {
        now < self.new_until
    }

    /// Whether [`Self::begin`] has been called, so that the line is whole.
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// A contender has joined.
    pub fn joined(&mut self, contender: Peer, stamp: Stamp) {
        self.line.push((contender, stamp));
    }

    /// A contender has told its timing, which can come before the news that it is in the line.
    pub fn heard(&mut self, contender: Peer, timing: Timing) {
        if !self.has_begun || self.contenders().any(|it| it == contender) {
            self.told.insert(contender, timing);
        }
    }

    /// A port has left. Says whether it was the first in the line, and so may have run something.
    pub fn left(&mut self, port: Peer, departure: Departure, now: Time, assumed: Timing) -> bool {
        let was_first = self.contenders().next() == Some(port);
        self.line.retain(|it| it.0 != port);
        let timing = self.told.remove(&port).unwrap_or(assumed);
        match departure {
            Departure::Died if was_first => self.owe(now, Timing { grace: Time::ZERO, ..timing }),
            Departure::Fenced if was_first => self.owe(now, timing),
            _ => {}
        }
        was_first
    }

    /// All in the line, the first one first.
    pub fn contenders(&self) -> impl Iterator<Item = Peer> + '_ {
        self.line.iter().map(|it| it.0)
    }

    /// The first in the line, its fencing token, and the earliest time at which it may start.
    pub fn turn(&self) -> Option<(Peer, Stamp, Time)> {
        let first = self.line.first().filter(|_| self.has_begun);
        first.map(|&(contender, token)| (contender, token, self.clear_at))
    }

    /// When all that departed contenders ran is surely gone.
    pub fn clear_at(&self) -> Time {
        self.clear_at
    }

    fn owe(&mut self, now: Time, Timing { grace, stop_time }: Timing) {
        // The grace runs on another node's clock, whose rate may differ by 1.5%.
        let wait = grace.saturating_add(grace / 64).saturating_add(stop_time);
        self.clear_at = self.clear_at.max(now.saturating_add(wait));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ASSUMED: Timing = Timing { grace: ms(1000), stop_time: ms(100) };
    /// A grace of 1 s, its drift of 15 ms, and the stop time.
    const LONGEST_WAIT: u64 = 1115;

    const fn ms(millis: u64) -> Time {
        Time::from_millis(millis)
    }

    fn port(node: u32) -> Peer {
        Peer { node, joined: 1, port: 70_000 }
    }

    /// Node 9's line, which it joined at time 0. Node 1 has told it a grace of 640 ms.
    fn behind(predecessors: &[u32]) -> Succession {
        let mut line = Succession::default();
        line.heard(port(1), Timing { grace: ms(640), ..ASSUMED });
        predecessors.iter().chain(&[9]).for_each(|&node| line.joined(port(node), node.into()));
        assert_eq!(line.turn(), None);
        line.begin(ms(0), ASSUMED);
        line
    }

    fn start(line: &Succession) -> Option<u64> {
        let (_, token, start) = line.turn().filter(|it| it.0 == port(9))?;
        assert_eq!(token, 9);
        Some(start.as_millis() as u64)
    }

    #[test]
    fn the_wait_depends_on_how_the_predecessor_left() {
        for (departure, expected) in
            [(Departure::Closed, LONGEST_WAIT), (Departure::Died, 5100), (Departure::Fenced, 5750)]
        {
            let mut line = behind(&[1]);
            assert_eq!(start(&line), None);
            assert!(line.left(port(1), departure, ms(5000), ASSUMED));
            assert_eq!(start(&line), Some(expected), "{departure:?}");
        }
    }

    #[test]
    fn a_grace_that_was_never_told_is_taken_as_the_longest() {
        assert_eq!(start(&behind(&[])), Some(LONGEST_WAIT));
        let mut line = behind(&[2]);
        line.left(port(2), Departure::Fenced, ms(5000), ASSUMED);
        assert_eq!(start(&line), Some(5000 + LONGEST_WAIT));
    }

    #[test]
    fn a_clean_leave_does_not_cancel_an_earlier_wait() {
        let mut line = behind(&[1, 2]);
        line.left(port(1), Departure::Fenced, ms(5000), ASSUMED);
        assert_eq!(start(&line), None);
        line.left(port(2), Departure::Closed, ms(5010), ASSUMED);
        assert_eq!(start(&line), Some(5750));
    }

    #[test]
    fn one_that_was_never_first_leaves_nothing_to_wait_for() {
        let mut line = behind(&[]);
        line.joined(port(3), 10);
        assert!(!line.left(port(3), Departure::Fenced, ms(5000), ASSUMED));
        assert_eq!(start(&line), Some(LONGEST_WAIT));
    }
}
