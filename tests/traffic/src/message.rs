//! A message is its number, a checksum and a body of random bytes, cut short if its size is less.
//!
//! The checksum also covers both ends, so a message is valid only in its own stream.

use std::sync::Arc;

use anyhow::{ensure, Result};
use hidra::{Address, NodeId};
use xxhash_rust::xxh64::xxh64;

use crate::sizes::Sizes;

const HEADER_BYTES: usize = 16;
/// How many different bodies there are of one size.
const BODIES: usize = 4093;

/// The bytes that bodies are cut from.
#[derive(Clone)]
pub struct RandomBytes(Arc<[u8]>);

impl RandomBytes {
    pub fn new(sizes: Sizes) -> Self {
        let mut bytes = vec![0; sizes.most() + BODIES];
        fastrand::Rng::with_seed(0).fill(&mut bytes);
        Self(bytes.into())
    }
}

/// The messages from one port to one node, numbered from 0.
#[derive(Clone, Copy)]
pub struct Stream {
    sizes: Sizes,
    key: u64,
}

impl Stream {
    pub fn new(from: Address, to: NodeId, sizes: Sizes) -> Self {
        let ends = [from.node, from.joined, from.port, to].map(u32::to_le_bytes);
        Self { sizes, key: xxh64(ends.as_flattened(), 0) }
    }

    /// Appends a message to `buffer`.
    pub fn compose(self, number: u64, random: &RandomBytes, buffer: &mut Vec<u8>) {
        let size = self.sizes.of(number);
        let body = &random.0[number as usize % BODIES..][..size.saturating_sub(HEADER_BYTES)];
        buffer.extend(&self.header(number, body)[..size - body.len()]);
        buffer.extend(body);
    }

    /// Fails unless `message` is the one with this number, intact.
    pub fn check(self, number: u64, message: &[u8]) -> Result<()> {
        let claimed = message.first_chunk().map_or(number, |&bytes| u64::from_le_bytes(bytes));
        ensure!(claimed == number, "message {claimed} came when {number} was due");
        let (size, due) = (message.len(), self.sizes.of(number));
        ensure!(size == due, "{size} bytes came when message {number}, of {due}, was due");
        let (header, body) = message.split_at(size.min(HEADER_BYTES));
        ensure!(self.header(number, body).starts_with(header), "message {number} is damaged");
        Ok(())
    }

    fn header(self, number: u64, body: &[u8]) -> [u8; HEADER_BYTES] {
        let checksum = xxh64(body, self.key ^ number);
        ((u128::from(checksum) << 64) | u128::from(number)).to_le_bytes()
    }
}
