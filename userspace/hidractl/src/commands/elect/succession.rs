//! When a contender may start its copy. No I/O happens here.
//!
//! A copy outlives its contender's place in the group by that contender's grace at most. Each
//! contender tells the younger ones its grace. Whoever has not been told assumes the longest that
//! is allowed, so graces may differ, and a lost message costs only time.

use std::collections::HashMap;
use std::time::Duration;

use hidra::{Address, Gone, SteadyTime};

/// The longest grace. Contenders of every release must agree on it.
pub fn longest_grace(lease: Duration) -> Duration {
    (lease * 2).max(Duration::from_secs(1))
}

/// The message that tells a grace: its nanoseconds, big-endian. Later releases may append to it.
pub fn announcement(grace: Duration) -> [u8; 8] {
    (grace.as_nanos() as u64).to_be_bytes()
}

/// One contender's place in the queue.
pub struct Succession {
    ours: Address,
    longest_grace: Duration,
    stop_time: Duration,
    /// The stamp of our own joining, once we have joined.
    token: Option<u64>,
    predecessors: Vec<Address>,
    graces: HashMap<Address, Duration>,
    /// When the copies of all departed predecessors are surely dead.
    clear_at: SteadyTime,
    /// Whether a predecessor may have been lost with its node.
    awaits_reset: bool,
}

impl Succession {
    pub fn new(ours: Address, lease: Duration, stop_time: Duration) -> Self {
        Self {
            ours,
            longest_grace: longest_grace(lease),
            stop_time,
            token: None,
            predecessors: Vec::new(),
            graces: HashMap::new(),
            clear_at: SteadyTime::default(),
            awaits_reset: false,
        }
    }

    /// Takes in a member's joining, and says whether that member is younger than we are.
    pub fn joined(&mut self, member: Address, stamp: u64, now: SteadyTime) -> bool {
        if member == self.ours {
            self.token = Some(stamp);
            // Somebody may have dropped out just before we came, whether or not predecessors remain.
            self.owe(now, self.longest_grace);
            self.awaits_reset = true;
        } else if self.token.is_none() {
            self.predecessors.push(member);
        }
        self.token.is_some() && member != self.ours
    }

    /// Takes in a message, which may come before the news that its sender is a member.
    pub fn heard(&mut self, sender: Address, message: &[u8]) {
        let matters = self.token.is_none() || self.predecessors.contains(&sender);
        if let (true, Some(&nanos)) = (matters, message.first_chunk()) {
            self.graces.insert(sender, Duration::from_nanos(u64::from_be_bytes(nanos)));
        }
    }

    /// Takes in a member's leaving.
    pub fn left(&mut self, member: Address, reason: Gone, now: SteadyTime) {
        let Some(index) = self.predecessors.iter().position(|&predecessor| predecessor == member)
        else {
            return;
        };
        self.predecessors.remove(index);
        let grace = self.graces.remove(&member).unwrap_or(self.longest_grace);
        self.awaits_reset |= reason != Gone::Closed;
        match reason {
            Gone::Closed => {}
            Gone::Died => self.owe(now, Duration::ZERO),
            _ => self.owe(now, grace),
        }
    }

    fn owe(&mut self, now: SteadyTime, grace: Duration) {
        // The grace runs on another node's clock, whose rate may differ by 1.5%.
        self.clear_at = self.clear_at.max(now + grace + grace / 64 + self.stop_time);
    }

    /// Says whether a predecessor's node may have yet to be reset, given whether any node has.
    pub fn awaits_reset(&mut self, is_fencing: bool) -> bool {
        self.awaits_reset &= is_fencing;
        self.awaits_reset
    }

    /// Our fencing token and the earliest start, once no predecessor is left.
    pub fn turn(&self) -> Option<(u64, SteadyTime)> {
        self.token.filter(|_| self.predecessors.is_empty()).map(|token| (token, self.clear_at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: u64 = 30;
    /// A grace of 1 s, its drift of 15 ms, and the stop time.
    const LONGEST_WAIT: u64 = 1115;

    fn port(node: u32) -> Address {
        Address { node, joined: 1, port: 70_000 }
    }

    fn at(millis: u64) -> SteadyTime {
        SteadyTime::default() + Duration::from_millis(millis)
    }

    /// Node 9's queue, which it joined at time 0. Node 1 has told it a grace of 640 ms.
    fn behind(predecessors: &[u32]) -> Succession {
        let mut queue =
            Succession::new(port(9), Duration::from_millis(250), Duration::from_millis(100));
        queue.heard(port(1), &announcement(Duration::from_millis(640)));
        for &predecessor in predecessors {
            assert!(!queue.joined(port(predecessor), predecessor.into(), at(0)));
        }
        assert_eq!(queue.turn(), None);
        assert!(!queue.joined(port(9), TOKEN, at(0)));
        queue
    }

    fn start(queue: &Succession) -> Option<u64> {
        let (token, start) = queue.turn()?;
        assert_eq!(token, TOKEN);
        Some(start.since_boot().as_millis() as u64)
    }

    #[test]
    fn the_wait_depends_on_how_the_predecessor_left() {
        for (reason, expected) in [
            (Gone::Closed, LONGEST_WAIT),
            (Gone::Died, 5100),
            (Gone::NodeLeft, 5750),
            (Gone::MissedCheckIn, 5750),
            (Gone::Other, 5750),
        ] {
            let mut queue = behind(&[1]);
            assert_eq!(start(&queue), None);
            queue.left(port(1), reason, at(5000));
            assert_eq!(start(&queue), Some(expected), "{reason:?}");
        }
    }

    #[test]
    fn a_grace_that_was_never_told_is_taken_as_the_longest() {
        assert_eq!(start(&behind(&[])), Some(LONGEST_WAIT));
        let mut queue = behind(&[2]);
        queue.heard(port(2), b"short");
        queue.left(port(2), Gone::NodeLeft, at(5000));
        assert_eq!(start(&queue), Some(5000 + LONGEST_WAIT));
    }

    #[test]
    fn a_clean_leave_does_not_cancel_an_earlier_wait() {
        let mut queue = behind(&[1, 2]);
        queue.left(port(1), Gone::NodeLeft, at(5000));
        assert_eq!(start(&queue), None);
        queue.left(port(2), Gone::Closed, at(5010));
        assert_eq!(start(&queue), Some(5750));
    }

    #[test]
    fn younger_members_change_nothing() {
        let mut queue = behind(&[]);
        assert!(queue.joined(port(3), TOKEN + 1, at(10)));
        queue.left(port(3), Gone::NodeLeft, at(5000));
        assert_eq!(start(&queue), Some(LONGEST_WAIT));
    }
}
