//! Messages that wait to be sent, as they were copied from a program.

use super::limits::{cost, SMALL_MESSAGE};
use super::records::Part;
use super::transfer::Memory;
use crate::errno::Errno;
use crate::host::{unique, Counted, List};
use crate::uapi::{Outgoing, PACKED_GAP};
use crate::wire::data::{Flow, RECORD_HEADER_BYTES};
use crate::wire::Reader;

/// A fragment smaller than this waits for the next segment.
const MIN_FRAGMENT: usize = 64;
/// The length before each small message takes the place of a packed batch's gaps.
const PREFIX_BYTES: usize = PACKED_GAP as usize;

/// One large message, or several small ones, each after its 16-bit length.
pub(super) struct SendBuffer {
    pub(super) bytes: Counted<List<u8>>,
    pub(super) bundled: bool,
    pub(super) count: usize,
    pub(super) cost: usize,
}

pub(super) fn is_small(message: &Outgoing) -> bool {
    message.length as usize <= SMALL_MESSAGE
}

/// The messages at the front that can share a buffer and cost no more than `budget`, and their cost.
pub(super) fn leading_run(messages: &[Outgoing], budget: usize) -> (&[Outgoing], usize) {
    let Some(first) = messages.first() else { return (messages, 0) };
    let address = |it: &Outgoing| (it.to.node, it.to.joined, it.to.port);
    let (mut count, mut total) = (0usize, 0usize);
    for message in messages {
        let more = total.saturating_add(cost(message.length as usize));
        let joins = is_small(first) && is_small(message) && address(message) == address(first);
        if more > budget || (count > 0 && !joins) {
            break;
        }
        (count, total) = (count.saturating_add(1), more);
    }
    (messages.get(..count).unwrap_or_default(), total)
}

impl SendBuffer {
    /// Copies a [`leading_run`], or as many of its messages as come before a fault.
    pub(super) fn copy(memory: &mut impl Memory, mut messages: &[Outgoing]) -> Result<Self, Errno> {
        let mut may_join = messages.len() > 1;
        loop {
            let mut count = 0;
            match Self::try_copy(memory, messages, may_join, &mut count) {
                Ok(buffer) => return Ok(buffer),
                // Only copying them singly shows which one faults.
                Err(_) if may_join => may_join = false,
                Err(errno) if count == 0 => return Err(errno),
                // Afresh, or the buffer would keep room that nobody is charged for.
                Err(_) => messages = messages.get(..count).unwrap_or_default(),
            }
        }
    }

    fn try_copy(
        memory: &mut impl Memory,
        messages: &[Outgoing],
        may_join: bool,
        count: &mut usize,
    ) -> Result<Self, Errno> {
        let bundled = messages.first().is_some_and(is_small);
        let prefix = if bundled { PREFIX_BYTES } else { 0 };
        let length = messages.iter().map(|it| it.length as usize).fold(0, usize::saturating_add);
        let mut bytes = unique(List::default())?;
        bytes.reserve(length.saturating_add(prefix.saturating_mul(messages.len())))?;

        let end_of = |it: &Outgoing| it.data.wrapping_add(it.length.into());
        let is_packed = |one: &Outgoing, next: &Outgoing| {
            may_join && end_of(one).checked_add(PACKED_GAP.into()) == Some(next.data)
        };
        for packed in messages.chunk_by(is_packed) {
            let (Some(first), Some(last)) = (packed.first(), packed.last()) else { continue };
            let mut place = bytes.len();
            if bundled {
                bytes.append(&[0; PREFIX_BYTES])?;
            }
            memory.read(first.data, end_of(last).wrapping_sub(first.data) as usize, &mut bytes)?;
            // Whatever was in the gaps counts for nothing, so a program cannot change it to any effect.
            for message in packed.iter().filter(|_| bundled) {
                let gap = bytes.get_mut(place..).and_then(|rest| rest.first_chunk_mut());
                *gap.ok_or(Errno::BadAddress)? = (message.length as u16).to_be_bytes();
                place = place.saturating_add(PREFIX_BYTES).saturating_add(message.length as usize);
            }
            *count = count.saturating_add(packed.len());
        }
        let cost = length.saturating_add(cost(0).saturating_mul(messages.len()));
        Ok(Self { bytes: bytes.into(), bundled, count: messages.len(), cost })
    }

    /// The bytes after `sent` that make a record of at most `room` bytes.
    pub(super) fn part(&self, sent: usize, flow: Flow, room: usize) -> Option<Part> {
        let rest = self.bytes.get(sent..)?;
        let mut length = room.checked_sub(RECORD_HEADER_BYTES)?.min(rest.len());
        if self.bundled && length < rest.len() {
            let (fitting, mut whole) = (length, Reader(rest.get(..length)?));
            length = 0;
            while whole.get::<&[u8]>().is_ok() {
                length = fitting.saturating_sub(whole.0.len());
            }
        }
        let least = if self.bundled { 1 } else { rest.len().min(MIN_FRAGMENT) };
        let range = sent..sent.saturating_add(length);
        (length >= least).then(|| Part {
            flow,
            buffer: self.bytes.clone(),
            range,
            bundled: self.bundled,
        })
    }
}
