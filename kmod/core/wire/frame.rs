//! The header that every frame starts with.
//!
//! | Offset | Bytes | Field |
//! | --- | --- | --- |
//! | 0 | 1 | wire version |
//! | 1 | 2 | length of the whole frame, since Ethernet pads short ones |
//! | 3 | 4 | CRC-32C of all that follows |
//! | 7 | 4 | digest of the cluster's name |
//! | 11 | 4 | fingerprint of the configuration |
//! | 15 | 5 | sender's id and incarnation |
//! | 20 | 1 | recipient's id, or 0 for all |

use super::{Malformed, Reader, Writer};
use crate::config::Cluster;
use crate::host::crc32c;
use crate::node::{Identity, NodeId, NodeSet};

/// The version of the wire format.
pub const VERSION: u8 = 1;
/// The header's size.
pub const HEADER_BYTES: usize = 21;
/// The bytes that the checksum does not cover: version, length and itself.
const PREFIX_BYTES: usize = 7;

/// One node, or all if `None`.
pub type Recipient = Option<NodeId>;

/// A frame for the driver to send, at the front of the buffer that it passed in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transmit {
    /// Where it goes.
    pub to: Recipient,
    /// Its size.
    pub length: usize,
}

/// Why a frame was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// It is cut short, damaged, or breaks the format.
    Malformed,
    /// It has a wire version that this release does not speak.
    Version,
    /// It belongs to another cluster.
    OtherCluster,
    /// This node runs the same cluster with another configuration.
    OtherConfig(NodeId),
    /// It is for another node, or claims to come from this one.
    Misaddressed,
}

impl From<Malformed> for Rejection {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

/// A frame whose header has been checked.
#[derive(Debug)]
pub struct Frame<'a> {
    /// Who sent it.
    pub sender: Identity,
    /// What follows the header.
    pub body: Reader<'a>,
}

/// Puts this node's header on frames, and checks the headers of others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Envelope {
    me: Identity,
    peers: NodeSet,
    name_digest: u32,
    fingerprint: u32,
}

impl Envelope {
    /// The envelope of node `me`.
    pub fn new(cluster: &Cluster, me: Identity) -> Self {
        Self {
            me,
            peers: cluster.nodes.without(me.id),
            name_digest: cluster.name_digest,
            fingerprint: cluster.fingerprint,
        }
    }

    /// Builds a frame in `buffer` around what `body` writes, unless it does not fit.
    pub fn seal(
        &self,
        to: Recipient,
        buffer: &mut [u8],
        body: impl FnOnce(&mut Writer<'_>),
    ) -> Option<Transmit> {
        let (prefix, rest) = buffer.split_at_mut_checked(PREFIX_BYTES)?;
        let mut writer = Writer::new(rest);
        writer.put(&self.name_digest);
        writer.put(&self.fingerprint);
        writer.put(&self.me);
        writer.put(&to);
        body(&mut writer);
        let covered = writer.finish()?;

        let length = covered.len().checked_add(PREFIX_BYTES)?;
        let mut writer = Writer::new(prefix);
        writer.put(&VERSION);
        writer.put(&u16::try_from(length).ok()?);
        writer.put(&crc32c(0, covered));
        Some(Transmit { to, length })
    }

    /// Checks that `bytes` are an intact frame from a peer to this node.
    pub fn open<'a>(&self, bytes: &'a [u8]) -> Result<Frame<'a>, Rejection> {
        let mut reader = Reader(bytes);
        if reader.get::<u8>()? != VERSION {
            return Err(Rejection::Version);
        }
        let (length, checksum): (u16, u32) = (reader.get()?, reader.get()?);
        let covered = reader.bytes(usize::from(length).saturating_sub(PREFIX_BYTES))?;
        if crc32c(0, covered) != checksum {
            return Err(Rejection::Malformed);
        }

        let mut body = Reader(covered);
        let (name_digest, fingerprint): (u32, u32) = (body.get()?, body.get()?);
        let (sender, to): (Identity, Recipient) = (body.get()?, body.get()?);
        if name_digest != self.name_digest {
            Err(Rejection::OtherCluster)
        } else if fingerprint != self.fingerprint {
            Err(Rejection::OtherConfig(sender.id))
        } else if !self.peers.contains(sender.id) || to.is_some_and(|id| id != self.me.id) {
            Err(Rejection::Misaddressed)
        } else {
            Ok(Frame { sender, body })
        }
    }
}
