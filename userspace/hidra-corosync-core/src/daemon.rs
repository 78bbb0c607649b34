//! One node's daemon: its ring, and how it gets to the next.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_bytes::Bytes;

use crate::outgoing::Outgoing;
use crate::wire::{self, Entry, VERSION};
use crate::{
    Charter, Emit, Event, Groups, NodeId, Nodes, Peer, Process, Reason, Request, Ring, HOLD_LEASES,
};

/// The state of one daemon. After any input, [`Self::flush`] is due.
pub struct Daemon {
    node: NodeId,
    charter: Charter,
    ring: Ring,
    /// The ports of the ring's daemons, or none if this one has made up a ring of its own.
    peers: BTreeMap<NodeId, Peer>,
    is_quorate: bool,
    groups: Groups,
    outgoing: Outgoing,
    broadcast: Option<Broadcast>,
}

/// What it knows of the broadcast that it is in.
struct Broadcast {
    me: Peer,
    /// The oldest is first.
    members: Vec<Peer>,
    next: Option<NextRing>,
}

/// A ring that begins once all its daemons have said that they are ready.
struct NextRing {
    stamp: u64,
    peers: BTreeMap<NodeId, Peer>,
    has_spoken: bool,
    ready: BTreeMap<NodeId, Vec<(Vec<u8>, u32)>>,
    /// The highest of their rings' numbers.
    highest: u64,
}

impl Daemon {
    /// One that is alone, in a ring without a quorum.
    pub fn new(node: NodeId, charter: Charter) -> Self {
        Self {
            node,
            charter,
            ring: Ring { number: 1, members: [node].into() },
            peers: BTreeMap::new(),
            is_quorate: false,
            groups: Groups::default(),
            outgoing: Outgoing::default(),
            broadcast: None,
        }
    }

    /// Its node.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// What it was last given.
    pub fn charter(&self) -> &Charter {
        &self.charter
    }

    /// Its ring.
    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    /// The nodes whose votes the ring has.
    pub fn voters(&self) -> Nodes {
        let witnesses = self.charter.witnesses.iter().filter(|_| !self.peers.is_empty());
        self.ring.members.iter().chain(witnesses).copied().collect()
    }

    /// Whether those are a quorum, in a view that runs.
    pub fn is_quorate(&self) -> bool {
        self.is_quorate
    }

    /// The ring's groups.
    pub fn groups(&self) -> &Groups {
        &self.groups
    }

    /// Whether clients may make further requests. It takes any that they make.
    pub fn has_room(&self) -> bool {
        self.outgoing.has_room()
    }

    /// Whether some of its requests are on their way.
    pub fn has_sent_any(&self) -> bool {
        self.outgoing.has_sent_any()
    }

    /// Whether it has carried out all its own requests.
    pub fn is_drained(&self) -> bool {
        self.outgoing.is_empty()
    }

    /// Takes a client's request, to be carried out in the ring's order.
    pub fn request(&mut self, request: Request) {
        self.outgoing.push(request);
    }

    /// Takes what its node says in a view in which it has a lease.
    pub fn set_charter(&mut self, charter: Charter, emit: &mut impl Emit) {
        self.charter = charter;
        if self.has_quorum() != self.is_quorate {
            self.announce_quorum(emit);
        }
    }

    /// Its port has joined the broadcast, and has received nothing yet.
    pub fn attach(&mut self, me: Peer) {
        self.broadcast = Some(Broadcast { me, members: Vec::new(), next: None });
    }

    /// Takes the port's `member_until`, or `None` if that has ended, and says when to ask again. Otherwise
    /// it is alone now, and the port is to be closed. This comes first in a turn, since the process may have
    /// been held up for any time.
    pub fn check_lease(
        &mut self,
        now: Duration,
        member_until: Option<Duration>,
        emit: &mut impl Emit,
    ) -> Option<Duration> {
        // The eighth is for a clock that is slewed, and for the telling itself.
        let hold = HOLD_LEASES * self.charter.lease * 7 / 8;
        // A lease can be cut short, but not to before now.
        let deadline = member_until.map(|end| end.min(now) + hold);
        let deadline = deadline.filter(|&it| now < it);
        if deadline.is_none() && self.broadcast.take().is_some() && !self.peers.is_empty() {
            self.install(self.ring.number, BTreeMap::new(), BTreeMap::new(), emit);
        }
        deadline
    }

    /// Acts on the broadcast's delivery that a port has joined, or else has left.
    pub fn handle_change(&mut self, peer: Peer, stamp: u64, has_joined: bool) {
        let Some(Broadcast { me, members, next }) = &mut self.broadcast else { return };
        // A node's new port can join before its old one has left, and then waits for that.
        let oldest_of_each =
            |members: &[Peer]| BTreeMap::from_iter(members.iter().rev().map(|&it| (it.node, it)));
        let before = oldest_of_each(members);
        match has_joined {
            true => members.push(peer),
            false => members.retain(|&it| it != peer),
        }
        let peers = oldest_of_each(members);
        if peers != before && peers.get(&self.node) == Some(me) {
            *next = Some(NextRing {
                stamp,
                peers,
                has_spoken: false,
                ready: BTreeMap::new(),
                highest: 0,
            });
        }
    }

    /// Acts on a message that the broadcast has delivered.
    pub fn handle_message(&mut self, from: Peer, batch: &[u8], emit: &mut impl Emit) {
        let mut is_own = false;
        for entry in wire::entries(batch) {
            match entry {
                Entry::Ready { stamp, ring, processes } => {
                    self.handle_ready(from, stamp, ring, &processes, emit)
                }
                // What others send in the ring that they are leaving is not for a newcomer.
                Entry::Request(request) if self.peers.get(&from.node) == Some(&from) => {
                    is_own = from.node == self.node;
                    self.carry_out(from.node, request, emit);
                }
                Entry::Request(_) => {}
            }
        }
        if is_own {
            self.outgoing.pop();
        }
    }

    /// Hands over all that is due to be broadcast.
    pub fn flush(&mut self, mut send: impl FnMut(&[u8]), emit: &mut impl Emit) {
        match self.broadcast.as_mut().and_then(|it| it.next.as_mut()) {
            // Its own joins and leaves must be in the table first.
            Some(next) if next.has_spoken || self.outgoing.has_sent_any() => {}
            Some(next) => {
                let own = self.groups.starting_at(&[]).filter(|it| it.1.node == self.node);
                let processes = own.map(|(group, it)| (Bytes::new(group), it.pid)).collect();
                let mut batch = vec![VERSION];
                Entry::Ready { stamp: next.stamp, ring: self.ring.number, processes }
                    .append_to(&mut batch);
                next.has_spoken = true;
                send(&batch);
            }
            None if !self.peers.is_empty() => self.outgoing.send(send),
            None => self.carry_out_alone(emit),
        }
    }

    fn carry_out_alone(&mut self, emit: &mut impl Emit) {
        while let Some(batch) = self.outgoing.pop() {
            for entry in wire::entries(&batch) {
                if let Entry::Request(request) = entry {
                    self.carry_out(self.node, request, emit);
                }
            }
        }
    }

    fn carry_out(&mut self, node: NodeId, request: Request, emit: &mut impl Emit) {
        match request {
            Request::Send { group, pid, part, bytes } => {
                emit(Event::Message { group, from: Process { node, pid }, part, bytes });
            }
            Request::Join { group, pid } => {
                self.groups.change(group, &[Process { node, pid }], Reason::Join, emit)
            }
            Request::Leave { group, pid, has_ended } => {
                let reason = if has_ended { Reason::ProcessDown } else { Reason::Leave };
                self.groups.change(group, &[Process { node, pid }], reason, emit);
            }
            Request::Kill { node: victim, reason } if victim == self.node => {
                emit(Event::Kill { by: node, reason })
            }
            Request::Kill { .. } => {}
            Request::Reload => emit(Event::Reload),
        }
    }

    fn handle_ready(
        &mut self,
        from: Peer,
        stamp: u64,
        ring: u64,
        processes: &[(&Bytes, u32)],
        emit: &mut impl Emit,
    ) {
        let Some(Broadcast { next: awaited, .. }) = &mut self.broadcast else { return };
        let Some(next) = awaited.as_mut().filter(|it| it.stamp == stamp) else { return };
        next.highest = next.highest.max(ring);
        next.ready.insert(
            from.node,
            processes.iter().map(|&(group, pid)| (group.to_vec(), pid)).collect(),
        );
        if let Some(next) = awaited.take_if(|it| it.peers.keys().eq(it.ready.keys())) {
            self.install(next.highest, next.peers, next.ready, emit);
        }
    }

    /// Begins the ring that follows the number `highest`. A node has stayed only if it has kept its port.
    fn install(
        &mut self,
        highest: u64,
        peers: BTreeMap<NodeId, Peer>,
        processes: BTreeMap<NodeId, Vec<(Vec<u8>, u32)>>,
        emit: &mut impl Emit,
    ) {
        let kept = peers.iter().filter(|(node, peer)| self.peers.get(node) == Some(peer));
        let stayed = Nodes::from_iter(kept.map(|it| *it.0).chain([self.node]));
        let members = Nodes::from_iter(peers.keys().copied().chain([self.node]));
        let (left, joined) = (&self.ring.members - &stayed, &members - &stayed);

        let lost = self.groups.starting_at(&[]).filter(|it| left.contains(&it.1.node));
        let lost = lost.map(|(group, it)| (group.to_vec(), it)).collect();
        self.groups.change_all(lost, Reason::NodeDown, emit);
        let newcomers = processes.into_iter().filter(|it| joined.contains(&it.0));
        let gained = newcomers.flat_map(|(node, all)| {
            all.into_iter().map(move |(group, pid)| (group, Process { node, pid }))
        });
        self.groups.change_all(gained.collect(), Reason::NodeUp, emit);

        let number = highest + if (highest % 2 == 0) == peers.is_empty() { 1 } else { 2 };
        (self.ring, self.peers) = (Ring { number, members }, peers);
        emit(Event::Ring { ring: &self.ring, left: &left, joined: &joined });
        self.announce_quorum(emit);
    }

    fn has_quorum(&self) -> bool {
        !self.peers.is_empty() && self.charter.is_quorum(&self.voters())
    }

    fn announce_quorum(&mut self, emit: &mut impl Emit) {
        self.is_quorate = self.has_quorum();
        emit(Event::Quorum { ring: &self.ring, is_quorate: self.is_quorate });
    }
}
