//! The transport's frames. A [`Segment`] belongs to the channel between two nodes. The payload of
//! its numbered segments, in order, is a stream of [`Record`]s, none of which spans two.

use super::codec::{struct_fields, tagged_enum};
use super::{Field, Malformed, Reader, Writer, HEADER_BYTES, TAG_BYTES};
use crate::node::{NodeId, NodeSet};
use crate::uapi::NAME_BYTES;

/// The most that a frame spends on headers.
pub const OVERHEAD_BYTES: usize = HEADER_BYTES + 41 + TAG_BYTES;
/// What [`Record::Messages`] and [`Record::Fragment`] add to their bytes, at most.
pub const RECORD_HEADER_BYTES: usize = 15;

/// The flags of a segment.
const HAS_KEPT: u8 = 1;
const IS_FOLLOWED: u8 = 2;

/// The body of a data frame.
#[derive(Clone, Copy, Debug)]
pub struct Segment<'a> {
    /// The sender's view. A receiver that has yet to install it drops the frame.
    pub view: u32,
    /// The later of the two ends' `joined`, which tells their channel from any earlier one.
    pub since: u32,
    /// What the sender has received.
    pub ack: Ack,
    /// It fills the rest of the frame, if there is any.
    pub payload: Option<Payload<'a>>,
}

/// What one end of a channel has received.
#[derive(Clone, Copy, Debug)]
pub struct Ack {
    /// It has taken in every segment before this one.
    pub next: u32,
    /// The latest `transmission` that it has seen.
    pub latest: u32,
    /// The selective acknowledgement: bit `n` is set if it keeps segment `next + n`. On the wire, a
    /// flag says if any is.
    pub kept: u128,
}

/// The numbered part of a segment.
#[derive(Clone, Copy, Debug)]
pub struct Payload<'a> {
    /// Its place in the stream. It wraps.
    pub sequence: u32,
    /// It counts repetitions too, so an acknowledgement says which copy arrived.
    pub transmission: u32,
    /// Another segment is right behind it, so its acknowledgement may wait. On the wire, a flag.
    pub is_followed: bool,
    /// Whole records.
    pub records: &'a [u8],
}

/// The messages from one port to one address. The two nodes are those of the channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    /// The sending port's number.
    pub from: u32,
    /// The port or service number that it sends to.
    pub to: u32,
}

/// A group's name, padded with NULs.
pub type Name = [u8; NAME_BYTES];

/// A port's place in a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupMember {
    /// The group.
    pub name: Name,
    /// The port's node.
    pub node: NodeId,
    /// That node's `joined`.
    pub joined: u32,
    /// The port's number.
    pub port: u32,
    /// The number that its node gave this membership.
    pub ticket: u32,
}

tagged_enum! {
    /// One change to the groups.
    #[derive(Clone, Copy, Debug)]
    pub enum Change {
        /// A port joins, unless it already has.
        1 => Join { member: GroupMember },
        /// A port leaves for a `GONE_*` reason, unless it already has.
        2 => Leave { node: NodeId, ticket: u32, reason: u32 },
        /// All ports of these nodes leave.
        3 => Evict { nodes: NodeSet },
    }
}

tagged_enum! {
    /// One item of a channel's stream.
    #[derive(Clone, Copy, Debug)]
    pub enum Record<'a> {
        /// The sender asks whether the flow's destination is open.
        1 => Open { flow: Flow },
        /// Small messages, each a 16-bit length and its bytes.
        2 => Messages { flow: Flow, bundle: &'a [u8] },
        /// The next part of a message of `total` bytes.
        3 => Fragment { flow: Flow, total: u32, bytes: &'a [u8] },
        /// The sender waits until it has this much credit.
        4 => Want { flow: Flow, credit: u32 },
        /// The sender is idle, and gives back this much credit.
        5 => Return { flow: Flow, credit: u32 },
        /// The sending port is gone, and has nothing more.
        6 => Close { flow: Flow },
        /// The receiver adds to the flow's credit. The first one answers OPEN.
        7 => Grant { flow: Flow, credit: u32 },
        /// The destination is gone, or was never there, for a `GONE_*` reason. It ends the flow.
        8 => Reset { flow: Flow, reason: u32 },
        /// Part of keeping the groups. It is void unless `view` is the receiver's.
        9 => Group { view: u32, notice: Notice<'a> },
    }
}

tagged_enum! {
    /// What the sequencer of the groups and its followers say.
    #[derive(Clone, Copy, Debug)]
    pub enum Notice<'a> {
        /// A follower asks for a change.
        1 => Request { change: Change },
        /// Batch `index` of the table that view `lineage` founded. It commits the one before.
        2 => Propose { lineage: u32, index: u64, made_in: u32, changes: &'a [u8] },
        /// The follower keeps batch `index`.
        3 => Kept { index: u64 },
        /// All nodes keep batch `index`, so it takes effect.
        4 => Commit { index: u64 },
        /// The follower needs the whole table.
        5 => Fetch {},
        /// One row of it.
        6 => Row { stamp: u64, member: GroupMember },
        /// That was all, as of batch `index` and the change `stamp`.
        7 => Fetched { lineage: u32, index: u64, stamp: u64 },
    }
}

struct_fields! {
    Flow { from, to }
    GroupMember { name, node, joined, port, ticket }
}

impl Segment<'_> {
    /// Its size on the wire, without its records.
    pub fn header_bytes(&self) -> usize {
        match (self.ack.kept != 0, self.payload.is_some()) {
            (false, false) => 17,
            (false, true) => 25,
            (true, false) => 33,
            (true, true) => 41,
        }
    }
}

impl<'a> Field<'a> for Segment<'a> {
    fn write(&self, writer: &mut Writer<'_>) {
        let Ack { next, latest, kept } = self.ack;
        [self.view, self.since, next, latest].iter().for_each(|field| writer.put(field));
        let flag = |flag, is_set| if is_set { flag } else { 0u8 };
        let is_followed = self.payload.is_some_and(|payload| payload.is_followed);
        writer.put(&(flag(HAS_KEPT, kept != 0) | flag(IS_FOLLOWED, is_followed)));
        if kept != 0 {
            writer.put(&kept);
        }
        if let Some(payload) = self.payload {
            writer.put(&payload.sequence);
            writer.put(&payload.transmission);
            writer.bytes(payload.records);
        }
    }

    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let (view, since, next, latest) =
            (reader.get()?, reader.get()?, reader.get()?, reader.get()?);
        let flags: u8 = reader.get()?;
        if flags > HAS_KEPT | IS_FOLLOWED {
            return Err(Malformed);
        }
        let kept = if flags & HAS_KEPT != 0 { reader.get()? } else { 0 };
        let mut payload = None;
        if !reader.0.is_empty() {
            let (sequence, transmission) = (reader.get()?, reader.get()?);
            let (is_followed, records) = (flags & IS_FOLLOWED != 0, core::mem::take(&mut reader.0));
            payload = Some(Payload { sequence, transmission, is_followed, records });
        }
        Ok(Self { view, since, ack: Ack { next, latest, kept }, payload })
    }
}
