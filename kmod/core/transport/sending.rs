//! Making frames of what an endpoint has to send.

use super::burst::Burst;
use super::cipher::CipherContext;
use super::endpoint::Endpoint;
use super::ports::Ports;
use super::send_buffer::SendBuffer;
use super::Stats;
use crate::host::{Boxed, NoMemory};
use crate::link::Links;
use crate::node::NodeId;
use crate::time::Instant;
use crate::wire::data::Flow;
use crate::wire::{Reader, Writer};

/// The most segments that go from this node to itself in one call.
const LOCAL_BURST: usize = 128;
/// A larger message to this node goes by segments, so that other flows get their turns.
const DIRECT_BYTES: usize = 64 << 10;

impl Endpoint {
    /// The next frames for another node. Those for this one are taken in on the way. `scratch` holds
    /// `MAX_MTU` bytes.
    pub(super) fn poll_burst<T>(
        &mut self,
        now: Instant,
        scratch: &mut [u8],
        cipher: &mut CipherContext,
        ports: &mut Ports<T>,
        stats: &mut Stats,
    ) -> Option<Boxed<Burst>> {
        let scratch = scratch.get_mut(..self.settings.mtu)?;
        let mut local_segments = 0..LOCAL_BURST;
        loop {
            match self.groups.advance(&self.view, ports) {
                Ok(owed) => self.due = self.due | owed,
                Err(NoMemory) => self.retry_soon(now),
            }
            // A peer whose burst is out stays due, until that is back.
            let ready = self.due.minus(cipher.unavailable());
            let id = ready.after(self.last_served).or(ready.first())?;
            self.last_served = id;
            if id == self.settings.me.id && local_segments.next().is_none() {
                // The driver's timer goes on with it, after others have had the lock.
                (self.due, self.deadline) = (self.due.without(id), now);
            } else if !self.prepare_frame(now, id, scratch, ports) {
                self.due = self.due.without(id);
            } else if id == self.settings.me.id {
                self.loop_back(now, scratch, ports, stats);
            } else if let Some(Ok(mut burst)) = (!cipher.is_mute()).then(|| cipher.lend_burst(id)) {
                self.fill(now, &mut burst, scratch, ports, (cipher, stats));
                return Some(burst);
            } else {
                self.due = self.due.without(id);
                self.retry_soon(now);
            }
        }
    }

    /// Puts a buffer for this node straight into its port's inbox, unless it would overtake anything.
    /// Says whether it did.
    pub(super) fn deliver_directly<T>(
        &mut self,
        (node, flow): (NodeId, Flow),
        buffer: &SendBuffer,
        ports: &mut Ports<T>,
        stats: &mut Stats,
    ) -> bool {
        let is_suitable = node == self.settings.me.id && buffer.bytes.len() <= DIRECT_BYTES;
        let Some(peer) = self.peers[node].as_deref_mut().filter(|it| {
            is_suitable && it.outflows.is_idle(flow) && it.receiver.has_reached(it.sender.next())
        }) else {
            return false;
        };
        let delivered = match buffer.bundled {
            true => peer.inflows.handle_messages(flow, &buffer.bytes, ports),
            false => {
                peer.inflows.handle_fragment(flow, buffer.bytes.len() as u32, &buffer.bytes, ports)
            }
        };
        let count = |&it: &u64| stats.messages_received = stats.messages_received.wrapping_add(it);
        delivered.inspect(count).is_ok()
    }

    /// Makes the peer's next segment if the channel can take one, and says whether a frame is due.
    fn prepare_frame<T>(
        &mut self,
        now: Instant,
        id: NodeId,
        scratch: &mut [u8],
        ports: &mut Ports<T>,
    ) -> bool {
        let made = !self.groups.owes(id) || self.peer(id).is_ok();
        let (peer, spare) = (self.peers[id].as_deref_mut(), &mut self.spare_records);
        if !made
            || peer.is_some_and(|it| it.pack(now, scratch, spare, &mut self.groups, ports).is_err())
        {
            self.retry_soon(now);
        }
        let Some(peer) = self.peers[id].as_deref() else { return false };
        let is_due = peer.has_frame(now);
        if !is_due {
            self.deadline = self.deadline.min(peer.deadline());
        }
        is_due
    }

    /// Fills a burst for a peer that has a frame due.
    fn fill<T>(
        &mut self,
        now: Instant,
        burst: &mut Burst,
        scratch: &mut [u8],
        ports: &mut Ports<T>,
        (cipher, stats): (&mut CipherContext, &mut Stats),
    ) {
        let (id, frame_limits) = (burst.to, (self.view.number(), self.settings.mtu));
        while let Some(peer) = self.peers[id].as_deref_mut() {
            let (segment, records, via) = peer.next_frame(now, frame_limits, cipher.links, stats);
            burst.push(segment, records);
            burst.via = via;
            if burst.is_full() || !self.prepare_frame(now, id, scratch, ports) {
                break;
            }
        }
        stats.frames_sent = stats.frames_sent.wrapping_add(burst.frames() as u64);
        cipher.number(burst);
    }

    /// Takes in this node's next segment to itself.
    fn loop_back<T>(
        &mut self,
        now: Instant,
        scratch: &mut [u8],
        ports: &mut Ports<T>,
        stats: &mut Stats,
    ) {
        let (me, frame_limits) = (self.settings.me.id, (self.view.number(), self.settings.mtu));
        let Some(peer) = self.peers[me].as_deref_mut() else { return };
        let (segment, records, _) = peer.next_frame(now, frame_limits, Links::BOTH, stats);
        let mut writer = Writer::new(scratch);
        writer.put(&segment);
        records.write(&mut writer);
        if let Some(Ok(segment)) = writer.finish().map(|body| Reader(body).get()) {
            // Whatever fails is sent again, as on any channel.
            let _ = self.handle_segment(now, me, segment, ports, stats);
        }
    }
}
