//! What a port has yet to read. Messages are kept as the program will get them, header and all,
//! so that reading many is one copy.

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::limits::cost;
use crate::host::{List, NoMemory};
use crate::map::Map;
use crate::node::NodeId;
use crate::queue::Queue;
use crate::uapi::{self, Address, Delivery};
use crate::wire::data::Flow;

/// The most that a buffer of small messages is made larger than it has to be at first.
const GATHERED_BYTES: usize = 32 << 10;

/// A delivery of `kind` about `address`, with nothing else set.
pub(super) fn delivery(kind: u32, address: Address, reason: u32) -> Delivery {
    Delivery { kind, address, reason, ..Delivery::new_zeroed() }
}

/// The room that a message takes in a program's buffer.
pub(super) fn delivered_size(length: usize) -> usize {
    size_of::<Delivery>().saturating_add(length).saturating_add(7) & !7
}

/// Starts a message of `length` bytes in `buffer`.
pub(super) fn begin_message(
    buffer: &mut List<u8>,
    from: Address,
    length: u32,
) -> Result<(), NoMemory> {
    buffer.append(Delivery { length, ..delivery(uapi::DELIVERY_MESSAGE, from, 0) }.as_bytes())
}

/// Pads the message at the end of `buffer`.
pub(super) fn end_message(buffer: &mut List<u8>) -> Result<(), NoMemory> {
    match buffer.len().wrapping_neg() % 8 {
        0 => Ok(()),
        padding => buffer.append([0; 7].get(..padding).unwrap_or_default()),
    }
}

/// Where messages came from, and what the unread ones cost.
#[derive(Clone, Copy)]
pub(super) struct Charge {
    pub(super) node: NodeId,
    pub(super) flow: Flow,
    pub(super) cost: usize,
}

pub(super) enum Entry {
    /// One or more messages, of which `read` bytes are read. Their buffer may be with a reader.
    Messages {
        charge: Charge,
        buffer: List<u8>,
        read: usize,
        /// Whether they are small, so that more of their flow may join them.
        is_bundle: bool,
    },
    Notice(Delivery),
}

/// The front of an inbox, which the caller copies out without holding a lock.
pub(super) enum PendingRead {
    Messages { buffer: List<u8>, read: usize },
    Notice(Delivery),
}

/// Some deliveries at the front of a pending read.
#[derive(Clone, Copy, Default)]
pub(super) struct Portion {
    pub(super) count: u32,
    pub(super) bytes: usize,
    cost: usize,
}

impl PendingRead {
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Messages { buffer, read } => buffer.get(*read..).unwrap_or_default(),
            Self::Notice(notice) => notice.as_bytes(),
        }
    }

    /// As many deliveries as fit in `room`, up to `limit`.
    pub(super) fn portion(&self, room: usize, limit: u32) -> Portion {
        let mut portion = Portion::default();
        while let Some(Ok((header, _))) =
            self.bytes().get(portion.bytes..).map(Delivery::read_from_prefix)
        {
            let bytes = portion.bytes.saturating_add(delivered_size(header.length as usize));
            if bytes > room || portion.count >= limit {
                break;
            }
            let cost = portion.cost.saturating_add(cost(header.length as usize));
            portion = Portion { count: portion.count.saturating_add(1), bytes, cost };
        }
        portion
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    entries: Queue<Entry>,
    notices: usize,
    /// The reasons of the unread `DELIVERY_GONE`s, by node and port.
    gone: Map<(u32, u32), u32>,
    /// What the unread messages cost.
    unread: usize,
}

impl Inbox {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn notices(&self) -> usize {
        self.notices
    }

    pub(super) fn unread(&self) -> usize {
        self.unread
    }

    /// Makes sure that the next push succeeds.
    pub(super) fn reserve(&mut self) -> Result<(), NoMemory> {
        self.entries.reserve(1)
    }

    pub(super) fn push_messages(
        &mut self,
        charge: Charge,
        buffer: List<u8>,
    ) -> Result<(), NoMemory> {
        self.entries.push(Entry::Messages { charge, buffer, read: 0, is_bundle: false })?;
        self.unread = self.unread.saturating_add(charge.cost);
        Ok(())
    }

    /// Has `fill` append small messages that take `size` bytes. A flow's messages gather in buffers
    /// that double in size, so that a reader takes many with one copy.
    pub(super) fn push_bundle(
        &mut self,
        more: Charge,
        size: usize,
        fill: impl FnOnce(&mut List<u8>) -> Result<(), NoMemory>,
    ) -> Result<(), NoMemory> {
        let mut capacity = size;
        match self.entries.get_mut(self.entries.len().wrapping_sub(1)) {
            // An empty buffer is with a reader.
            Some(Entry::Messages { charge, buffer, is_bundle: true, .. })
                if (charge.node, charge.flow) == (more.node, more.flow) && !buffer.is_empty() =>
            {
                if buffer.room() >= size {
                    fill(buffer)?;
                    charge.cost = charge.cost.saturating_add(more.cost);
                    self.unread = self.unread.saturating_add(more.cost);
                    return Ok(());
                }
                let grown = buffer.len().saturating_add(1).checked_next_power_of_two();
                capacity = size.max(grown.unwrap_or(0).min(GATHERED_BYTES));
            }
            _ => {}
        }
        let mut buffer = List::default();
        buffer.reserve(capacity)?;
        fill(&mut buffer)?;
        self.entries.push(Entry::Messages { charge: more, buffer, read: 0, is_bundle: true })?;
        self.unread = self.unread.saturating_add(more.cost);
        Ok(())
    }

    pub(super) fn push_notice(&mut self, notice: Delivery) -> Result<(), NoMemory> {
        if notice.kind == uapi::DELIVERY_GONE {
            self.gone.insert((notice.address.node, notice.address.port), notice.reason)?;
        }
        self.entries.push(Entry::Notice(notice))?;
        self.notices = self.notices.saturating_add(1);
        Ok(())
    }

    /// The reason of an unread notice that `port` on `node` is gone.
    pub(super) fn unread_gone(&self, node: u32, port: u32) -> Option<u32> {
        self.gone.get((node, port)).copied()
    }

    /// What the messages that a reader is copying cost.
    pub(super) fn being_read(&self) -> usize {
        match self.entries.get(0) {
            Some(Entry::Messages { charge, buffer, .. }) if buffer.is_empty() => charge.cost,
            _ => 0,
        }
    }

    pub(super) fn begin_read(&mut self) -> Option<PendingRead> {
        Some(match self.entries.get_mut(0)? {
            Entry::Messages { buffer, .. } if buffer.is_empty() => return None,
            Entry::Messages { buffer, read, .. } => {
                PendingRead::Messages { buffer: core::mem::take(buffer), read: *read }
            }
            Entry::Notice(notice) => PendingRead::Notice(*notice),
        })
    }

    /// Ends a read that copied `portion`. Returns what messages that frees.
    pub(super) fn end_read(&mut self, pending: PendingRead, portion: Portion) -> Option<Charge> {
        let (freed, finished) = match (self.entries.get_mut(0)?, pending) {
            (
                Entry::Messages { charge, buffer, read, .. },
                PendingRead::Messages { buffer: being_read, .. },
            ) if buffer.is_empty() => {
                (*buffer, *read) = (being_read, read.saturating_add(portion.bytes));
                charge.cost = charge.cost.saturating_sub(portion.cost);
                self.unread = self.unread.saturating_sub(portion.cost);
                (Some(Charge { cost: portion.cost, ..*charge }), *read >= buffer.len())
            }
            (Entry::Notice(notice), PendingRead::Notice(_)) if portion.count > 0 => {
                if notice.kind == uapi::DELIVERY_GONE {
                    self.gone.remove((notice.address.node, notice.address.port));
                }
                self.notices = self.notices.saturating_sub(1);
                (None, true)
            }
            // It was not read, or was purged meanwhile.
            _ => return None,
        };
        if finished {
            self.entries.pop();
            self.entries.shrink(1024);
        }
        freed
    }

    /// Drops the messages from `from`, and returns what they cost.
    pub(super) fn purge(&mut self, from: NodeId) -> usize {
        let before = self.unread;
        self.entries.retain(|entry| match entry {
            Entry::Messages { charge, .. } if charge.node == from => {
                self.unread = self.unread.saturating_sub(charge.cost);
                false
            }
            _ => true,
        });
        if self.unread < before {
            self.blame_departure(from.get());
        }
        before.saturating_sub(self.unread)
    }

    /// Messages from `node` were dropped, so a port there that closed must not seem to have said all that
    /// it had to say.
    pub(super) fn blame_departure(&mut self, node: u32) {
        for place in 0..self.entries.len() {
            match self.entries.get_mut(place) {
                Some(Entry::Notice(Delivery {
                    kind: uapi::DELIVERY_GONE,
                    address,
                    reason,
                    ..
                })) if address.node == node => *reason = uapi::GONE_NODE_LEFT,
                _ => {}
            }
        }
    }
}
