//! The transport of a node that is a member. It lasts exactly as long as the node's `joined`.

use super::groups::Groups;
use super::inbox::Charge;
use super::limits::NODE_FLOWS;
use super::peer::Peer;
use super::ports::Ports;
use super::{Fault, Settings, Stats, RETRY_DELAY};
use crate::host::{boxed, Boxed, List, NoMemory, Unique};
use crate::link::Link;
use crate::node::{NodeId, NodeSet, PerNode};
use crate::time::{Instant, Span};
use crate::uapi::Address;
use crate::view::View;
use crate::wire::data::{Record, Segment};
use crate::wire::{Header, Reader};

/// How often idle flows give back their credit, while any has some to give.
const SWEEP_PERIOD: Span = Span::millis(250);
/// A channel is reported as stalled after so many leases, and no sooner than [`MIN_STALL`]. That is
/// long, since the peer's transport is no real-time thread.
const STALL_LEASES: u64 = 16;
const MIN_STALL: Span = Span::millis(4_000);

pub(super) struct Endpoint {
    pub(super) settings: Settings,
    /// The most flows that a peer may have opened. It never shrinks, since they stay open.
    inbound_quota: usize,
    pub(super) view: Boxed<View>,
    pub(super) groups: Groups,
    /// A member has none until there is something to send.
    pub(super) peers: Boxed<PerNode<Option<Boxed<Peer>>>>,
    /// The peers that may have a frame to send.
    pub(super) due: NodeSet,
    /// The peer that sent last, so that they take turns.
    pub(super) last_served: NodeId,
    /// For the next segment that has records of its own.
    pub(super) spare_records: Option<Unique<List<u8>>>,
    pub(super) stalled: Option<NodeId>,
    /// No timer runs out before this.
    pub(super) deadline: Instant,
    sweep_at: Instant,
}

impl Endpoint {
    pub(super) fn new(settings: Settings) -> Result<Self, NoMemory> {
        Ok(Self {
            settings,
            inbound_quota: 0,
            view: boxed(View::default())?,
            groups: Groups::new(settings.me.id),
            peers: PerNode::boxed()?,
            due: NodeSet::EMPTY,
            last_served: settings.me.id,
            spare_records: None,
            stalled: None,
            deadline: Instant::NEVER,
            sweep_at: Instant::NEVER,
        })
    }

    /// This node's address, with no port.
    pub(super) fn local_address(&self) -> Address {
        Address { node: self.settings.me.id.get(), joined: self.settings.joined, port: 0 }
    }

    /// An equal share of `total` for each configured node.
    pub(super) fn share_of(&self, total: usize) -> usize {
        total.checked_div(self.settings.configured.len() as usize).unwrap_or(0)
    }

    /// A member's peer, which is about to have something to send.
    pub(super) fn peer(&mut self, id: NodeId) -> Result<&mut Peer, NoMemory> {
        self.due.insert(id);
        if self.peers[id].is_none() {
            self.add_peer(id)?;
        }
        self.peers[id].as_deref_mut().ok_or(NoMemory)
    }

    #[cold]
    #[inline(never)]
    fn add_peer(&mut self, id: NodeId) -> Result<(), NoMemory> {
        let (joined, heartbeat) = (self.view.entries[id].joined, self.settings.timing.heartbeat());
        self.peers[id] = Some(boxed(Peer::new(id, joined, self.local_address(), heartbeat))?);
        Ok(())
    }

    /// The peer, if it has been needed before.
    pub(super) fn known_peer(&mut self, id: NodeId) -> Option<&mut Peer> {
        self.peers[id].as_deref_mut().inspect(|_| self.due.insert(id))
    }

    pub(super) fn handle_view<T>(
        &mut self,
        now: Instant,
        settings: Settings,
        view: &View,
        ports: &mut Ports<T>,
    ) {
        self.settings = settings;
        self.inbound_quota = self.inbound_quota.max(self.share_of(NODE_FLOWS));
        for id in self.view.members.minus(view.stayed_since(&self.view)) {
            self.drop_peer(id, ports);
        }
        self.view.copy_from(view);
        self.groups.handle_view(view);
        self.each_peer(|peer| peer.sender.reset_backoff(now));
        (self.due, self.stalled) = (self.due & view.members, None);
        // Memory may have come free, and the sweep serves those who wait for it.
        (self.deadline, self.sweep_at) = (now, now);
    }

    pub(super) fn drop_peer<T>(&mut self, id: NodeId, ports: &mut Ports<T>) {
        if let Some(peer) = self.peers[id].take() {
            peer.inflows.abandon(ports);
            ports.purge(id);
            peer.outflows.abandon(peer.remote, ports);
        }
    }

    /// Tells all who send to a port, or share a group with it, that it is gone.
    pub(super) fn handle_port_gone(&mut self, port: u32, reason: u32) {
        self.groups.leave(port, None, reason);
        self.each_peer(|peer| {
            peer.outflows.close(port);
            peer.inflows.reset(port, reason);
        });
    }

    /// Grants the credit that reading has freed.
    pub(super) fn handle_read<T>(
        &mut self,
        now: Instant,
        port: u32,
        charge: Charge,
        ports: &mut Ports<T>,
    ) {
        let Charge { node, flow, cost } = charge;
        if !self
            .known_peer(node)
            .is_some_and(|peer| peer.inflows.handle_read(flow, port, cost, ports))
        {
            ports.recharge(port, cost, 0);
        }
        self.serve_waiters(now, port, ports);
    }

    /// Acts on a frame from a member.
    pub(super) fn handle_frame<T>(
        &mut self,
        now: Instant,
        (link, header): (Link, &Header),
        segment: Segment<'_>,
        ports: &mut Ports<T>,
        stats: &mut Stats,
    ) -> Result<(), Fault> {
        if segment.view > self.view.number() {
            return Ok(());
        }
        let peer = self.peer(header.sender.id)?;
        if segment.since == peer.since
            && peer.link_selector.admit(link, header, segment.payload.is_some())
        {
            self.handle_segment(now, header.sender.id, segment, ports, stats)
        } else {
            Err(Fault::Replay)
        }
    }

    pub(super) fn handle_segment<T>(
        &mut self,
        now: Instant,
        id: NodeId,
        segment: Segment<'_>,
        ports: &mut Ports<T>,
        stats: &mut Stats,
    ) -> Result<(), Fault> {
        let patience = self.patience();
        let peer = self.peer(id)?;
        peer.sender.handle_ack(now, segment.ack);
        peer.outflows.release(|sequence| peer.sender.is_acknowledged(sequence), ports);
        if segment.payload.is_some_and(|payload| peer.receiver.is_past(payload)) {
            peer.link_selector.suspect_one_way();
        }
        let next = segment.payload.filter(|&payload| peer.receiver.arrive(now, payload));
        if !peer.sender.is_stalled(now, patience) {
            self.stalled.take_if(|stalled| *stalled == id);
        }
        let Some(payload) = next else { return Ok(()) };
        self.process_records(now, id, payload.records, ports, stats)?;
        while let Some(records) = self.peer(id)?.receiver.advance() {
            self.process_records(now, id, &records, ports, stats)?;
        }
        Ok(())
    }

    pub(super) fn handle_timeout<T>(&mut self, now: Instant, ports: &mut Ports<T>) {
        if now < self.deadline {
            return;
        }
        if now >= self.sweep_at {
            self.sweep(now, ports);
        }
        let (me, patience, mut stalled) = (self.settings.me.id, self.patience(), None);
        self.each_peer(|peer| {
            peer.sender.handle_timeout(now);
            if peer.id != me && peer.sender.is_stalled(now, patience) {
                stalled = Some(peer.id);
            }
        });
        // Polling the peers brings their own deadlines back.
        (self.stalled, self.deadline, self.due) = (stalled, self.sweep_at, self.view.members);
    }

    /// Takes in the rest of a peer's next segment. Each record takes effect whole or not at all.
    fn process_records<T>(
        &mut self,
        now: Instant,
        id: NodeId,
        records: &[u8],
        ports: &mut Ports<T>,
        stats: &mut Stats,
    ) -> Result<(), Fault> {
        let mut reader =
            Reader(records.get(self.peer(id)?.receiver.processed..).ok_or(Fault::Violation)?);
        while !reader.0.is_empty() {
            let delivered = self.handle_record(now, id, reader.get()?, ports)?;
            stats.messages_received = stats.messages_received.wrapping_add(delivered);
            self.peer(id)?.receiver.processed = records.len().saturating_sub(reader.0.len());
        }
        Ok(())
    }

    /// Returns how many messages the record delivered.
    fn handle_record<T>(
        &mut self,
        now: Instant,
        id: NodeId,
        record: Record<'_>,
        ports: &mut Ports<T>,
    ) -> Result<u64, Fault> {
        self.peer(id)?;
        let peer = self.peers[id].as_deref_mut();
        let Peer { inflows, outflows, remote, .. } = peer.ok_or(NoMemory)?;
        let port_with_waiters = match record {
            Record::Messages { flow, bundle } => {
                return inflows.handle_messages(flow, bundle, ports)
            }
            Record::Fragment { flow, total, bytes } => {
                return inflows.handle_fragment(flow, total, bytes, ports)
            }
            Record::Open { flow } => {
                let shares_group = |port| self.groups.share_group(port, id, flow.from);
                return inflows
                    .handle_open(flow, self.inbound_quota, shares_group, ports)
                    .map(|()| 0);
            }
            Record::Group { view, notice } => {
                return self.groups.handle_notice(id, view, notice, ports).map(|()| 0)
            }
            Record::Want { flow, credit } => inflows.handle_want(flow, credit as usize, ports),
            Record::Return { flow, credit } => inflows.handle_return(flow, credit as usize, ports),
            Record::Close { flow } => inflows.handle_close(flow, ports),
            Record::Grant { flow, credit } => {
                outflows.handle_grant(flow, credit as usize, ports);
                self.sweep_later(now);
                None
            }
            Record::Reset { flow, reason } => {
                if outflows.handle_reset(flow, *remote, reason, ports) {
                    inflows.retry_resets();
                }
                self.sweep_later(now);
                None
            }
        };
        if let Some(port) = port_with_waiters {
            self.serve_waiters(now, port, ports);
        }
        Ok(0)
    }

    /// Grants credit to the flows that wait for a port's memory, in order, so that small messages
    /// cannot starve a large one.
    fn serve_waiters<T>(&mut self, now: Instant, port: u32, ports: &mut Ports<T>) {
        while let Some((node, flow)) =
            ports.open_port(port).and_then(|it| it.waiting.get(0).copied())
        {
            if !self.known_peer(node).is_none_or(|peer| peer.inflows.serve(flow, ports)) {
                // What is short may be the node's memory, which other ports free.
                return self.sweep_later(now);
            }
            ports.open_port(port).map(|it| it.waiting.pop());
        }
    }

    fn sweep<T>(&mut self, now: Instant, ports: &mut Ports<T>) {
        let mut again = false;
        self.each_peer(|peer| again |= peer.outflows.sweep(ports));
        self.sweep_at = if again { now.plus(SWEEP_PERIOD) } else { Instant::NEVER };
        let mut last = 0;
        while let Some(port) = ports.number_after(last) {
            self.serve_waiters(now, port, ports);
            last = port;
        }
    }

    pub(super) fn sweep_later(&mut self, now: Instant) {
        self.sweep_at = self.sweep_at.min(now.plus(SWEEP_PERIOD));
        self.deadline = self.deadline.min(self.sweep_at);
    }

    fn patience(&self) -> Span {
        self.settings.timing.lease().times(STALL_LEASES).max(MIN_STALL)
    }

    pub(super) fn retry_soon(&mut self, now: Instant) {
        self.deadline = self.deadline.min(now.plus(RETRY_DELAY));
    }

    fn each_peer(&mut self, mut action: impl FnMut(&mut Peer)) {
        for id in self.view.members {
            self.known_peer(id).map(&mut action);
        }
    }
}
