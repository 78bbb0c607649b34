//! What a port receives, and the buffer that it lands in.

use hidra_uapi as uapi;
use zerocopy::{FromBytes, IntoBytes};

use super::{Address, Membership};

/// Each delivery starts at a multiple of this.
const ALIGNMENT: usize = size_of::<u64>();

coded! {
    /// Why a port is gone, or has left a group.
    Gone {
        /// it left or closed
        Closed = GONE_CLOSED,
        /// its process died
        Died = GONE_DIED,
        /// it missed a check-in
        MissedCheckIn = GONE_MISSED_CHECK_IN,
        /// it fell too far behind on its groups' changes
        Overflow = GONE_OVERFLOW,
        /// its node left the view
        NodeLeft = GONE_NODE_LEFT,
        /// it has too many peers
        Busy = GONE_BUSY,
    }
}

/// One thing that a port received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Delivery<'a> {
    /// A message. Its bytes are in the [`Inbox`], aligned to 8.
    Message { from: Address, bytes: &'a [u8] },
    /// A port that this one sent to or watches is gone. This follows its last message. Messages
    /// to it may not have been read.
    Gone { address: Address, reason: Gone },
    /// A port joined a group. A new member gets one for each older member, oldest first, and then
    /// its own. Stamps only grow, so a member's serves as a fencing token.
    Joined { membership: Membership, address: Address, stamp: u64 },
    /// A port left a group. One that left gets its own last.
    Left { membership: Membership, address: Address, stamp: u64, reason: Gone },
    /// This port is fenced. Nothing follows.
    Fenced { reason: Gone },
    /// The node is about to go down, and waits for this port, which
    /// [yields](super::PortOptions::yields), to close.
    Drain,
    /// For a [`Drain`](crate::Drain): all ports that yield have ended.
    Drained,
}

/// A buffer for [`Port::receive`](super::Port::receive), to be used again and again. It grows to
/// fit the largest message that arrives.
#[derive(Clone)]
pub struct Inbox(Vec<u64>);

impl Inbox {
    /// One that starts with room for this many bytes.
    pub fn with_capacity(bytes: usize) -> Self {
        Self(vec![0; bytes.div_ceil(ALIGNMENT)])
    }

    pub(super) fn room(&mut self) -> &mut [u8] {
        self.0.as_mut_bytes()
    }

    pub(super) fn deliveries(&self, length: usize) -> Deliveries<'_> {
        Deliveries(&self.0.as_bytes()[..length])
    }
}

/// One of 64 KiB.
impl Default for Inbox {
    fn default() -> Self {
        Self::with_capacity(64 << 10)
    }
}

/// The deliveries of one call, in order. They have left the port, so any not looked at are lost.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Deliveries<'a>(&'a [u8]);

impl<'a> Iterator for Deliveries<'a> {
    type Item = Delivery<'a>;

    fn next(&mut self) -> Option<Delivery<'a>> {
        loop {
            let (header, rest) = uapi::Delivery::read_from_prefix(self.0).ok()?;
            let bytes = rest.get(..header.length as usize)?;
            self.0 = rest.get(bytes.len().next_multiple_of(ALIGNMENT)..).unwrap_or_default();

            let (address, reason) =
                (Address::from_abi(header.address), Gone::from_code(header.reason));
            let (membership, stamp) = (Membership(header.membership), header.stamp);
            return Some(match header.kind {
                uapi::DELIVERY_MESSAGE => Delivery::Message { from: address, bytes },
                uapi::DELIVERY_GONE => Delivery::Gone { address, reason },
                uapi::DELIVERY_JOINED => Delivery::Joined { membership, address, stamp },
                uapi::DELIVERY_LEFT => Delivery::Left { membership, address, stamp, reason },
                uapi::DELIVERY_FENCED => Delivery::Fenced { reason },
                uapi::DELIVERY_DRAIN => Delivery::Drain,
                uapi::DELIVERY_DRAINED => Delivery::Drained,
                _ => continue,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_read_across_padding_and_unknown_kinds() {
        let address = Address { node: 2, joined: 5, port: 70_000 };
        let mut buffer = Vec::new();
        for (kind, bytes) in [
            (uapi::DELIVERY_MESSAGE, &b"nine byte"[..]),
            (99, b"later"),
            (uapi::DELIVERY_MESSAGE, b""),
            (uapi::DELIVERY_LEFT, b""),
            (uapi::DELIVERY_MESSAGE, b"end"),
        ] {
            let header = uapi::Delivery {
                kind,
                length: bytes.len() as u32,
                stamp: 5 << 32,
                address: address.to_abi(),
                reason: uapi::GONE_DIED,
                membership: 3,
                reserved: 0,
            };
            buffer.resize(buffer.len().next_multiple_of(8), 0xff);
            buffer.extend([header.as_bytes(), bytes].concat());
        }
        let message = |bytes| Delivery::Message { from: address, bytes };
        let left = Delivery::Left {
            membership: Membership(3),
            address,
            stamp: 5 << 32,
            reason: Gone::Died,
        };
        assert_eq!(
            Deliveries(&buffer).collect::<Vec<_>>(),
            [message(b"nine byte"), message(b""), left, message(b"end")]
        );
    }
}
