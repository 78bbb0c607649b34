//! A node's network, as the driver uses it.

use crate::link::Link;
use crate::node::NodeId;
use crate::wire::{Plane, Transmit};

/// A socket for each plane on each link, so that no control frame waits behind data. None ever blocks.
pub trait Sockets {
    /// Where a frame came from.
    type Source;

    /// Sends `frame` as `transmit` says. Returns how many of its copies were refused.
    fn send(&self, plane: Plane, transmit: &Transmit, frame: &[u8]) -> u64;

    /// Takes a frame that waits, cut to the size of `buffer`.
    fn receive<'a>(
        &self,
        plane: Plane,
        link: Link,
        buffer: &'a mut [u8],
    ) -> Option<(&'a mut [u8], Self::Source)>;

    /// Hears that a frame from `source` was proven to be this node's.
    fn learn(&self, _link: Link, _node: NodeId, _source: Self::Source) {}
}

/// Gives `take` the frames that wait until it has had about `limit`, and returns how many it had. The
/// links take turns, so that a flood on one does not hide the other. `take` names a frame's sender,
/// if that is proven.
pub(super) fn receive_batch(
    sockets: &impl Sockets,
    plane: Plane,
    limit: usize,
    buffer: &mut [u8],
    mut take: impl FnMut(Link, &mut [u8]) -> Option<NodeId>,
) -> usize {
    // A socket found empty is not asked again, since its next frame ends the thread's wait.
    let (mut links, mut count) = (Link::BOTH.map(Some), 0usize);
    while count < limit && links.iter().any(Option::is_some) {
        for place in &mut links {
            *place = place.filter(|&link| {
                let Some((frame, source)) = sockets.receive(plane, link, buffer) else {
                    return false;
                };
                if let Some(sender) = take(link, frame) {
                    sockets.learn(link, sender, source);
                }
                count = count.saturating_add(1);
                true
            });
        }
    }
    count
}
