//! All that this node knows of another, below the monitor.

use super::path::Path;
use super::replay::Sessions;
use super::{Link, Links, PerLink};
use crate::node::{NodeId, NodeSet};
use crate::time::Instant;
use crate::uapi::{self, LinkEntry};
use crate::wire::probe::Profile;
use crate::wire::{Encoding, KeyId, Session};

/// A probe that is yet to be answered.
#[derive(Clone, Copy)]
pub(super) struct PendingProbe {
    pub(super) asker: Session,
    pub(super) stamp: Instant,
    pub(super) size: u16,
}

#[derive(Default)]
pub(super) struct Neighbour {
    pub(super) sessions: Sessions,
    pub(super) profile: Profile,
    /// The session and counter of the frame that told the profile.
    pub(super) profile_source: (Session, u64),
    /// The encoding of its last probe or unproven frame, which it is sure to understand.
    pub(super) encoding: Encoding,
    /// Until when it counts as heard on each link.
    pub(super) heard_until: PerLink<Instant>,
    pub(super) paths: PerLink<Path>,
    pub(super) pending_probes: PerLink<Option<PendingProbe>>,
}

impl Neighbour {
    pub(super) fn is_heard(&self, now: Instant) -> bool {
        self.heard_until.0.iter().any(|&until| now < until)
    }

    /// Whether some path to it passes small frames, and none passes large ones.
    pub(super) fn is_narrow(&self, links: Links) -> bool {
        let paths = || links.into_iter().map(|link| &self.paths[link]);
        paths().any(Path::is_narrow) && paths().all(|path| path.is_narrow() || !path.works())
    }

    /// Of the probes that come together only the largest is answered, since the smaller ones pass
    /// if it does.
    pub(super) fn note_probe(&mut self, link: Link, probe: PendingProbe) {
        let outranks = |it: PendingProbe| it.asker == probe.asker && it.size > probe.size;
        if !self.pending_probes[link].is_some_and(outranks) {
            self.pending_probes[link] = Some(probe);
        }
    }

    /// `key` is this node's newest.
    pub(super) fn entry(
        &self,
        now: Instant,
        id: NodeId,
        link: Link,
        key: Option<KeyId>,
    ) -> LinkEntry {
        let path = &self.paths[link];
        let has_told = self.is_heard(now) && self.profile != Profile::default();
        let lacks_key = has_told && key.is_some_and(|key| !self.profile.keys.contains(&key));
        let (lost, probes) = path.loss();
        let flag = |flag, set| if set { flag } else { 0 };
        let hears = if self.is_heard(now) { self.profile.hears[link] } else { NodeSet::EMPTY };
        LinkEntry {
            hears: hears.0.into(),
            round_trip_ns: path.round_trip().0,
            node: id.get(),
            link: (link.index() as u32).saturating_add(1),
            flags: flag(uapi::LINK_IN, now < self.heard_until[link])
                | flag(uapi::LINK_OUT, path.works())
                | flag(uapi::LINK_LACKS_KEY, lacks_key)
                | flag(uapi::LINK_NARROW, path.works() && path.is_narrow()),
            frame_bytes: path.frame_bytes().into(),
            probes,
            lost,
        }
    }
}
