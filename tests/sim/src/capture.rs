//! What an eavesdropper keeps for replaying: a fair sample of each kind of packet.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::network::{Kind, Packet};

const SAMPLE: usize = 12;

/// By kind: how many have passed, and the sample.
#[derive(Default)]
pub struct Capture(BTreeMap<Kind, (usize, Vec<Packet>)>);

impl Capture {
    pub fn offer(&mut self, packet: &Packet, rng: &mut Rng) {
        let (seen, sample) = self.0.entry(packet.kind).or_default();
        *seen += 1;
        if sample.len() < SAMPLE {
            sample.push(packet.clone());
        } else if let Some(slot) = sample.get_mut(rng.usize(..*seen)) {
            slot.clone_from(packet);
        }
    }

    pub fn packets(&self) -> Vec<Packet> {
        self.0.values().flat_map(|(_, sample)| sample.clone()).collect()
    }
}
