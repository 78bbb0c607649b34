//! The paths between this node and the others.

use std::time::Duration;

use hidra_uapi as uapi;
use serde::Serialize;

use crate::time::serialize_nanos;
use crate::{Error, Node, NodeId, NodeSet, Result};

/// The path between this node and another, on one link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Link {
    /// The other node.
    pub node: NodeId,
    /// The link: 1 or 2.
    pub link: u32,
    /// Whether the other node's frames arrive.
    #[serde(rename = "in")]
    pub inbound: bool,
    /// Whether it answers this node's probes.
    #[serde(rename = "out")]
    pub outbound: bool,
    /// Whether only frames smaller than this node's `mtu` reach it.
    pub narrow: bool,
    /// Whether it has said that it does not hold this node's newest key.
    pub lacks_key: bool,
    /// The nodes that it hears on this link, as it last said.
    pub hears: NodeSet,
    /// The smoothed round trip of probes, or zero if none was answered.
    #[serde(rename = "round_trip_ns", serialize_with = "serialize_nanos")]
    pub round_trip: Duration,
    /// The largest frame that is known to reach it, or 0.
    pub frame_bytes: u32,
    /// How many recent probes `lost` is about.
    pub probes: u32,
    /// How many of them got no answer.
    pub lost: u32,
}

impl From<&uapi::LinkEntry> for Link {
    fn from(raw: &uapi::LinkEntry) -> Self {
        Self {
            node: raw.node,
            link: raw.link,
            inbound: raw.flags & uapi::LINK_IN != 0,
            outbound: raw.flags & uapi::LINK_OUT != 0,
            narrow: raw.flags & uapi::LINK_NARROW != 0,
            lacks_key: raw.flags & uapi::LINK_LACKS_KEY != 0,
            hears: NodeSet::from_abi(raw.hears),
            round_trip: Duration::from_nanos(raw.round_trip_ns),
            frame_bytes: raw.frame_bytes,
            probes: raw.probes,
            lost: raw.lost,
        }
    }
}

impl Node {
    /// Lists the paths to the charter's other nodes, by node and link. A node that is down has none.
    pub fn links(&self) -> Result<Vec<Link>> {
        let entries = self.handle.links().map_err(|errno| Error::general("list links", errno))?;
        Ok(entries.iter().map(Link::from).collect())
    }
}
