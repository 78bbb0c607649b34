//! The events for which clients have no room yet. A slow client holds up nobody, so they wait here.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use tracing::warn;

use crate::sys::{ClientId, Lane, Sent, Server};

const CLIENT_BYTES: usize = 64 << 20;
const TOTAL_BYTES: usize = 256 << 20;
/// What an event costs beyond its bytes.
const OVERHEAD_BYTES: usize = 96;
/// Nothing says when a client has made room, so it is tried again: soon at first, and then more rarely.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LAST_PAUSE: Duration = Duration::from_millis(32);

#[derive(Default)]
struct Queue {
    events: VecDeque<Rc<Vec<u8>>>,
    bytes: usize,
}

#[derive(Default)]
pub struct Backlog {
    queues: BTreeMap<ClientId, Queue>,
    pause: Duration,
}

impl Backlog {
    pub fn send(&mut self, server: &mut Server, client: ClientId, lane: Lane, bytes: Rc<Vec<u8>>) {
        let must_wait = lane == Lane::Event && self.queues.contains_key(&client);
        match if must_wait { Sent::NoRoom } else { server.send(client, lane, &bytes) } {
            Sent::Yes => {}
            Sent::NoRoom if lane == Lane::Event => {
                let queue = self.queues.entry(client).or_default();
                queue.bytes += bytes.capacity() + OVERHEAD_BYTES;
                queue.events.push_back(bytes);
                self.enforce_limits(server);
            }
            // A library reads each response before its next request.
            Sent::NoRoom => server.disconnect(client),
            // Its last requests are still to be read.
            Sent::Gone => {}
        }
    }

    /// Says when it is due again.
    pub fn retry(&mut self, server: &mut Server) -> Option<Duration> {
        let mut pause = 2 * self.pause;
        self.queues.retain(|&client, queue| {
            while let Some(event) = queue.events.front() {
                match server.send(client, Lane::Event, event) {
                    Sent::Yes => queue.bytes -= event.capacity() + OVERHEAD_BYTES,
                    Sent::NoRoom => return true,
                    Sent::Gone => return false,
                }
                queue.events.pop_front();
                pause = Duration::ZERO;
            }
            false
        });
        self.pause = pause.clamp(FIRST_PAUSE, LAST_PAUSE);
        (!self.queues.is_empty()).then_some(self.pause)
    }

    /// No client may miss an event, so one that is too far behind loses its connection.
    fn enforce_limits(&mut self, server: &mut Server) {
        let total: usize = self.queues.values().map(|it| it.bytes).sum();
        let Some((&client, &Queue { bytes, .. })) = self.queues.iter().max_by_key(|it| it.1.bytes)
        else {
            return;
        };
        if bytes > CLIENT_BYTES || total > TOTAL_BYTES {
            warn!("a client has left {} MiB unread, and is disconnected", bytes >> 20);
            self.queues.remove(&client);
            server.disconnect(client);
        }
    }
}
