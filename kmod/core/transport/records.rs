//! The records of one segment. The last may be a part of a send buffer, which is shared and not
//! copied. So nearly all segments of a stream take no memory of their own.

use core::ops::Range;

use crate::host::{Counted, List};
use crate::wire::data::{Flow, Record, RECORD_HEADER_BYTES};
use crate::wire::Writer;

/// Some of a send buffer's bytes, as one record.
#[derive(Clone)]
pub(super) struct Part {
    pub(super) flow: Flow,
    pub(super) buffer: Counted<List<u8>>,
    pub(super) range: Range<usize>,
    pub(super) bundled: bool,
}

impl Part {
    fn record(&self) -> Record<'_> {
        let (flow, bytes) = (self.flow, self.buffer.get(self.range.clone()).unwrap_or_default());
        match self.bundled {
            true => Record::Messages { flow, bundle: bytes },
            false => Record::Fragment { flow, total: self.buffer.len() as u32, bytes },
        }
    }

    fn record_bytes(&self) -> usize {
        const WITHOUT_TOTAL: usize = RECORD_HEADER_BYTES - size_of::<u32>();
        self.range.len().saturating_add(if self.bundled {
            WITHOUT_TOTAL
        } else {
            RECORD_HEADER_BYTES
        })
    }
}

#[derive(Clone, Default)]
pub(super) struct Records {
    pub(super) copied: Option<Counted<List<u8>>>,
    pub(super) last: Option<Part>,
}

impl Records {
    /// Their size on the wire.
    pub(super) fn len(&self) -> usize {
        let copied = self.copied.as_ref().map_or(0, |it| it.len());
        copied.saturating_add(self.last.as_ref().map_or(0, Part::record_bytes))
    }

    pub(super) fn write(&self, writer: &mut Writer<'_>) {
        self.copied.iter().for_each(|bytes| writer.bytes(bytes));
        self.last.iter().for_each(|part| writer.put(&part.record()));
    }
}

/// Gathers a segment's records. A part is copied only if something follows it.
pub(super) struct Packer<'a> {
    writer: Writer<'a>,
    last: Option<Part>,
}

impl<'a> Packer<'a> {
    /// `scratch` is as large as the records may be.
    pub(super) fn new(scratch: &'a mut [u8]) -> Self {
        Self { writer: Writer::new(scratch), last: None }
    }

    /// How many more bytes fit.
    pub(super) fn room(&self) -> usize {
        self.writer.room().saturating_sub(self.last.as_ref().map_or(0, Part::record_bytes))
    }

    /// Adds a part that fits.
    pub(super) fn push(&mut self, part: Part) {
        self.writer();
        self.last = Some(part);
    }

    /// For adding other records.
    pub(super) fn writer(&mut self) -> &mut Writer<'a> {
        self.last.take().inspect(|part| self.writer.put(&part.record()));
        &mut self.writer
    }

    /// What was copied, and the part behind that.
    pub(super) fn finish(self) -> (&'a [u8], Option<Part>) {
        (self.writer.finish().unwrap_or_default(), self.last)
    }
}
