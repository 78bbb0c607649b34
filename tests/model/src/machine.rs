//! One node's machine: its monitor while it runs, and the bytes of its state file.

use std::fmt;
use std::sync::Arc;

use hidra_core::charter::Charter;
use hidra_core::membership::monitor::Monitor;
use hidra_core::membership::stable::{FILE_BYTES, RECORD_BYTES, SLOT_OFFSETS};
use hidra_core::node::NodeId;
use hidra_core::time::Instant;

use crate::network::Frame;

/// How much of a write reaches the disk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Written {
    /// The first copy gets its new checksum, and keeps its old contents.
    Torn,
    FirstCopy,
    All,
}

/// States share what neither has changed, since a monitor has tables for 128 nodes.
#[derive(Clone, Default, PartialEq, Hash)]
pub struct Machine {
    pub monitor: Option<Arc<Monitor>>,
    file: Arc<Vec<u8>>,
    writing: Option<Arc<[u8; RECORD_BYTES]>>,
    pub disk_stalled: bool,
    /// While the machine is paused, the frames that have piled up.
    pub backlog: Option<Vec<Frame>>,
}

impl Machine {
    /// Brings the node up from its file. As in the drivers, that includes the first write.
    pub fn boot(&mut self, now: Instant, id: NodeId, charter: &Charter, bootstrap: bool) {
        let monitor =
            Monitor::new(now, 0, charter, id, &self.file, bootstrap && self.file.is_empty());
        self.monitor = Some(monitor.expect("the file opens").into());
        self.start_write();
        self.end_write(Written::All);
        self.running().unwrap().handle_written(now, true);
    }

    pub fn running(&mut self) -> Option<&mut Monitor> {
        self.monitor.as_mut().map(Arc::make_mut)
    }

    pub fn crash(&mut self, written: Written) {
        self.end_write(written);
        *self = Self { file: self.file.clone(), ..Self::default() };
    }

    pub fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    /// Starts the write that the monitor wants, if any.
    pub fn start_write(&mut self) {
        if let Some(record) = self.running().and_then(Monitor::poll_write) {
            let mut bytes = [0; RECORD_BYTES];
            record.store(&mut bytes);
            self.writing = Some(bytes.into());
        }
    }

    pub fn end_write(&mut self, written: Written) {
        let Some(record) = self.writing.take() else { return };
        let file = Arc::make_mut(&mut self.file);
        file.resize(FILE_BYTES, 0);
        let lengths = match written {
            Written::Torn => [16, 0],
            Written::FirstCopy => [RECORD_BYTES, 0],
            Written::All => [RECORD_BYTES; 2],
        };
        for (offset, length) in SLOT_OFFSETS.into_iter().zip(lengths) {
            file[offset..][..length].copy_from_slice(&record[..length]);
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(monitor) = &self.monitor else { return f.write_str("down") };
        let (phase, view) = (format!("{:?}", monitor.phase()), monitor.accepted());
        let phase = phase.split(' ').next().unwrap_or_default();
        let pending = if monitor.charter_tag().settled { "" } else { "+" };
        let generation = monitor.charters().current.generation;
        write!(f, "{phase} {} {:?} c{generation}{pending}", view.number(), view.members)
    }
}
