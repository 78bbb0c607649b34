//! Invariant 16: with keys, no monitor is given a frame twice, across restarts too. A stranger's
//! probe has to be answered however often it comes, and invariant 6 covers the transport.

use hidra_core::uapi::Counters;

use crate::network::{Kind, Packet};

pub fn covers(kind: Kind) -> bool {
    !matches!(kind, Kind::Data | Kind::Probe | Kind::Answer)
}

/// Compares the receiver's counters from before and after it got the packet.
pub fn check(packet: &Packet, before: &Counters, after: &Counters) {
    let Packet { from, to, kind, taken, .. } = packet;
    if before.received[*kind as usize] != after.received[*kind as usize] {
        assert!(!taken.replace(true), "invariant 16: node {to} took {from}'s {kind:?} twice");
    }
}
