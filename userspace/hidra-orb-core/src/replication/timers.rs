//! Which of many state machines have something to do, so that idle ones cost nothing.

use std::collections::{BTreeMap, BTreeSet};

use crate::Time;

pub struct Timers<K> {
    due: BTreeSet<K>,
    alarms: BTreeMap<K, Time>,
    by_time: BTreeSet<(Time, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { due: BTreeSet::new(), alarms: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Ord + Copy> Timers<K> {
    pub fn wake(&mut self, key: K) {
        self.due.insert(key);
    }

    pub fn set_alarm(&mut self, key: K, time: Option<Time>) {
        if self.alarms.get(&key).copied() == time {
            return;
        } else if let Some(old) = self.alarms.remove(&key) {
            self.by_time.remove(&(old, key));
        }
        if let Some(time) = time {
            self.alarms.insert(key, time);
            self.by_time.insert((time, key));
        }
    }

    /// Wakes those whose alarms have gone off.
    pub fn handle_timeout(&mut self, now: Time) {
        while let Some((_, key)) = self.by_time.first().filter(|it| it.0 <= now).copied() {
            self.set_alarm(key, None);
            self.wake(key);
        }
    }

    pub fn next_due(&mut self) -> Option<K> {
        self.due.pop_first()
    }

    pub fn deadline(&self) -> Option<Time> {
        self.by_time.first().map(|it| it.0)
    }
}
