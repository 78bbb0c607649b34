//! All that this node knows of another, below the monitor.

use super::path::Path;
use super::replay::Sessions;
use super::{Link, Links, PerLink};
use crate::node::{NodeId, NodeSet};
use crate::time::Instant;
use crate::uapi::{self, LinkEntry};
use crate::wire::probe::Profile;
use crate::wire::{Dialect, KeyId, Session};

/// A probe that is yet to be answered.
#[derive(Clone, Copy)]
pub(super) struct Question {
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
    /// What it last greeted or asked in, and so is sure to understand.
    pub(super) dialect: Dialect,
    /// Until when it counts as heard on each link.
    pub(super) heard_until: PerLink<Instant>,
    pub(super) paths: PerLink<Path>,
    pub(super) questions: PerLink<Option<Question>>,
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

    /// Of the probes that come together only the largest is answered, which speaks for all.
    pub(super) fn ask(&mut self, link: Link, question: Question) {
        let outranks = |it: Question| it.asker == question.asker && it.size > question.size;
        if !self.questions[link].is_some_and(outranks) {
            self.questions[link] = Some(question);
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
