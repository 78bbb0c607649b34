//! Timers that are part of a replicated state.
//!
//! No two machines' clocks agree, and a client cannot renew anything while its object cannot commit.
//! So the timers follow a clock of the object's own, which only *ticks* move on. A tick is a write
//! that names the time for which its sender has waited since it saw the tick before committed. The
//! clock therefore stands still during a failover, a stalled disk or a power cut, and never runs ahead
//! of real time. A timer starts at the first tick after it was set.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

/// An outage between two ticks goes unnoticed, so this is the most that one can cost a timer.
const LONGEST_PAUSE_MS: u64 = 500;
const SHORTEST_PAUSE_MS: u64 = 10;
/// A new timer starts within this part of its length.
const START_DIVISOR: u64 = 8;

/// Timers, each with a key, for a [`Replicated`](crate::Replicated) state. They run out at the same
/// point of the log on all replicas, and never before their time has passed since they were committed.
///
/// The state's `next_tick` returns [`Timers::next_tick`], and its interface declares
/// `unsigned long long tick(in unsigned long long number, in unsigned long ms)`, which the ORB calls.
/// `docs/replicas.md` has an example.
#[derive(Clone, Debug, Serialize)]
pub struct Timers<K> {
    ticks: u64,
    clock_ms: u64,
    timers: BTreeMap<K, Timer>,
    /// By the time at which each is due.
    #[serde(skip)]
    running: BTreeSet<(u64, K)>,
    /// By length.
    #[serde(skip)]
    unstarted: BTreeSet<(u64, K)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Timer {
    length_ms: u64,
    due_ms: Option<u64>,
}

/// A step of the clock, as part of an update.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tick(u32);

impl<K> Default for Timers<K> {
    fn default() -> Self {
        let (timers, running, unstarted) = Default::default();
        Self { ticks: 0, clock_ms: 0, timers, running, unstarted }
    }
}

impl<K: Ord + Clone> Timers<K> {
    /// Sets a timer, or sets it anew. This is for `apply`.
    pub fn set(&mut self, key: K, length: Duration) {
        self.cancel(&key);
        let length_ms = length.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX);
        self.insert(key, Timer { length_ms, due_ms: None });
    }

    /// Removes a timer, if there is one. This is for `apply`.
    pub fn cancel(&mut self, key: &K) {
        match self.timers.remove_entry(key) {
            Some((key, Timer { due_ms: Some(due), .. })) => self.running.remove(&(due, key)),
            Some((key, Timer { length_ms, .. })) => self.unstarted.remove(&(length_ms, key)),
            None => false,
        };
    }

    /// The length that a timer was set to.
    pub fn length(&self, key: &K) -> Option<Duration> {
        self.timers.get(key).map(|timer| Duration::from_millis(timer.length_ms))
    }

    /// What was left of it at the last tick.
    pub fn remaining(&self, key: &K) -> Option<Duration> {
        let Timer { length_ms, due_ms } = *self.timers.get(key)?;
        Some(Duration::from_millis(due_ms.map_or(length_ms, |due| due - self.clock_ms)))
    }

    /// The keys in a range, in order.
    pub fn keys(&self, range: impl RangeBounds<K>) -> impl Iterator<Item = &K> {
        self.timers.range(range).map(|(key, _)| key)
    }

    /// How many timers there are.
    pub fn len(&self) -> usize {
        self.timers.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.timers.is_empty()
    }

    /// How long after the last tick the next is wanted, if there is a timer.
    pub fn next_tick(&self) -> Option<Duration> {
        let to_expire = self.running.first().map(|(due, _)| due - self.clock_ms);
        let to_start = self.unstarted.first().map(|(length, _)| length / START_DIVISOR);
        let pause_ms = to_expire.into_iter().chain(to_start).min()?;
        Some(Duration::from_millis(pause_ms.clamp(SHORTEST_PAUSE_MS, LONGEST_PAUSE_MS)))
    }

    /// Carries out the operation `tick`, and returns its result. It gives `checkpoint` what
    /// [`advance`](Self::advance) is to get, unless another replica's tick has come first.
    pub fn tick(&self, number: u64, ms: u32, checkpoint: impl FnOnce(Tick)) -> u64 {
        if number != self.ticks {
            return self.ticks;
        }
        checkpoint(Tick(ms));
        self.ticks + 1
    }

    /// Moves the clock on, and takes out the timers that have run out. This is for `apply`.
    pub fn advance(&mut self, Tick(ms): Tick) -> Vec<K> {
        self.ticks += 1;
        self.clock_ms += u64::from(ms).min(LONGEST_PAUSE_MS);
        for (length_ms, key) in std::mem::take(&mut self.unstarted) {
            let due_ms = Some(self.clock_ms.saturating_add(length_ms));
            self.insert(key, Timer { length_ms, due_ms });
        }
        let due = self.running.iter().take_while(|(due, _)| *due <= self.clock_ms);
        let expired = Vec::from_iter(due.map(|(_, key)| key.clone()));
        expired.iter().for_each(|key| self.cancel(key));
        expired
    }

    fn insert(&mut self, key: K, timer: Timer) {
        match timer.due_ms {
            Some(due) => self.running.insert((due, key.clone())),
            None => self.unstarted.insert((timer.length_ms, key.clone())),
        };
        self.timers.insert(key, timer);
    }
}

impl<'de, K: Ord + Clone + Deserialize<'de>> Deserialize<'de> for Timers<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (ticks, clock_ms, stored): (_, _, Vec<(K, Timer)>) =
            Deserialize::deserialize(deserializer)?;
        let mut timers = Self { ticks, clock_ms, ..Self::default() };
        stored.into_iter().for_each(|(key, timer)| timers.insert(key, timer));
        Ok(timers)
    }
}

/// What one sender of ticks knows. Any number may send, since each tick names the one before it.
#[derive(Default)]
pub struct Pacer {
    /// The number of ticks, and when it learnt that they were committed.
    known: Option<(u64, Duration)>,
}

impl Pacer {
    /// When to send the next tick, if the state wants one after `pause`.
    pub fn deadline(&self, pause: Duration) -> Duration {
        self.known.map_or(Duration::ZERO, |(_, since)| since + pause)
    }

    /// The arguments of a tick. The first has a number that cannot be right, and so only asks.
    pub fn send(&mut self, now: Duration) -> (u64, u32) {
        let elapsed_ms = |since| now.saturating_sub(since).as_millis().min(LONGEST_PAUSE_MS.into());
        self.known
            .take()
            .map_or((u64::MAX, 0), |(number, since)| (number, elapsed_ms(since) as u32))
    }

    pub fn handle_answer(&mut self, now: Duration, number: u64) {
        self.known = Some((number, now));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const MS: Duration = Duration::from_millis(1);

    enum Record {
        Set(u8, Duration),
        Answer { pacer: usize, number: u64 },
    }

    /// An object whose records are applied at once, and committed in order unless its disk is stalled.
    #[derive(Default)]
    struct Object {
        timers: Timers<u8>,
        uncommitted: VecDeque<Record>,
        /// When the last setting of each timer was committed, plus its length.
        promised: BTreeMap<u8, Duration>,
        pacers: [Pacer; 2],
        is_calling: [bool; 2],
    }

    impl Object {
        fn set(&mut self, key: u8, length: Duration) {
            self.timers.set(key, length);
            self.promised.insert(key, Duration::MAX);
            self.uncommitted.push_back(Record::Set(key, length));
        }

        /// Returns the timers that run out.
        fn pace(&mut self, now: Duration, pacer: usize) -> Vec<u8> {
            let deadline = self.timers.next_tick().map(|it| self.pacers[pacer].deadline(it));
            if self.is_calling[pacer] || deadline.is_none_or(|deadline| now < deadline) {
                return Vec::new();
            }
            let ((number, ms), mut update) = (self.pacers[pacer].send(now), None);
            let number = self.timers.tick(number, ms, |tick| update = Some(tick));
            self.is_calling[pacer] = true;
            self.uncommitted.push_back(Record::Answer { pacer, number });
            update.map(|tick| self.timers.advance(tick)).unwrap_or_default()
        }

        fn commit(&mut self, now: Duration) {
            for record in self.uncommitted.drain(..) {
                match record {
                    Record::Set(key, length) => _ = self.promised.insert(key, now + length),
                    Record::Answer { pacer, number } => {
                        self.pacers[pacer].handle_answer(now, number);
                        self.is_calling[pacer] = false;
                    }
                }
            }
        }
    }

    #[test]
    fn no_timer_runs_out_early_through_stalls_rival_pacers_and_reloads() {
        let mut expiries = 0;
        for seed in 0..100 {
            let (mut random, mut object) = (fastrand::Rng::with_seed(seed), Object::default());
            let mut stalled_until = Duration::ZERO;
            for now in (0..30_000).map(|it| it * MS) {
                match random.u32(..5_000) {
                    0..10 => object.set(random.u8(..5), random.u32(1..3_000) * MS),
                    10 => stalled_until = now + random.u32(..4_000) * MS,
                    11 => {
                        let bytes = postcard::to_stdvec(&object.timers).unwrap();
                        object.timers = postcard::from_bytes(&bytes).unwrap();
                    }
                    _ => {}
                }
                for key in object.pace(now, random.usize(..2)) {
                    assert!(object.promised[&key] <= now, "seed {seed}: {key} is early");
                    expiries += 1;
                }
                if now >= stalled_until {
                    object.commit(now);
                }
            }
        }
        assert!(expiries > 1_000);
    }

    #[test]
    fn a_timer_is_late_by_an_eighth_or_half_a_second_and_then_needs_no_ticks() {
        for (length_ms, late_ms) in [(1, 20), (200, 35), (2_000, 260), (60_000, 510)] {
            let mut object = Object::default();
            object.set(1, length_ms * MS);
            let expired = (0..).find(|&now| {
                let has_expired = object.pace(now * MS, 0) == [1];
                object.commit(now * MS);
                has_expired
            });
            assert!((length_ms..=length_ms + late_ms).contains(&expired.unwrap()), "{expired:?}");
            assert_eq!(object.timers.next_tick(), None);
        }
    }
}
