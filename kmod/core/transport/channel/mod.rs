//! A reliable, ordered stream of segments between two nodes.

mod congestion;
mod link_selector;
mod receiver;
mod sender;

pub(super) use self::link_selector::LinkSelector;
pub(super) use self::receiver::Receiver;
pub(super) use self::sender::{Attempt, Sender};
use crate::time::Span;

/// The most segments that may be unacknowledged: one for each bit of a selective acknowledgement.
const WINDOW: u32 = u128::BITS;
/// Close to the wrap, so that every channel that is used at all goes through it.
const FIRST_SEQUENCE: u32 = u32::MAX - 20;
/// How long an acknowledgement waits for a reply to ride on. It spans many round trips, so that a
/// conversation seldom needs the driver's timer.
pub const ACK_DELAY: Span = Span::millis(8);
