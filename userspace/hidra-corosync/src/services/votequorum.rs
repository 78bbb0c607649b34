//! libvotequorum: the votes behind the quorum. They are the charter's, so no client can change them.

use std::collections::BTreeMap;

use hidra_corosync_core::{Event, NodeId, Ring};

use super::quorum::Tracking;
use super::{Call, Outbox};
use crate::fields::{Error, Result, Writer};
use crate::sys::ClientId;

const MEMBER: u32 = 1;
const DEAD: u32 = 2;
const QUORATE: u32 = 2;
const AUTO_TIE_BREAKER: u32 = 16;
const DEVICE_NAME_BYTES: usize = 255;

mod request {
    pub const INFO: u32 = 0;
    pub const TRACK: u32 = 3;
    pub const STOP_TRACKING: u32 = 4;
    pub const LAST: u32 = 9;
}

mod response {
    pub const STATUS: u32 = 0;
    pub const INFO: u32 = 1;
    pub const QUORUM: u32 = 3;
    pub const NODES: u32 = 5;
}

pub struct Votequorum {
    node: NodeId,
    /// Each with the context that it has asked for.
    trackers: BTreeMap<ClientId, u64>,
    /// The other nodes that have been in the ring, and how often each has joined.
    pub known: BTreeMap<NodeId, u32>,
}

impl Votequorum {
    pub fn new(node: NodeId) -> Self {
        Self { node, trackers: BTreeMap::new(), known: BTreeMap::new() }
    }

    pub(super) fn handle_request(&mut self, mut call: Call) -> Result<Writer> {
        match call.kind {
            request::INFO => return self.info(call),
            request::TRACK => {
                let (context, tracking) = (call.fields.u64()?, Tracking::from(call.fields.u32()?));
                if tracking.wants_present {
                    let ring = call.daemon.ring();
                    call.outbox.notify([call.client], nodes_event(ring, context));
                    call.outbox.notify(
                        [call.client],
                        self.quorum_event(ring, call.daemon.is_quorate(), context),
                    );
                }
                if self.trackers.contains_key(&call.client) {
                    return Err(Error::Exist);
                }
                self.trackers.extend(tracking.wants_changes.then_some((call.client, context)));
            }
            request::STOP_TRACKING => {
                _ = self.trackers.remove(&call.client).ok_or(Error::NotExist)?
            }
            ..=request::LAST => return Err(Error::NotSupported),
            _ => return Err(Error::InvalidParameter),
        }
        Ok(Writer::new(response::STATUS))
    }

    pub fn handle_closed(&mut self, client: ClientId) {
        self.trackers.remove(&client);
    }

    pub fn handle_event(&mut self, event: Event, outbox: &mut Outbox) {
        if let Event::Ring { joined, .. } = event {
            joined.iter().for_each(|&it| *self.known.entry(it).or_default() += 1);
        }
        for (&client, &context) in &self.trackers {
            match event {
                Event::Ring { ring, .. } => outbox.notify([client], nodes_event(ring, context)),
                Event::Quorum { ring, is_quorate } => {
                    outbox.notify([client], self.quorum_event(ring, is_quorate, context))
                }
                _ => {}
            }
        }
    }

    fn info(&self, mut call: Call) -> Result<Writer> {
        let (daemon, charter) = (&*call.daemon, call.daemon.charter());
        let node = Some(call.fields.u32()?).filter(|&it| it != 0).unwrap_or(daemon.node());
        if node != daemon.node() && !self.known.contains_key(&node) {
            return Err(Error::NotExist);
        }
        let (all, own, present) = (
            charter.total_votes(),
            charter.votes_of(&[node].into()),
            charter.votes_of(&daemon.voters()),
        );
        let flags = (u32::from(daemon.is_quorate()) * QUORATE)
            | (u32::from(all % 2 == 0) * AUTO_TIE_BREAKER);
        let fields =
            [node, state_of(node, daemon.ring()), own, all, all, present, all / 2 + 1, flags, 0];
        Ok(Writer::new(response::INFO).packed_u32s(fields).array(&[], DEVICE_NAME_BYTES))
    }

    fn quorum_event(&self, ring: &Ring, is_quorate: bool, context: u64) -> Writer {
        let nodes = Vec::from_iter(self.known.keys().copied().chain([self.node]));
        let event =
            Writer::new(response::QUORUM).u32(is_quorate.into()).u64(context).count(nodes.len());
        event.align().packed_u32s(nodes.into_iter().flat_map(|it| [it, state_of(it, ring)]))
    }
}

fn state_of(node: NodeId, ring: &Ring) -> u32 {
    if ring.members.contains(&node) {
        MEMBER
    } else {
        DEAD
    }
}

fn nodes_event(ring: &Ring, context: u64) -> Writer {
    let event =
        Writer::new(response::NODES).u64(context).u32(ring.representative()).u64(ring.number);
    event.count(ring.members.len()).align().packed_u32s(ring.members.iter().copied())
}
