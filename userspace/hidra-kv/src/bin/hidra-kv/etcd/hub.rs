//! Which watchers have events to send. It does no I/O.
//!
//! One feed of all keys serves all watchers of a listener, and the hub keeps its latest events. A watcher
//! has no queue, only the next revision that it is to be told of. It is *idle* if it has been told all up to
//! the hub's head, and otherwise *behind*. One that is further behind than the hub remembers reads from
//! the store by itself. So a client that does not read costs no memory, and holds up nobody.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use hidra_kv::{Batch, Event, KeyRange};
use slab::Slab;
use tokio::sync::Notify;
use tonic::Status;

/// How much of the feed the hub remembers.
const RECENT_BYTES: usize = 8 << 20;
/// A response takes no further revision once it has this size, or has looked at so many events.
const RESPONSE_BYTES: usize = 256 << 10;
const MOST_SCANNED: usize = 4096;

pub type StreamId = usize;
pub type WatchId = i64;

#[derive(Default)]
pub struct Hub {
    /// The next revision that the feed will give, while there is a watcher.
    head: Option<i64>,
    /// All events from the revision `tail` on.
    recent: VecDeque<Event>,
    tail: i64,
    recent_bytes: usize,
    streams: Slab<Stream>,
    /// The watchers of single keys, and those of ranges.
    of_keys: HashMap<Vec<u8>, BTreeSet<(StreamId, WatchId)>>,
    of_ranges: BTreeSet<(StreamId, WatchId)>,
}

#[derive(Default)]
struct Stream {
    wake: Arc<Notify>,
    needs_leader: bool,
    watchers: BTreeMap<WatchId, Watcher>,
    /// They take turns.
    behind: VecDeque<WatchId>,
    /// The last revision that any watcher has been told of, or has started after.
    told: i64,
    /// The revision that the answer to a request for progress must reach.
    progress_wanted: Option<i64>,
    ending: Option<Status>,
}

struct Watcher {
    keys: KeyRange,
    next: i64,
    is_behind: bool,
    /// The store has dropped history that the hub may still have, so it decides.
    must_ask: bool,
}

/// What a stream is to do next.
pub enum Work<'a> {
    /// These are the watcher's events before `next`.
    Send {
        id: WatchId,
        events: Vec<&'a Event>,
        next: i64,
    },
    /// Read from the store, and report to [`Hub::caught_up`].
    CatchUp {
        id: WatchId,
        keys: KeyRange,
        from: i64,
    },
    /// All watchers have been told all up to this revision.
    Progress(i64),
    End(Status),
}

fn size(event: &Event) -> usize {
    event.entry.size() + event.previous.iter().map(|it| it.size()).sum::<usize>()
}

impl Hub {
    pub fn open(&mut self, needs_leader: bool) -> (StreamId, Arc<Notify>) {
        let stream = self.streams.insert(Stream { needs_leader, ..Stream::default() });
        (stream, self.streams[stream].wake.clone())
    }

    pub fn close(&mut self, stream: StreamId) {
        Vec::from_iter(self.streams[stream].watchers.keys().copied())
            .into_iter()
            .for_each(|id| self.remove(stream, id));
        self.streams.remove(stream);
    }

    /// Adds a watcher from `start` on, given the store's revision and the start of its history.
    pub fn add(
        &mut self,
        (stream, id): (StreamId, WatchId),
        keys: KeyRange,
        start: i64,
        (revision, compacted): (i64, i64),
    ) {
        if self.head.is_none() {
            (self.head, self.tail) = (Some(revision + 1), revision + 1);
        }
        match keys.end.is_empty() {
            true => self.of_keys.entry(keys.start.clone()).or_default().insert((stream, id)),
            false => self.of_ranges.insert((stream, id)),
        };
        let (stream, must_ask) = (&mut self.streams[stream], start <= compacted);
        stream.told = stream.told.max(start.saturating_sub(1).min(revision));
        stream.watchers.insert(id, Watcher { keys, next: start, is_behind: false, must_ask });
        if must_ask || Some(start) < self.head {
            stream.fall_behind(id, start);
        }
    }

    pub fn remove(&mut self, stream: StreamId, id: WatchId) {
        let Some(Watcher { keys, is_behind, .. }) = self.streams[stream].watchers.remove(&id)
        else {
            return;
        };
        if is_behind {
            self.streams[stream].behind.retain(|&it| it != id);
        }
        self.of_ranges.remove(&(stream, id));
        if self
            .of_keys
            .get_mut(&keys.start)
            .is_some_and(|it| it.remove(&(stream, id)) && it.is_empty())
        {
            self.of_keys.remove(&keys.start);
        }
        if self.of_keys.is_empty() && self.of_ranges.is_empty() {
            (self.head, self.recent, self.recent_bytes) = Default::default();
        }
    }

    /// Where the feed is to go on.
    pub fn head(&self) -> Option<i64> {
        self.head
    }

    /// Takes the feed's events from the revision `from` on.
    pub fn feed(&mut self, from: i64, Batch { events, next_revision }: Batch) {
        if self.head != Some(from) || next_revision == from {
            return;
        }
        let mut keys = Vec::from_iter(events.iter().map(|it| &it.entry.key[..]));
        keys.sort_unstable();
        keys.dedup();
        for &(stream, id) in keys.iter().filter_map(|&key| self.of_keys.get(key)).flatten() {
            self.streams[stream].fall_behind(id, from);
        }
        for &(stream, id) in &self.of_ranges {
            let range = &self.streams[stream].watchers[&id].keys;
            if keys
                .get(keys.partition_point(|&key| *key < *range.start))
                .is_some_and(|key| range.contains(key))
            {
                self.streams[stream].fall_behind(id, from);
            }
        }
        let waiting = self.streams.iter().filter(|(_, it)| it.progress_wanted.is_some());
        waiting.for_each(|(_, it)| it.wake.notify_one());
        while let Some(oldest) = self.recent.front().filter(|_| self.recent_bytes > RECENT_BYTES) {
            (self.tail, self.recent_bytes) =
                (oldest.entry.mod_revision + 1, self.recent_bytes - size(oldest));
            self.recent.pop_front();
        }
        self.recent_bytes += events.iter().map(size).sum::<usize>();
        self.recent.extend(events);
        self.head = Some(next_revision);
    }

    /// The store's history begins at `compacted`, which is past the revision `from` that the feed needed.
    pub fn skip(&mut self, from: i64, compacted: i64) {
        if self.head == Some(from) {
            for (_, stream) in &mut self.streams {
                Vec::from_iter(stream.watchers.keys().copied())
                    .into_iter()
                    .for_each(|id| stream.fall_behind(id, from));
            }
            (self.head, self.tail, self.recent_bytes) = (Some(compacted), compacted, 0);
            self.recent.clear();
        }
    }

    /// Ends the streams that asked for a leader, or else all.
    pub fn end(&mut self, status: &Status, is_for_all: bool) {
        for (_, stream) in self.streams.iter_mut().filter(|(_, it)| is_for_all || it.needs_leader) {
            stream.ending = Some(status.clone());
            stream.wake.notify_one();
        }
        if is_for_all {
            let watchers =
                Vec::from_iter(self.of_keys.values().flatten().chain(&self.of_ranges).copied());
            watchers.into_iter().for_each(|(stream, id)| self.remove(stream, id));
        }
    }

    pub fn want_progress(&mut self, stream: StreamId, revision: i64) {
        let stream = &mut self.streams[stream];
        // An earlier request keeps its goal, or frequent ones would never be answered.
        stream.progress_wanted =
            stream.progress_wanted.or(Some(revision)).filter(|_| !stream.watchers.is_empty());
    }

    /// The revision up to which a watcher has been told all, if it is idle.
    pub fn progress_of(&self, stream: StreamId, id: WatchId) -> Option<i64> {
        let watcher = self.streams[stream].watchers.get(&id)?;
        self.head.filter(|&head| !watcher.is_behind && watcher.next <= head).map(|head| head - 1)
    }

    pub fn work(&mut self, stream: StreamId) -> Option<Work> {
        let stream = &mut self.streams[stream];
        if let Some(status) = stream.ending.clone() {
            return Some(Work::End(status));
        }
        let head = self.head?;
        let Some(&id) = stream.behind.front() else {
            // A client resumes after the revision that it hears of, so that must not go back.
            let is_reached = |wanted: &mut i64| head > stream.told.max(*wanted);
            return stream.progress_wanted.take_if(is_reached).map(|_| Work::Progress(head - 1));
        };
        let Watcher { keys, next: from, must_ask, .. } = &stream.watchers[&id];
        if *must_ask || *from < self.tail {
            return Some(Work::CatchUp { id, keys: keys.clone(), from: *from });
        }
        let first = self.recent.partition_point(|it| it.entry.mod_revision < *from);
        let (mut events, mut bytes, mut last, mut next) = (Vec::new(), 0, 0, head.max(*from));
        for (scanned, event) in self.recent.range(first..).enumerate() {
            let revision = event.entry.mod_revision;
            if revision > std::mem::replace(&mut last, revision)
                && (bytes >= RESPONSE_BYTES || scanned >= MOST_SCANNED)
            {
                next = revision;
                break;
            } else if keys.contains(&event.entry.key) {
                bytes += size(event);
                events.push(event);
            }
        }
        stream.advance(id, next, head, !events.is_empty());
        Some(Work::Send { id, events, next })
    }

    /// The watcher whose turn it was has had these events from the store.
    pub fn caught_up(&mut self, stream: StreamId, id: WatchId, batch: &Batch) {
        if let Some(head) = self.head.filter(|_| self.streams[stream].behind.front() == Some(&id)) {
            self.streams[stream].advance(id, batch.next_revision, head, !batch.events.is_empty());
        }
    }

    /// The streams, their watchers, and those that are behind.
    pub fn counts(&self) -> (usize, usize, usize) {
        let sum = |count: fn(&Stream) -> usize| self.streams.iter().map(|(_, it)| count(it)).sum();
        (self.streams.len(), sum(|it| it.watchers.len()), sum(|it| it.behind.len()))
    }
}

impl Stream {
    /// An idle watcher has had no event before `revision` that it was not told of.
    fn fall_behind(&mut self, id: WatchId, revision: i64) {
        if let Some(watcher) = self.watchers.get_mut(&id).filter(|it| !it.is_behind) {
            (watcher.next, watcher.is_behind) = (watcher.next.max(revision), true);
            self.behind.push_back(id);
            self.wake.notify_one();
        }
    }

    /// Ends the first watcher's turn.
    fn advance(&mut self, id: WatchId, next: i64, head: i64, has_events: bool) {
        self.behind.pop_front();
        self.behind.extend((next < head).then_some(id));
        self.watchers
            .entry(id)
            .and_modify(|it| (it.next, it.is_behind, it.must_ask) = (next, next < head, false));
        self.told = if has_events { self.told.max(next - 1) } else { self.told };
    }
}

#[cfg(test)]
mod tests {
    use hidra_kv::Entry;

    use super::*;

    /// What a client has asked for, and has heard.
    struct Client {
        keys: KeyRange,
        start: i64,
        heard: Vec<(i64, Vec<u8>)>,
        is_cancelled: bool,
    }

    struct World {
        history: Vec<Event>,
        revision: i64,
        compacted: i64,
        hub: Hub,
        clients: BTreeMap<(StreamId, WatchId), Client>,
    }

    impl World {
        fn changes(&self, keys: &KeyRange, from: i64, most: i64) -> Batch {
            let next_revision = (from + most).min(self.revision + 1).max(from);
            let is_wanted = |it: &&Event| {
                (from..next_revision).contains(&it.entry.mod_revision)
                    && keys.contains(&it.entry.key)
            };
            Batch {
                events: self.history.iter().filter(is_wanted).cloned().collect(),
                next_revision,
            }
        }

        fn feed(&mut self, most: i64) {
            match self.hub.head() {
                Some(head) if head < self.compacted => self.hub.skip(head, self.compacted),
                Some(head) => self.hub.feed(head, self.changes(&KeyRange::prefix(""), head, most)),
                None => {}
            }
        }

        fn due(&self, client: &Client, through: i64) -> Vec<(i64, Vec<u8>)> {
            let entries = self.history.iter().map(|it| &it.entry);
            let due = entries.filter(|it| {
                (client.start..=through).contains(&it.mod_revision) && client.keys.contains(&it.key)
            });
            due.map(|it| (it.mod_revision, it.key.clone())).collect()
        }

        /// Says whether the stream had work.
        fn read(&mut self, stream: StreamId, most: i64) -> bool {
            let brief = |it: &Event| (it.entry.mod_revision, it.entry.key.clone());
            let (id, heard) = match self.hub.work(stream) {
                None | Some(Work::End(_)) => return false,
                Some(Work::Send { id, events, .. }) => {
                    (id, Vec::from_iter(events.into_iter().map(brief)))
                }
                Some(Work::CatchUp { id, from, .. }) if from < self.compacted => {
                    self.hub.remove(stream, id);
                    self.clients.get_mut(&(stream, id)).unwrap().is_cancelled = true;
                    return true;
                }
                Some(Work::CatchUp { id, keys, from }) => {
                    let batch = self.changes(&keys, from, most);
                    self.feed(most);
                    self.hub.caught_up(stream, id, &batch);
                    (id, batch.events.iter().map(brief).collect())
                }
                Some(Work::Progress(revision)) => {
                    for (_, client) in self
                        .clients
                        .iter()
                        .filter(|(it, client)| it.0 == stream && !client.is_cancelled)
                    {
                        assert_eq!(client.heard, self.due(client, revision), "progress is untrue");
                    }
                    return true;
                }
            };
            let client = self.clients.get_mut(&(stream, id)).unwrap();
            assert!(
                heard.first().zip(client.heard.last()).is_none_or(|(new, old)| new.0 > old.0),
                "a revision is split"
            );
            client.heard.extend(heard);
            true
        }
    }

    #[test]
    fn each_watcher_hears_each_event_once_and_in_order_or_is_cancelled_and_memory_is_bounded() {
        let (mut finished, mut cancelled) = (0, 0);
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (history, hub, clients) = Default::default();
            let mut world = World { history, revision: 1, compacted: -1, hub, clients };
            let streams = [(); 3].map(|()| world.hub.open(false).0);
            for id in 0..1000 {
                // The last stream is seldom read.
                let stream = streams[[0, 0, 0, 0, 1, 1, 1, 2][random.usize(..8)]];
                match random.u32(..100) {
                    0..30 => {
                        world.revision += 1;
                        for key in BTreeSet::from_iter((0..3).map(|_| random.u8(1..9))) {
                            let value = vec![0; [0, 0, 0, 100_000][random.usize(..4)]];
                            let entry = Entry {
                                key: vec![key],
                                value,
                                create_revision: 1,
                                mod_revision: world.revision,
                                version: 1,
                                lease: 0,
                            };
                            world.history.push(Event { entry, previous: Vec::new() });
                        }
                    }
                    30..45 => world.feed(random.i64(1..6)),
                    45..48 => {
                        let keys = KeyRange {
                            start: vec![random.u8(1..9)],
                            end: Vec::from_iter(random.bool().then(|| random.u8(..9))),
                        };
                        let start = (world.revision + random.i64(-20..5)).max(1);
                        world.hub.add(
                            (stream, id),
                            keys.clone(),
                            start,
                            (world.revision, world.compacted),
                        );
                        world.clients.insert(
                            (stream, id),
                            Client { keys, start, heard: Vec::new(), is_cancelled: false },
                        );
                    }
                    48 if seed % 2 == 0 => {
                        world.compacted = (world.revision - random.i64(0..30)).max(world.compacted)
                    }
                    49..53 => world.hub.want_progress(stream, world.revision),
                    _ if stream != streams[2] || id % 8 == 0 => {
                        _ = world.read(stream, random.i64(1..9))
                    }
                    _ => {}
                }
                assert!(world.hub.recent_bytes <= RECENT_BYTES + 2_000_000);
            }
            (0..2).for_each(|_| world.feed(1000));
            streams.into_iter().for_each(|stream| while world.read(stream, 1000) {});
            for client in world.clients.values() {
                let due = world.due(client, world.revision);
                assert!(
                    due.starts_with(&client.heard) && (client.is_cancelled || due == client.heard),
                    "seed {seed}"
                );
                *if client.is_cancelled { &mut cancelled } else { &mut finished } += 1;
            }
            streams.into_iter().for_each(|stream| world.hub.close(stream));
            assert_eq!(
                (world.hub.head(), world.hub.recent.len(), world.hub.of_keys.len()),
                (None, 0, 0)
            );
        }
        assert!(finished > 500 && cancelled > 50, "{finished} and {cancelled}");
    }
}
