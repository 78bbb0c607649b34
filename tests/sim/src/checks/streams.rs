//! Invariant 6: a channel delivers a prefix of what was sent, in order, once, and never across
//! identities. It delivers all of it, unless an end goes and the sender is told.

use std::collections::{BTreeMap, BTreeSet};

use hidra_core::node::NodeId;
use hidra_core::view::View;

use crate::port::Port;

/// What one port sends to one address, until it hears that the address is gone.
struct Stream {
    from: Port,
    to: Port,
    /// The messages that were accepted, and after them those of a call in progress.
    lengths: Vec<u32>,
    accepted: usize,
    delivered: usize,
    reader: Option<Port>,
    told_gone: bool,
}

#[derive(Default)]
pub struct Streams {
    all: Vec<Stream>,
    /// By sender, node and port or service.
    sending: BTreeMap<(Port, u32, u32), usize>,
    /// By sender and reader.
    reading: BTreeMap<(Port, Port), usize>,
    /// Each port that is gone, and a port that was told so.
    gone: BTreeSet<(Port, Port)>,
}

/// A message's bytes. The first of a stream starts with the stream's number.
fn contents(stream: usize, place: usize, length: u32) -> Vec<u8> {
    let mut bytes = vec![0; length as usize];
    fastrand::Rng::with_seed((stream * 1_000_003 + place) as u64).fill(&mut bytes);
    if place == 0 {
        bytes.splice(..0, stream.to_le_bytes());
    }
    bytes
}

impl Streams {
    /// The next messages from `from` to `to`. They may arrive before [`Self::accepted`] is called.
    pub fn compose(&mut self, from: Port, to: Port, lengths: &[u32]) -> Vec<Vec<u8>> {
        let number = *self.sending.entry((from, to.node, to.number)).or_insert(self.all.len());
        if number == self.all.len() {
            self.all.push(Stream {
                from,
                to,
                lengths: vec![],
                accepted: 0,
                delivered: 0,
                reader: None,
                told_gone: false,
            });
        }
        let stream = &mut self.all[number];
        stream.lengths.extend(lengths);
        (stream.accepted..)
            .zip(lengths)
            .map(|(place, &length)| contents(number, place, length))
            .collect()
    }

    pub fn accepted(&mut self, from: Port, to: Port, count: usize) {
        let stream = &mut self.all[self.sending[&(from, to.node, to.number)]];
        stream.accepted += count;
        stream.lengths.truncate(stream.accepted);
        assert!(stream.delivered <= stream.accepted, "invariant 6: a refused message arrived");
    }

    /// `view` is the reader's from before it asked.
    pub fn delivered(&mut self, from: Port, reader: Port, bytes: &[u8], view: &View) {
        let entry = NodeId::new(from.node)
            .filter(|&id| view.members.contains(id))
            .map(|id| view.entries[id]);
        assert!(
            from.joined > view.number() || entry.is_some_and(|entry| entry.joined == from.joined),
            "invariant 6: {reader:?} heard from {from:?}, which is not in {view:?}",
        );
        assert!(!self.gone.contains(&(from, reader)), "invariant 6: {from:?} spoke after it went");
        let named = bytes.first_chunk().map_or(usize::MAX, |&number| usize::from_le_bytes(number));
        let number = *self.reading.entry((from, reader)).or_insert(named);
        let stream = self.all.get_mut(number).expect("invariant 6: a stream lacks its beginning");
        let expected =
            stream.lengths.get(stream.delivered).map(|&it| contents(number, stream.delivered, it));
        assert!(
            stream.from == from
                && *stream.reader.get_or_insert(reader) == reader
                && expected.as_deref() == Some(bytes),
            "invariant 6: message {} from {from:?} to {reader:?} is not the one sent",
            stream.delivered,
        );
        stream.delivered += 1;
    }

    pub fn gone(&mut self, told: Port, gone: Port) {
        self.gone.insert((gone, told));
        if let Some(number) = self.sending.remove(&(told, gone.node, gone.number)) {
            self.all[number].told_gone = true;
        }
    }

    /// Whether nothing is left that has to arrive.
    pub fn complete(&self, open: &[Port], is_member: impl Fn(Port) -> bool) -> Result<(), String> {
        for stream in self.all.iter().filter(|it| it.delivered < it.accepted) {
            let Stream { from, to, delivered, accepted, .. } = *stream;
            let could_arrive = open.contains(&stream.reader.unwrap_or(to)) && is_member(from);
            if could_arrive || (open.contains(&from) && !stream.told_gone) {
                return Err(format!("{delivered} of {accepted} came from {from:?} to {to:?}"));
            }
        }
        Ok(())
    }
}
