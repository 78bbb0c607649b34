//! Judging all that a port receives. No I/O happens here.

use std::collections::btree_map::{BTreeMap, Entry};
use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{ensure, Context, Result};
use hidra::{Address, Gone, NodeId};
use serde::Serialize;

use crate::message::Stream;
use crate::sizes::Sizes;

/// What has arrived of one stream.
#[derive(Serialize)]
pub struct StreamStats {
    from: Address,
    messages: u64,
    bytes: u64,
    /// From the first message to the last.
    seconds: f64,
    gone: Option<Gone>,
    #[serde(skip)]
    began: Instant,
    #[serde(skip)]
    stream: Stream,
}

pub struct Verifier {
    sizes: Sizes,
    streams: BTreeMap<Address, StreamStats>,
    /// The nodes that have left, each with its `joined`.
    departed: BTreeSet<(NodeId, u32)>,
}

impl Verifier {
    pub fn new(sizes: Sizes) -> Self {
        Self { sizes, streams: BTreeMap::new(), departed: BTreeSet::new() }
    }

    /// Takes in a message that reached node `to`, and says whether it begins a stream.
    pub fn message(
        &mut self,
        from: Address,
        to: NodeId,
        bytes: &[u8],
        now: Instant,
    ) -> Result<bool> {
        let has_left = self.departed.contains(&(from.node, from.joined));
        ensure!(!has_left, "a message came from {from} after its node had left");
        let stats = match self.streams.entry(from) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(StreamStats {
                from,
                messages: 0,
                bytes: 0,
                seconds: 0.0,
                gone: None,
                began: now,
                stream: Stream::new(from, to, self.sizes),
            }),
        };
        ensure!(stats.gone.is_none(), "a message came from {from} after it was gone");
        stats.stream.check(stats.messages, bytes).with_context(|| format!("from {from}"))?;
        stats.messages += 1;
        stats.bytes += bytes.len() as u64;
        stats.seconds = (now - stats.began).as_secs_f64();
        Ok(stats.messages == 1)
    }

    /// Takes in the news that a sender is gone.
    pub fn gone(&mut self, address: Address, reason: Gone) -> Result<()> {
        let stats = self.streams.get_mut(&address);
        let stats = stats.with_context(|| format!("{address} is gone, but was never watched"))?;
        ensure!(stats.gone.replace(reason).is_none(), "{address} is gone twice");
        if reason == Gone::NodeLeft {
            self.departed.insert((address.node, address.joined));
        }
        Ok(())
    }

    pub fn streams(&self) -> Vec<&StreamStats> {
        self.streams.values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::RandomBytes;

    const SENDER: Address = Address { node: 2, joined: 5, port: 70_000 };
    const SIBLING: Address = Address { port: 70_001, ..SENDER };
    const RECEIVER: NodeId = 1;

    fn sizes() -> Sizes {
        "0..4KiB".parse().unwrap()
    }

    fn messages(from: Address, to: NodeId) -> Vec<Vec<u8>> {
        let (stream, random) = (Stream::new(from, to, sizes()), RandomBytes::new(sizes()));
        let compose = |number| {
            let mut message = Vec::new();
            stream.compose(number, &random, &mut message);
            message
        };
        (0..100).map(compose).collect()
    }

    fn feed(verifier: &mut Verifier, from: Address, messages: &[Vec<u8>]) -> Result<()> {
        let now = Instant::now();
        messages.iter().try_for_each(|it| verifier.message(from, RECEIVER, it, now).map(drop))
    }

    fn passes(messages: &[Vec<u8>]) -> bool {
        feed(&mut Verifier::new(sizes()), SENDER, messages).is_ok()
    }

    #[test]
    fn any_message_that_is_lost_repeated_or_overtaken_is_noticed() {
        let sound = messages(SENDER, RECEIVER);
        assert!(passes(&sound));
        for at in 0..90 {
            assert!(!passes(&[&sound[..at], &sound[at + 1..]].concat()), "lost {at}");
            assert!(!passes(&[&sound[..=at], &sound[at..]].concat()), "repeated {at}");
            let mut swapped = sound.clone();
            swapped.swap(at, at + 1);
            // Two empty messages are the same in either order.
            assert_eq!(passes(&swapped), swapped == sound, "overtaken {at}");
        }
    }

    #[test]
    fn any_changed_byte_is_noticed() {
        let stream = Stream::new(SENDER, RECEIVER, sizes());
        for (number, mut message) in (0..).zip(messages(SENDER, RECEIVER)) {
            for at in 0..message.len() {
                message[at] ^= 1;
                assert!(stream.check(number, &message).is_err(), "byte {at} of {number}");
                message[at] ^= 1;
            }
        }
    }

    #[test]
    fn another_streams_messages_are_noticed() {
        assert!(!passes(&messages(SIBLING, RECEIVER)));
        assert!(!passes(&messages(Address { joined: 4, ..SENDER }, RECEIVER)));
        assert!(!passes(&messages(SENDER, 3)));
    }

    #[test]
    fn nothing_may_follow_a_gone() {
        let rejoined = Address { joined: 9, ..SENDER };
        for (reason, from, is_allowed) in [
            (Gone::Closed, SENDER, false),
            (Gone::Closed, SIBLING, true),
            (Gone::NodeLeft, SIBLING, false),
            (Gone::NodeLeft, rejoined, true),
        ] {
            let mut verifier = Verifier::new(sizes());
            feed(&mut verifier, SENDER, &messages(SENDER, RECEIVER)[..9]).unwrap();
            verifier.gone(SENDER, reason).unwrap();
            let next = if from == SENDER { 9 } else { 0 };
            let outcome = feed(&mut verifier, from, &messages(from, RECEIVER)[next..]);
            assert_eq!(outcome.is_ok(), is_allowed, "{from} after {reason:?}");
        }
    }
}
