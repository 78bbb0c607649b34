//! libquorum: whether the ring has a quorum, and which nodes it has.

use std::collections::BTreeSet;

use hidra_corosync_core::{Event, Nodes, Ring};

use super::{Call, Outbox};
use crate::fields::{Error, Result, Writer};
use crate::sys::ClientId;

/// Pacemaker refuses a cluster whose quorum is of another type.
const QUORUM_SET: u32 = 1;

mod request {
    pub const IS_QUORATE: u32 = 0;
    pub const TRACK: u32 = 1;
    pub const STOP_TRACKING: u32 = 2;
    pub const TYPE: u32 = 3;
    pub const MODEL: u32 = 4;
}

mod response {
    pub const IS_QUORATE: u32 = 0;
    pub const TRACK: u32 = 1;
    pub const STOP_TRACKING: u32 = 2;
    pub const QUORUM_V0: u32 = 3;
    pub const TYPE: u32 = 4;
    pub const MODEL: u32 = 5;
    pub const QUORUM_V1: u32 = 6;
    pub const NODES: u32 = 7;
}

/// The flags with which a client begins to track, here and in libvotequorum.
pub struct Tracking {
    pub wants_present: bool,
    pub wants_changes: bool,
}

impl From<u32> for Tracking {
    fn from(flags: u32) -> Self {
        let [current, changes, changes_only] = [1, 2, 4].map(|bit| flags & bit != 0);
        Self { wants_present: current || changes, wants_changes: changes || changes_only }
    }
}

#[derive(Default)]
pub struct Quorum {
    trackers: BTreeSet<ClientId>,
    /// The clients of the library's second model, which also tells of nodes.
    of_model_v1: BTreeSet<ClientId>,
}

impl Quorum {
    pub(super) fn handle_request(&mut self, mut call: Call) -> Result<Writer> {
        Ok(match call.kind {
            request::IS_QUORATE => {
                Writer::new(response::IS_QUORATE).u32(call.daemon.is_quorate().into())
            }
            request::TRACK => {
                let (tracking, ring) = (Tracking::from(call.fields.u32()?), call.daemon.ring());
                if tracking.wants_present {
                    let (client, none) = ([call.client].into(), &Nodes::new());
                    self.tell(&client, Event::Ring { ring, left: none, joined: none }, call.outbox);
                    self.tell(
                        &client,
                        Event::Quorum { ring, is_quorate: call.daemon.is_quorate() },
                        call.outbox,
                    );
                }
                if self.trackers.contains(&call.client) {
                    return Err(Error::Exist);
                }
                self.trackers.extend(tracking.wants_changes.then_some(call.client));
                Writer::new(response::TRACK)
            }
            request::STOP_TRACKING => {
                self.trackers.remove(&call.client);
                Writer::new(response::STOP_TRACKING)
            }
            request::TYPE => Writer::new(response::TYPE).u32(QUORUM_SET),
            request::MODEL => {
                match call.fields.u32()? {
                    0 => self.of_model_v1.remove(&call.client),
                    1 => self.of_model_v1.insert(call.client),
                    _ => return Err(Error::InvalidParameter),
                };
                Writer::new(response::MODEL).u32(QUORUM_SET)
            }
            _ => return Err(Error::InvalidParameter),
        })
    }

    pub fn handle_closed(&mut self, client: ClientId) {
        self.trackers.remove(&client);
        self.of_model_v1.remove(&client);
    }

    pub fn handle_event(&self, event: Event, outbox: &mut Outbox) {
        self.tell(&self.trackers, event, outbox);
    }

    fn tell(&self, clients: &BTreeSet<ClientId>, event: Event, outbox: &mut Outbox) {
        let (of_v0, of_v1) = (clients - &self.of_model_v1, clients & &self.of_model_v1);
        let with_id =
            |writer: Writer, ring: &Ring| writer.u32(ring.representative()).u64(ring.number);
        match event {
            Event::Ring { ring, left, joined } => {
                let counts = with_id(Writer::new(response::NODES), ring)
                    .count(ring.members.len())
                    .count(joined.len())
                    .count(left.len());
                outbox.notify(
                    of_v1,
                    counts.packed_u32s(ring.members.iter().chain(joined).chain(left).copied()),
                );
            }
            Event::Quorum { ring, is_quorate } => {
                let start = |kind| Writer::new(kind).u32(is_quorate.into());
                let with_members = |it: Writer| {
                    it.count(ring.members.len()).packed_u32s(ring.members.iter().copied())
                };
                outbox.notify(of_v0, with_members(start(response::QUORUM_V0).u64(ring.number)));
                outbox.notify(of_v1, with_members(with_id(start(response::QUORUM_V1), ring)));
            }
            _ => {}
        }
    }
}
