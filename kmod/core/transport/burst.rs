//! Frames for one peer that are sent together. They refer to the send buffers, so a driver can seal
//! them straight into its network's buffers, without the transport's lock.

use super::records::Records;
use crate::host::{List, NoMemory};
use crate::link::{Link, Links};
use crate::node::NodeId;
use crate::wire::data::Segment;
use crate::wire::{Encoding, FrameCodec, SessionParams, HEADER_BYTES, TAG_BYTES};

/// The most frames of a burst.
pub const BURST_FRAMES: usize = 32;
/// A burst takes no more frames once it has this much, since a heartbeat may have to wait for it.
const BURST_BYTES: usize = 44 << 10;

/// Frames that are yet to be sealed. The peer gets no others until it is given back.
pub struct Burst {
    /// The peer.
    pub to: NodeId,
    /// All its frames go once on each of these.
    pub via: Links,
    codec: FrameCodec,
    pub(super) generation: u64,
    pub(super) encoding: Encoding,
    /// The counter before that of its first frame.
    pub(super) last_counter: u64,
    /// Each payload's records stand beside it.
    segments: List<(Segment<'static>, Records)>,
    bytes: usize,
}

impl Burst {
    pub(super) fn new(
        to: NodeId,
        session_params: &SessionParams,
        generation: u64,
    ) -> Result<Self, NoMemory> {
        let mut segments = List::default();
        segments.reserve(BURST_FRAMES)?;
        Ok(Self {
            to,
            via: Links::of(Link::First),
            codec: FrameCodec::for_one_peer(session_params.clone())?,
            generation,
            encoding: Encoding::default(),
            last_counter: 0,
            segments,
            bytes: 0,
        })
    }

    /// How many frames it has.
    pub fn frames(&self) -> usize {
        self.segments.len()
    }

    /// The size of the frame at `place`.
    pub fn frame_bytes(&self, place: usize) -> usize {
        self.segments.get(place).map_or(0, |(segment, records)| frame_bytes(segment, records))
    }

    /// Builds the frame at `place` in `room`, which has [`Self::frame_bytes`]. Says whether it could.
    pub fn seal(&mut self, place: usize, room: &mut [u8]) -> bool {
        let Some((segment, records)) = self.segments.get(place) else { return false };
        let counter = self.last_counter.checked_add((place as u64).saturating_add(1));
        let length = counter.and_then(|counter| {
            self.codec.seal_numbered(Some(self.to), (self.encoding, counter), room, |writer| {
                writer.put(segment);
                records.write(writer);
            })
        });
        length == Some(room.len())
    }

    pub(super) fn is_full(&self) -> bool {
        self.frames() >= BURST_FRAMES || self.bytes >= BURST_BYTES
    }

    /// Adds a frame to one that is not full.
    pub(super) fn push(&mut self, segment: Segment<'static>, records: Records) {
        self.bytes = self.bytes.saturating_add(frame_bytes(&segment, &records));
        // It cannot fail: `new` reserved the room.
        let _ = self.segments.push((segment, records));
    }

    pub(super) fn clear(&mut self) {
        self.segments.clear();
        self.bytes = 0;
    }
}

fn frame_bytes(segment: &Segment<'_>, records: &Records) -> usize {
    segment.header_bytes().saturating_add(records.len()).saturating_add(HEADER_BYTES + TAG_BYTES)
}
