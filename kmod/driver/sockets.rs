//! A node's network, as the driver uses it.

use crate::link::Link;
use crate::node::NodeId;
use crate::transport::Burst;
use crate::wire::Transmit;

/// A socket for each plane on each link, so that no control frame waits behind data. None waits for the
/// network. Clones share them.
pub trait Sockets: Clone {
    /// Where a control frame came from.
    type Source;
    /// A data frame that has arrived.
    type Frame: ReceivedFrame;

    /// Sends a control frame as `transmit` says. Returns how many of its copies were refused.
    fn send_control(&self, transmit: &Transmit, frame: &[u8]) -> u64;

    /// Takes a control frame that waits, cut to the size of `buffer`.
    fn receive_control<'a>(
        &self,
        link: Link,
        buffer: &'a mut [u8],
    ) -> Option<(&'a mut [u8], Self::Source)>;

    /// Hears that a frame from `source` was proven to be this node's.
    fn learn(&self, _link: Link, _node: NodeId, _source: Self::Source) {}

    /// Seals the frames of a burst and sends them on one link. Returns how many were refused. It may
    /// wait for memory.
    fn send_data(&self, link: Link, burst: &mut Burst) -> u64;

    /// Gives `take` up to `limit` of the data frames that wait, and returns how many.
    fn receive_data(&self, link: Link, limit: usize, take: impl FnMut(Self::Frame)) -> usize;
}

/// A frame in the buffer that the network put it in.
pub trait ReceivedFrame {
    /// Its header at least, and all of it after [`Self::make_whole`].
    fn bytes(&self) -> &[u8];

    /// All of it, to be changed in place. That can fail for lack of memory.
    fn make_whole(&mut self) -> Option<&mut [u8]>;
}

#[cfg(not(MODULE))]
impl ReceivedFrame for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }

    fn make_whole(&mut self) -> Option<&mut [u8]> {
        Some(self)
    }
}
