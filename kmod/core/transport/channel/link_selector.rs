//! Which link a channel uses, and which frames it has had.

use crate::link::{Link, Links, ReplayStatus, ReplayWindow};
use crate::wire::{Header, KeyId};

/// Sequence numbers tell a late segment from a repeated one, until they wrap. This is far from it.
const MAX_LATENESS: u64 = 1 << 24;

#[derive(Default)]
pub(crate) struct LinkSelector {
    /// For segments with a payload.
    outbound: Link,
    /// The link of the last payload that came. It works one way, so bare acknowledgements try it.
    inbound: Link,
    /// How many more of them go on every link.
    redundant_acks: u8,
    window: ReplayWindow,
}

impl LinkSelector {
    /// Says whether a frame is worth acting on, and not a replay.
    pub(crate) fn admit(&mut self, link: Link, header: &Header, has_payload: bool) -> bool {
        let admitted = match self.window.admit(header.counter, link) {
            _ if header.key == KeyId::NONE => true,
            ReplayStatus::New => true,
            // Refusing these would starve a path that delays only large frames.
            ReplayStatus::Late(behind) => return behind < MAX_LATENESS,
            ReplayStatus::OtherLink => !has_payload,
            ReplayStatus::Duplicate => false,
        };
        if admitted && has_payload {
            self.inbound = link;
        }
        admitted
    }

    /// Moves to the other link, and says whether there is one.
    pub(crate) fn switch(&mut self, links: Links) -> bool {
        let has_other = links.contains(self.outbound.other());
        if has_other {
            self.outbound = self.outbound.other();
        }
        has_other
    }

    /// A segment has come again, so its link may work only toward this node.
    pub(crate) fn suspect_one_way(&mut self) {
        self.redundant_acks = u8::MAX;
    }

    /// Where the next frame goes.
    pub(crate) fn route(&mut self, has_payload: bool, links: Links) -> Links {
        if has_payload {
            Links::of(self.outbound)
        } else if let Some(left) = self.redundant_acks.checked_sub(1) {
            self.redundant_acks = left;
            links
        } else if self.inbound != self.outbound {
            // Each may work one way only. Replies would then hide that these are lost.
            links
        } else {
            Links::of(self.inbound)
        }
    }
}
