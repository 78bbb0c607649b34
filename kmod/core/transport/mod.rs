//! Messages between ports, and the groups of ports.
//!
//! Each pair of members has one reliable channel. On it run the flows, one from each port to each
//! address that it sends to, with credit of their own, and the protocol of the groups.
//!
//! A driver keeps the [`Exchange`] under a lock that may sleep, apart from the membership. With the
//! lock held it calls [`Exchange::observe`] and [`Exchange::handle_timeout`], does what it came
//! for, and then drains [`Exchange::poll_transmit`] and [`Exchange::poll_news`]. It spreads the news
//! before it sends the frames, so that a port's page says that it is fenced before any frame does.

mod carrier;
mod channel;
mod groups;
mod inbox;
mod inflows;
pub mod limits;
mod outflows;
mod peer;
mod ports;
mod requests;
mod seat;
mod shares;
mod transfer;

use self::carrier::Carrier;
use self::ports::Ports;
pub use self::ports::{Caller, PortState};
use self::seat::Seat;
pub use self::transfer::{receive, send, Memory, Shared};
use crate::config::Timing;
use crate::host::{boxed, Boxed, NoMemory};
use crate::link::Link;
use crate::membership::{count, counter_of, Membership};
use crate::node::{Identity, NodeSet};
use crate::time::{Instant, Span};
use crate::uapi::Counters;
use crate::view::View;
use crate::wire::{Frame, Malformed, Rejection, Transmit};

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
    fn tenure(self) -> (Identity, u32) {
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
pub struct Tally {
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

impl Tally {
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
pub struct Exchange<T> {
    ports: Ports<T>,
    carrier: Boxed<Carrier>,
    seat: Option<Seat>,
    /// The membership as last observed, and whether that is yet to be acted on.
    settings: Option<Settings>,
    view: Boxed<View>,
    behind: bool,
    flows_started: u64,
    tally: Tally,
}

impl<T> Exchange<T> {
    /// The transport of a node that is down.
    pub fn new() -> Result<Self, NoMemory> {
        Ok(Self {
            ports: Ports::new(),
            carrier: boxed(Carrier::new()?)?,
            seat: None,
            settings: None,
            view: boxed(View::default())?,
            behind: false,
            flows_started: 0,
            tally: Tally::default(),
        })
    }

    /// Notes the node's view, and reports a stalled channel. It allocates and frees nothing, so
    /// the membership's spinlock may be held.
    pub fn observe(&mut self, membership: &mut Membership) {
        if let Some(seat) = &self.seat {
            membership.handle_stall(seat.view.number(), seat.stalled);
        }
        let Some(run) = membership.run() else { return };
        self.carrier.follow(run);
        let monitor = &run.monitor;
        let (charter, me, view) =
            (monitor.terms().charter(), monitor.identity(), monitor.installed());
        let settings = monitor.joined().map(|joined| Settings {
            me,
            joined,
            is_witness: charter.witnesses.contains(me.id),
            configured: charter.nodes,
            timing: charter.timing,
            mtu: run.prober.mtu.into(),
        });
        let [tenure, last] = [settings, self.settings].map(|it| it.map(Settings::tenure));
        if (tenure, view.ballot) != (last, self.view.ballot) {
            self.view.copy_from(view);
            (self.settings, self.behind) = (settings, true);
        }
        if me.incarnation != self.tally.incarnation {
            self.tally = Tally { incarnation: me.incarnation, ..Tally::default() };
        }
    }

    /// Acts on what was observed, and on the passing of time. It is cheap when nothing is due.
    pub fn handle_timeout(&mut self, now: Instant) {
        if self.behind {
            self.behind = self.catch_up(now).is_err();
        }
        while let Some((port, reason)) = self.ports.overdue(now) {
            self.fence(port, reason);
        }
        if let Some(seat) = &mut self.seat {
            seat.handle_timeout(now, &mut self.ports);
        }
    }

    /// Acts on a data frame, which it decrypts in place.
    pub fn handle_frame(&mut self, now: Instant, link: Link, bytes: &mut [u8]) {
        if let Err(rejection) = self.take_in(now, link, bytes) {
            count(self.tally.rejected.get_mut(rejection as usize));
        }
    }

    /// Builds the next frame to send in `buffer`, which holds `MAX_MTU` bytes.
    pub fn poll_transmit(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Transmit> {
        self.seat.as_mut()?.poll_transmit(
            now,
            buffer,
            &mut self.carrier,
            &mut self.ports,
            &mut self.tally,
        )
    }

    /// The next port whose owner is to be woken.
    pub fn poll_news(&mut self) -> Option<(&T, PortState)> {
        self.ports.poll_news()
    }

    /// When [`Self::handle_timeout`] is next needed.
    pub fn deadline(&self, now: Instant) -> Instant {
        let retry = if self.behind { now.plus(RETRY_DELAY) } else { Instant::NEVER };
        retry
            .min(self.ports.deadline)
            .min(self.seat.as_ref().map_or(Instant::NEVER, |it| it.deadline))
    }

    /// What has been counted.
    pub fn tally(&self) -> Tally {
        let (inbound_bytes, outbound_bytes) = self.ports.backlog();
        Tally { inbound_bytes, outbound_bytes, ..self.tally }
    }

    /// The bytes that are set aside for what ports may receive and have yet to send.
    pub fn committed_bytes(&self) -> usize {
        self.ports.committed()
    }

    fn take_in(&mut self, now: Instant, link: Link, bytes: &mut [u8]) -> Result<(), Rejection> {
        let Some(seat) = &mut self.seat else { return Ok(()) };
        let Frame { header, mut body } = self.carrier.open(bytes)?;
        let segment = body.get()?;
        count(Some(&mut self.tally.frames_received));
        if !seat.view.lists(header.sender) {
            return Err(Rejection::Replayed);
        }
        match seat.handle_frame(now, (link, &header), segment, &mut self.ports, &mut self.tally) {
            Ok(()) | Err(Fault::NoMemory) => Ok(()),
            Err(Fault::Violation) => Err(Rejection::Malformed),
            Err(Fault::Replay) => Err(Rejection::Replayed),
        }
    }

    fn catch_up(&mut self, now: Instant) -> Result<(), NoMemory> {
        let tenure = self.settings.map(Settings::tenure);
        if let Some(mut lost) = self.seat.take_if(|seat| Some(seat.settings.tenure()) != tenure) {
            self.ports.end_all();
            for id in lost.view.members {
                lost.drop_peer(id, &mut self.ports);
            }
        }
        if let Some(settings) = self.settings {
            let seat = self.seat.take().map_or_else(|| Seat::new(settings), Ok)?;
            self.seat.insert(seat).handle_view(now, settings, &self.view, &mut self.ports);
        }
        Ok(())
    }

    /// Ends a port's part in everything. Others hear of it after its last messages.
    fn fence(&mut self, port: u32, reason: u32) {
        if let (true, Some(seat)) = (self.ports.end(port, reason), &mut self.seat) {
            seat.bury(port, reason);
        }
    }
}
