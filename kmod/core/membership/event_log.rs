//! The node's recent events. Readers keep their own place, so none can hold up the node.

use zerocopy::FromZeros;

use crate::clocks::Clocks;
use crate::host::NoMemory;
use crate::queue::Queue;
use crate::time::Instant;
use crate::uapi::{Event, EVENT_MISSED, HISTORY_EVENTS};

/// A reader's place: how many events came before the next one that it gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor(u64);

/// An event of `kind`, with nothing else set. Its time has yet to go through [`EventLog::dated`].
pub(super) fn event(now: Instant, kind: u32, view: u32) -> Event {
    Event { kind, view, time_ns: now.0, ..Event::new_zeroed() }
}

pub(super) struct EventLog {
    events: Queue<Event>,
    forgotten: u64,
    /// The latest reading.
    pub(super) clocks: Clocks,
}

impl EventLog {
    pub(super) fn new() -> Result<Self, NoMemory> {
        let mut events = Queue::default();
        events.reserve(HISTORY_EVENTS)?;
        Ok(Self { events, forgotten: 0, clocks: Clocks::default() })
    }

    /// The event, with its time on the programs' clock.
    pub(super) fn dated(&self, event: Event) -> Event {
        Event { time_ns: self.clocks.boot_time(Instant(event.time_ns)), ..event }
    }

    pub(super) fn record(&mut self, event: Event) {
        if self.events.len() >= HISTORY_EVENTS {
            self.events.pop();
            self.forgotten = self.forgotten.saturating_add(1);
        }
        // It cannot fail: the room was reserved.
        let _ = self.events.push(self.dated(event));
    }

    pub(super) fn start(&self) -> Cursor {
        Cursor(self.forgotten)
    }

    pub(super) fn end(&self) -> Cursor {
        Cursor(self.forgotten.saturating_add(self.events.len() as u64))
    }

    /// The event at `cursor`, and the place after it.
    pub(super) fn read(&self, now: Instant, cursor: Cursor) -> Option<(Event, Cursor)> {
        match cursor.0.checked_sub(self.forgotten) {
            Some(offset) => {
                let event = self.events.get(offset.try_into().ok()?)?;
                Some((*event, Cursor(cursor.0.saturating_add(1))))
            }
            None => {
                let count = self.forgotten.saturating_sub(cursor.0);
                Some((Event { count, ..self.dated(event(now, EVENT_MISSED, 0)) }, self.start()))
            }
        }
    }
}
