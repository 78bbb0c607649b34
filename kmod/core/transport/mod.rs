//! Messages between ports, and the groups of ports.
//!
//! Each pair of members has one reliable channel. On it run the flows, one from each port to each
//! address that it sends to, with credit of their own, and the protocol of the groups.
//!
//! A driver keeps the [`Transport`] under a lock that may sleep, apart from the membership. With
//! the lock held it calls [`Transport::observe`] if the membership has changed, and
//! [`Transport::handle_timeout`], does what it came for, and then drains [`Transport::poll_burst`] and
//! [`Transport::poll_wakeup`]. It delivers the wakeups before it sends a burst, so that a port's page
//! says that it is fenced before any frame does. It needs no lock to seal, send or open frames.

mod burst;
mod channel;
mod cipher;
mod endpoint;
mod groups;
mod inbox;
mod inflows;
pub mod limits;
mod loans;
mod outflows;
mod peer;
mod ports;
mod records;
mod requests;
mod send_buffer;
mod sending;
mod shares;
mod transfer;

pub use self::burst::{Burst, BURST_FRAMES};
pub use self::channel::ACK_DELAY;
use self::cipher::CipherContext;
pub use self::cipher::{Opened, Opener};
use self::endpoint::Endpoint;
use self::ports::Ports;
pub use self::ports::{Caller, PortState};
pub use self::transfer::{receive, send, Memory, Shared};
use crate::config::Timing;
use crate::host::{boxed, Boxed, List, NoMemory};
use crate::link::Link;
use crate::membership::{count, counter_of, Membership};
use crate::node::{Identity, NodeId, NodeSet};
use crate::time::{Instant, Span};
use crate::uapi::{Counters, MAX_MTU};
use crate::view::View;
use crate::wire::{claimed_sender, Malformed, Rejection};

/// How soon what failed for lack of memory is tried again.
const RETRY_DELAY: Span = Span::millis(10);

/// What a member knows of itself, and of its view's charter.
#[derive(Clone, Copy)]
struct Settings {
    me: Identity,
    joined: u32,
    is_witness: bool,
    configured: NodeSet,
    timing: Timing,
    mtu: usize,
}

impl Settings {
    /// What stays the same while a node is a member without a break.
    fn membership_id(self) -> (Identity, u32) {
        (self.me, self.joined)
    }
}

/// Why a segment was not taken in. It is not acknowledged, so it comes again.
enum Fault {
    NoMemory,
    /// The peer broke the protocol. If it goes on, the channel stalls and one end is evicted.
    Violation,
    Replay,
}

impl From<NoMemory> for Fault {
    fn from(_: NoMemory) -> Self {
        Self::NoMemory
    }
}

impl From<Malformed> for Fault {
    fn from(_: Malformed) -> Self {
        Self::Violation
    }
}

/// The transport's part of the counters.
#[derive(Clone, Copy, Default)]
pub struct Stats {
    /// The run that it counts.
    incarnation: u32,
    frames_sent: u64,
    frames_received: u64,
    retransmissions: u64,
    messages_sent: u64,
    messages_received: u64,
    link_switches: u64,
    /// In the order of [`Rejection::ALL`].
    rejected: [u64; Rejection::ALL.len()],
    inbound_bytes: usize,
    outbound_bytes: usize,
}

impl Stats {
    /// Completes the membership's answer to `Counters`.
    pub fn add_to(&self, counters: &mut Counters) {
        counters.data_frames_sent = self.frames_sent;
        counters.data_frames_received = self.frames_received;
        counters.retransmissions = self.retransmissions;
        counters.messages_sent = self.messages_sent;
        counters.messages_received = self.messages_received;
        counters.link_switches = self.link_switches;
        counters.inbound_bytes = self.inbound_bytes as u64;
        counters.outbound_bytes = self.outbound_bytes as u64;
        for (rejection, frames) in Rejection::ALL.into_iter().zip(self.rejected) {
            let counter = counter_of(rejection, counters);
            *counter = counter.wrapping_add(frames);
        }
    }
}

/// One node's transport, up or down. `T` is what the driver keeps with each port.
pub struct Transport<T> {
    ports: Ports<T>,
    cipher: Boxed<CipherContext>,
    /// Room for one frame.
    scratch: List<u8>,
    endpoint: Option<Endpoint>,
    /// The membership as last observed, and whether that is yet to be acted on.
    settings: Option<Settings>,
    view: Boxed<View>,
    behind: bool,
    /// The stalled channel that the membership was last told of.
    reported_stall: Option<NodeId>,
    flows_started: u64,
    stats: Stats,
}

impl<T> Transport<T> {
    /// The transport of a node that is down.
    pub fn new() -> Result<Self, NoMemory> {
        Ok(Self {
            ports: Ports::new(),
            cipher: boxed(CipherContext::new()?)?,
            scratch: List::zeroed(MAX_MTU as usize)?,
            endpoint: None,
            settings: None,
            view: boxed(View::default())?,
            behind: false,
            reported_stall: None,
            flows_started: 0,
            stats: Stats::default(),
        })
    }

    /// Notes the node's view, and reports a stalled channel. It allocates and frees nothing, so
    /// the membership's spinlock may be held.
    pub fn observe(&mut self, membership: &mut Membership) {
        if let Some(endpoint) = &self.endpoint {
            membership.handle_stall(endpoint.view.number(), endpoint.stalled);
        }
        self.reported_stall = self.stalled();
        let Some(run) = membership.run() else { return };
        self.cipher.follow(run);
        let monitor = &run.monitor;
        let (charter, me, view) =
            (monitor.charters().charter(), monitor.identity(), monitor.installed());
        let settings = monitor.joined().map(|joined| Settings {
            me,
            joined,
            is_witness: charter.witnesses.contains(me.id),
            configured: charter.nodes,
            timing: charter.timing,
            mtu: run.prober.mtu.into(),
        });
        let [membership_id, last] =
            [settings, self.settings].map(|it| it.map(Settings::membership_id));
        if (membership_id, view.ballot) != (last, self.view.ballot) {
            self.view.copy_from(view);
            (self.settings, self.behind) = (settings, true);
        }
        if me.incarnation != self.stats.incarnation {
            self.stats = Stats { incarnation: me.incarnation, ..Stats::default() };
        }
    }

    /// Whether [`Self::observe`] has something to tell the membership.
    pub fn has_report(&self) -> bool {
        self.stalled() != self.reported_stall || !self.cipher.unproven.is_empty()
    }

    /// Acts on what was observed, and on the passing of time. It is cheap when nothing is due.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.cipher.wipe_stale_ciphers();
        if self.behind {
            self.behind = self.catch_up(now).is_err();
        }
        while let Some((port, reason)) = self.ports.overdue(now) {
            self.fence(port, reason);
        }
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.handle_timeout(now, &mut self.ports);
        }
    }

    /// Whose opener a data frame needs. Those of strangers share this node's own.
    pub fn opener_for(&self, frame: &[u8]) -> Option<NodeId> {
        let Endpoint { view, settings, .. } = self.endpoint.as_ref()?;
        claimed_sender(frame).filter(|&id| view.members.contains(id)).or(Some(settings.me.id))
    }

    /// The peers whose openers are lent.
    pub fn being_opened(&self) -> NodeSet {
        self.cipher.being_opened()
    }

    /// Lends the opener of any other peer.
    pub fn lend_opener(&mut self, peer: NodeId) -> Result<Boxed<Opener>, NoMemory> {
        self.cipher.lend_opener(peer)
    }

    /// Takes it back.
    pub fn take_back_opener(&mut self, opener: Boxed<Opener>) {
        self.cipher.take_back_opener(opener);
    }

    /// Acts on a data frame that has been through its opener.
    pub fn handle_frame(&mut self, now: Instant, link: Link, opened: Opened, bytes: &[u8]) {
        if let Err(rejection) = self.take_in(now, link, opened, bytes) {
            count(self.stats.rejected.get_mut(rejection as usize));
        }
    }

    /// The next frames to send. Their peer gets no more until [`Self::take_back_burst`].
    pub fn poll_burst(&mut self, now: Instant) -> Option<Boxed<Burst>> {
        let Self { endpoint, scratch, cipher, ports, stats, .. } = self;
        endpoint.as_mut()?.poll_burst(now, scratch, cipher, ports, stats)
    }

    /// Takes back a burst that was sent, or lost. [`Self::poll_burst`] is then due.
    pub fn take_back_burst(&mut self, burst: Boxed<Burst>) {
        self.cipher.take_back_burst(burst);
    }

    /// The next port whose owner is to be woken.
    pub fn poll_wakeup(&mut self) -> Option<(&T, PortState)> {
        self.ports.poll_wakeup()
    }

    /// When [`Self::handle_timeout`] is next needed.
    pub fn deadline(&self, now: Instant) -> Instant {
        let retry = if self.behind { now.plus(RETRY_DELAY) } else { Instant::NEVER };
        retry
            .min(self.ports.deadline)
            .min(self.endpoint.as_ref().map_or(Instant::NEVER, |it| it.deadline))
    }

    /// What has been counted.
    pub fn stats(&self) -> Stats {
        let (inbound_bytes, outbound_bytes) = self.ports.backlog();
        Stats { inbound_bytes, outbound_bytes, ..self.stats }
    }

    /// The bytes that are set aside for what ports may receive and have yet to send.
    pub fn committed_bytes(&self) -> usize {
        self.ports.committed()
    }

    fn stalled(&self) -> Option<NodeId> {
        self.endpoint.as_ref()?.stalled
    }

    fn take_in(
        &mut self,
        now: Instant,
        link: Link,
        opened: Opened,
        bytes: &[u8],
    ) -> Result<(), Rejection> {
        let Some(endpoint) = &mut self.endpoint else { return Ok(()) };
        let Some(header) = self.cipher.admit(opened)? else { return Ok(()) };
        let segment = header.body_of(bytes)?.get()?;
        count(Some(&mut self.stats.frames_received));
        if !endpoint.view.lists(header.sender) {
            return Err(Rejection::Replayed);
        }
        match endpoint.handle_frame(now, (link, &header), segment, &mut self.ports, &mut self.stats)
        {
            Ok(()) | Err(Fault::NoMemory) => Ok(()),
            Err(Fault::Violation) => Err(Rejection::Malformed),
            Err(Fault::Replay) => Err(Rejection::Replayed),
        }
    }

    fn catch_up(&mut self, now: Instant) -> Result<(), NoMemory> {
        let membership_id = self.settings.map(Settings::membership_id);
        if let Some(mut lost) = self
            .endpoint
            .take_if(|endpoint| Some(endpoint.settings.membership_id()) != membership_id)
        {
            self.ports.end_all();
            for id in lost.view.members {
                lost.drop_peer(id, &mut self.ports);
            }
        }
        if let Some(settings) = self.settings {
            let endpoint = self.endpoint.take().map_or_else(|| Endpoint::new(settings), Ok)?;
            self.endpoint.insert(endpoint).handle_view(now, settings, &self.view, &mut self.ports);
        }
        Ok(())
    }

    /// Ends a port's part in everything. Others hear of it after its last messages.
    fn fence(&mut self, port: u32, reason: u32) {
        if let (true, Some(endpoint)) = (self.ports.end(port, reason), &mut self.endpoint) {
            endpoint.handle_port_gone(port, reason);
        }
    }
}
