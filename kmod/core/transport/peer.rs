//! All that this node has with one other member, or with itself: a channel, and the flows on it.

use super::channel::{Attempt, LinkSelector, Receiver, Sender};
use super::groups::Groups;
use super::inflows::Inflows;
use super::outflows::Outflows;
use super::ports::Ports;
use super::records::{Packer, Records};
use super::Stats;
use crate::host::{unique, List, NoMemory, Unique};
use crate::link::Links;
use crate::membership::count;
use crate::node::NodeId;
use crate::time::{Instant, Span};
use crate::uapi::Address;
use crate::wire::data::{Segment, OVERHEAD_BYTES};

pub(super) struct Peer {
    pub(super) id: NodeId,
    is_remote: bool,
    /// Its address, with no port.
    pub(super) remote: Address,
    /// The later of its `joined` and this node's.
    pub(super) since: u32,
    pub(super) sender: Sender,
    pub(super) receiver: Receiver,
    pub(super) link_selector: LinkSelector,
    pub(super) outflows: Outflows,
    pub(super) inflows: Inflows,
}

impl Peer {
    pub(super) fn new(id: NodeId, joined: u32, local_address: Address, heartbeat: Span) -> Self {
        let remote = Address { node: id.get(), joined, port: 0 };
        Self {
            id,
            is_remote: remote.node != local_address.node,
            remote,
            since: joined.max(local_address.joined),
            sender: Sender::new(heartbeat),
            receiver: Receiver::new(),
            link_selector: LinkSelector::default(),
            outflows: Outflows::default(),
            inflows: Inflows::new(id, remote),
        }
    }

    /// Makes a segment of the records that wait, if the channel can take one. Credit and groups go
    /// first, so that bulk data delays neither. `frame` is scratch space of the largest frame's size,
    /// and `spare` keeps a buffer that the last segment did not need.
    pub(super) fn pack<T>(
        &mut self,
        now: Instant,
        frame: &mut [u8],
        spare: &mut Option<Unique<List<u8>>>,
        groups: &mut Groups,
        ports: &mut Ports<T>,
    ) -> Result<(), NoMemory> {
        let scratch = frame.get_mut(OVERHEAD_BYTES..).unwrap_or_default();
        let has_control = self.inflows.has_records() || groups.owes(self.id);
        let backlog = self.outflows.backlog();
        if !(has_control || self.outflows.has_records())
            || !self.sender.wants_segment(has_control || backlog >= scratch.len())
        {
            return Ok(());
        }
        // Writing records uses them up, so all memory is found first.
        let mut copy = spare.take().map_or_else(|| unique(List::default()), Ok)?;
        copy.reserve(scratch.len())?;
        self.sender.reserve()?;

        let mut packer = Packer::new(scratch);
        if has_control {
            self.inflows.write(packer.writer(), |port| self.outflows.is_draining(port));
            groups.write(self.id, packer.writer());
        }
        if self.outflows.write(&mut packer, self.sender.next(), ports) {
            self.inflows.retry_resets();
            self.inflows.write(packer.writer(), |port| self.outflows.is_draining(port));
        }
        let (written, last) = packer.finish();
        let mut records = Records { copied: None, last };
        if written.is_empty() {
            *spare = Some(copy);
        } else {
            copy.append(written)?;
            records.copied = Some(copy.into());
        }
        match records.len() {
            0 => Ok(()),
            _ => self.sender.push(now, records),
        }
    }

    /// Whether a segment or an acknowledgement is due.
    pub(super) fn has_frame(&self, now: Instant) -> bool {
        self.sender.has_due() || now >= self.receiver.deadline()
    }

    /// The body of the frame that is due, the records that complete it, and its links.
    pub(super) fn next_frame(
        &mut self,
        now: Instant,
        (view, mtu): (u32, usize),
        links: Links,
        stats: &mut Stats,
    ) -> (Segment<'static>, Records, Links) {
        let (payload, records, attempt) =
            match self.sender.poll(now, self.outflows.backlog() >= mtu) {
                Some((payload, records, attempt)) => (Some(payload), records, attempt),
                None => (None, Records::default(), Attempt::First),
            };
        let segment = Segment { view, since: self.since, ack: self.receiver.take_ack(), payload };
        if self.is_remote && attempt != Attempt::First {
            count(Some(&mut stats.retransmissions));
            let switched = attempt == Attempt::Elsewhere && self.link_selector.switch(links);
            count(switched.then_some(&mut stats.link_switches));
        }
        (segment, records, self.link_selector.route(payload.is_some(), links))
    }

    pub(super) fn deadline(&self) -> Instant {
        self.sender.deadline().min(self.receiver.deadline())
    }
}
