//! When calls run out.

use std::collections::BTreeSet;

use crate::{CallId, DequeMap, Time};

#[derive(Default)]
pub struct Deadlines {
    /// Calls with one timeout run out in the order in which they were made.
    rising: DequeMap<CallId, Time>,
    others: BTreeSet<(Time, CallId)>,
}

impl Deadlines {
    pub fn insert(&mut self, call: CallId, time: Time) {
        match self.rising.last() {
            _ if time == Time::MAX => {}
            Some((last, &latest)) if call < last || time < latest => {
                self.others.insert((time, call));
            }
            _ => self.rising.insert(call, time),
        }
    }

    pub fn remove(&mut self, call: CallId, time: Time) {
        if self.rising.remove(call).is_none() {
            self.others.remove(&(time, call));
        }
    }

    /// The call that runs out first.
    pub fn earliest(&self) -> Option<(Time, CallId)> {
        let rising = self.rising.first().map(|(call, &time)| (time, call));
        rising.into_iter().chain(self.others.first().copied()).min()
    }

    pub fn len(&self) -> usize {
        self.rising.len() + self.others.len()
    }
}
