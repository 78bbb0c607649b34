//! Refusing the replicas of the first release, which keep nothing on a disk.
//!
//! They read none of today's messages. So that neither side waits in silence, the one that came later
//! ends with an error that names the cause.

use super::context::Context;
use super::replica::Replica;
use crate::wire::Message;
use crate::Peer;

/// The tags that start their messages: a member's status, and then which.
const STATUS: u8 = 0;
const FOREIGN: u8 = 0;
const STALE: u8 = 3;
const LIVE: u8 = 4;

/// They end when they meet a live replica of another interface, and show its name.
const INTERFACE: &str = "a later release of HIDRA, whose objects are durable, with its protocol";

pub fn refuse(
    cx: &mut Context,
    replica: Option<&mut Replica>,
    (from, name, stamp): (Peer, &str, u64),
    tags: (u8, u8),
) {
    let (STATUS, status) = tags else { return };
    let has_state = matches!(status, STALE | LIVE);
    if status == FOREIGN
        || (has_state && replica.is_none_or(|it| it.yields_to_earlier_release(cx, from)))
    {
        return;
    }
    let message = Message::ForeignGroupMessage { name: name.into(), stamp, tags: (STATUS, LIVE) };
    let (instance, protocol) = (0u64, 2u32);
    let bytes = postcard::to_extend(&(instance, INTERFACE, protocol), message.encode());
    cx.outbox.notify_bytes(from, bytes.expect("its parts have known lengths"));
}
