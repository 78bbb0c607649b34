//! Laying a batch's small messages end to end, so that the module copies them at once.

#![forbid(unsafe_code)]

use std::cell::RefCell;

use hidra_uapi::{Outgoing, PACKED_GAP};

use super::Message;

/// The module keeps a larger message in a buffer of its own.
const SMALL_BYTES: u32 = 256;
/// With fewer messages, it saves less than it costs.
const FEWEST: usize = 4;

thread_local! {
    static ROOM: RefCell<(Vec<u8>, Vec<Outgoing>)> = RefCell::default();
}

/// Gives `send` the same messages, whose bytes can be read until it returns.
pub fn packed<T>(messages: &[Message], mut send: impl FnMut(*const Outgoing) -> T) -> T {
    let mut pack = |room: &RefCell<(Vec<u8>, Vec<Outgoing>)>| {
        // A signal handler may be sending too.
        let (bytes, table) = &mut *room.try_borrow_mut().ok()?;
        let gap = PACKED_GAP as usize;
        bytes.resize(bytes.len().max(messages.len() * (SMALL_BYTES as usize + gap)), 0);
        let mut rest = &mut bytes[..];
        table.clear();
        table.extend(messages.iter().map(|message| {
            if message.0.length > SMALL_BYTES {
                return message.0;
            }
            let (place, after) = std::mem::take(&mut rest).split_at_mut(message.bytes().len());
            place.copy_from_slice(message.bytes());
            rest = &mut after[gap..];
            Outgoing { data: place.as_ptr() as u64, ..message.0 }
        }));
        Some(send(table.as_ptr()))
    };
    let sent = (messages.len() >= FEWEST).then(|| ROOM.try_with(&mut pack).ok().flatten());
    sent.flatten().unwrap_or_else(|| send(messages.as_ptr().cast()))
}
