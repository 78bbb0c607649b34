//! Telling new frames from recorded ones.
//!
//! A node takes no frame of a session until that session has answered a probe that names the
//! node's own, which is random and new at each start. The answer's counter is where the window
//! begins. So nothing needs to be on disk, and what was sent before a restart is refused after it.

use super::{Link, PerLink};
use crate::time::{Instant, Span};
use crate::wire::{Header, Session};

/// What the replay window says of a frame's counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReplayStatus {
    New,
    /// It has come only on the other link.
    OtherLink,
    Duplicate,
    /// It is so many frames behind the newest, which is too far to tell.
    Late(u64),
}

/// The latest counters seen.
#[derive(Clone, Copy, Default)]
pub(crate) struct ReplayWindow {
    newest: u64,
    /// Bit `n` is set if `newest - n` came on that link.
    seen: PerLink<u128>,
}

impl ReplayWindow {
    pub(crate) fn admit(&mut self, counter: u64, link: Link) -> ReplayStatus {
        if let Some(ahead @ 1..) = counter.checked_sub(self.newest) {
            let shifted = |bits: u128| bits.checked_shl(ahead.try_into().ok()?);
            self.seen.0 = self.seen.0.map(|bits| shifted(bits).unwrap_or(0));
            self.newest = counter;
        }
        let behind = self.newest.saturating_sub(counter);
        let Some(bit) = behind.try_into().ok().and_then(|place| 1u128.checked_shl(place)) else {
            return ReplayStatus::Late(behind);
        };
        let [here, there] = [link, link.other()].map(|link| self.seen[link] & bit != 0);
        self.seen[link] |= bit;
        match (here, there) {
            (true, _) => ReplayStatus::Duplicate,
            (false, true) => ReplayStatus::OtherLink,
            (false, false) => ReplayStatus::New,
        }
    }

    /// One to which all before `counter` is old.
    fn starting_at(counter: u64) -> Self {
        Self { newest: counter, seen: PerLink([!1, !1]) }
    }
}

/// The sessions of a node that have been shown to run.
pub(crate) type ProvenSessions = [Option<Session>; 2];

#[derive(Clone, Copy)]
struct Slot {
    session: Session,
    window: ReplayWindow,
    heard_at: Instant,
}

/// One node's sessions. There is room for two, so that a clone does not displace the original.
#[derive(Default)]
pub(super) struct Sessions {
    slots: [Option<Slot>; 2],
    /// When one was last forgotten. An answer to an earlier probe could bring it back, and with it
    /// the frames that it has already sent.
    forgot_at: Instant,
}

impl Sessions {
    /// Forgets a session that another has succeeded, once it has been silent for `silence_limit`. Its lost
    /// frames would otherwise stay good for ever, and pass for those of a node with a new disk.
    pub(super) fn expire(&mut self, now: Instant, silence_limit: Span) {
        let [Some(first), Some(second)] = &self.slots else { return };
        let idlest = first.heard_at.min(second.heard_at);
        if now.since(idlest) > silence_limit {
            self.slots.iter_mut().find_map(|slot| slot.take_if(|it| it.heard_at == idlest));
            self.forgot_at = now;
        }
    }

    /// What a frame is, if its session is known.
    pub(super) fn admit(
        &mut self,
        now: Instant,
        header: &Header,
        link: Link,
    ) -> Option<ReplayStatus> {
        let slot = self.slots.iter_mut().flatten().find(|it| it.session == header.session)?;
        let status = slot.window.admit(header.counter, link);
        if status == ReplayStatus::New {
            slot.heard_at = now;
        }
        Some(status)
    }

    /// Takes on the session of a frame that was made after `asked_at`, and says whether it is new.
    pub(super) fn prove(&mut self, now: Instant, header: &Header, asked_at: Instant) -> bool {
        if self.proven().contains(&Some(header.session)) || asked_at <= self.forgot_at {
            return false;
        }
        let window = ReplayWindow::starting_at(header.counter);
        let idlest = self.slots.iter_mut().min_by_key(|slot| slot.map(|it| it.heard_at));
        let fresh = Slot { session: header.session, window, heard_at: now };
        if idlest.and_then(|slot| slot.replace(fresh)).is_some() {
            self.forgot_at = now;
        }
        true
    }

    pub(super) fn proven(&self) -> ProvenSessions {
        self.slots.each_ref().map(|slot| slot.as_ref().map(|it| it.session))
    }
}
