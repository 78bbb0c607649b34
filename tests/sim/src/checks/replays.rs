//! Invariant 16: with keys, a control frame takes effect at most once, and only in the run of its
//! receiver during which it was sent. Invariant 6 covers the transport's frames.
//!
//! A frame has taken effect if the receiver's monitor differs after it. A node's views, leases,
//! messages and state file all follow from its monitor, so the check need not trust what the node
//! says that it accepted or rejected. A second check does read the counters, to find a copy that was
//! let in and happened to change nothing.

use std::cell::Cell;
use std::rc::Rc;

use hidra_core::membership::monitor::Monitor;
use hidra_core::uapi::Counters;

use crate::network::{Kind, Packet};

/// What all copies of one frame to one machine share, on any link.
#[derive(Debug)]
pub struct Copies {
    /// The receiver's run when the frame was sent.
    run: u32,
    took_effect: Cell<bool>,
    was_accepted: Cell<bool>,
}

impl Copies {
    pub fn new(run: u32) -> Rc<Self> {
        Rc::new(Self { run, took_effect: Cell::new(false), was_accepted: Cell::new(false) })
    }

    fn may_take_effect(&self, run: u32) -> bool {
        self.run == run && !self.took_effect.get()
    }
}

/// Whether delivering `packet` to this `run` needs a check. Copying a monitor is slow, and a frame
/// that may take effect needs none if no other copy can follow it.
pub fn covers(packet: &Packet, run: u32) -> bool {
    !packet.copies.may_take_effect(run) || Rc::strong_count(&packet.copies) > 1
}

/// Compares the receiver's counters from before and after it got the packet. A probe from an unproven
/// session has to be answered however often it comes.
pub fn check_counters(packet: &Packet, before: &Counters, after: &Counters) {
    let &Packet { from, to, kind, ref copies, .. } = packet;
    let is_counted = |at: usize| before.received[at] != after.received[at];
    if !matches!(kind, Kind::Probe | Kind::Answer) && is_counted(kind as usize) {
        let is_first = !copies.was_accepted.replace(true);
        assert!(is_first, "invariant 16: node {to} accepted {from}'s {kind:?} twice");
    }
}

/// Compares the receiver's monitor from before and after it got the packet.
pub fn check(packet: &Packet, run: u32, before: &Monitor, after: &Monitor) {
    let Packet { from, to, kind, copies, .. } = packet;
    if before != after {
        assert!(
            copies.may_take_effect(run),
            "invariant 16: node {to} acted on a replay of {from}'s {kind:?}"
        );
        copies.took_effect.set(true);
    }
}
