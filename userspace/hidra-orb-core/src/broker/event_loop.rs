//! The event loop's turn, and its deadline. A process and the simulator differ only in the platform.
//!
//! A driver waits until the port or the node is ready, or [`Broker::deadline`] has come. It then calls
//! [`Broker::drive`], and drains [`Broker::poll_event`].

use super::{Broker, Transport};
use crate::replication::Servants;
use crate::{Error, ErrorKind, Peer, Time};

/// How long a closing ORB waits for its calls.
const DRAIN_TIME: Time = Time::from_secs(5);
/// Output that waits for more to go with it is sent after this.
const MOST_HELD: Time = Time::from_millis(5);
const NO_QUORUM: &str = "this node has lost touch with the quorum; see `hidractl status`";

/// Why the loop cannot go on.
pub type Failure = Box<dyn std::error::Error>;

/// What a port receives.
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Delivery<'a> {
    /// A message.
    Message { from: Peer, bytes: &'a [u8] },
    /// A peer has ended. One that was fenced may live on, with another port.
    Gone { peer: Peer, was_fenced: bool },
    /// A port has joined a group.
    Joined { membership: u32, peer: Peer, stamp: u64 },
    /// One has left it.
    Left { membership: u32, peer: Peer, stamp: u64 },
}

/// What a node tells.
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum NodeEvent {
    /// A view waits until the reference counts are rebuilt.
    Step(RebuildStep),
    /// The charter has these nodes, and a lease is this long.
    Charter { nodes: Vec<u32>, lease: Time },
    /// A view has opened, or the lease is back.
    Lease,
}

/// A reconfiguration step that is under way.
pub struct RebuildStep {
    /// The view.
    pub view: u32,
    /// Its nodes, each with the view in which it joined.
    pub members: Vec<(u32, u32)>,
}

/// The port, the node and the program around a broker. Nothing here waits.
pub trait Platform: Servants {
    /// The port, for sending.
    fn transport(&mut self) -> impl Transport + '_;
    /// Passes on some deliveries. It fails once the port is fenced.
    fn receive(&mut self, deliver: impl FnMut(&mut Self, Delivery)) -> Result<(), Failure>;
    /// Takes the node's events.
    fn node_events(&mut self) -> Result<Vec<NodeEvent>, Failure>;
    /// Lets a view go on.
    fn complete_step(&mut self, view: u32) -> Result<(), Failure>;
    /// Keeps the port's promise.
    fn check_in(&mut self) -> Result<(), Failure>;
    /// Until when the node is sure to be a member, unless the port is fenced.
    fn member_until(&self) -> Option<Time>;
    /// The node has had no lease for long, so nobody should wait for it.
    fn handle_cut_off(&mut self) {}
}

/// What a driver has found ready.
#[derive(Clone, Copy, Default)]
pub struct Readiness {
    /// The port has deliveries.
    pub is_readable: bool,
    /// It has room to send.
    pub is_writable: bool,
    /// The node has events.
    pub has_events: bool,
}

#[derive(Default)]
enum Phase {
    #[default]
    Serving,
    Draining {
        until: Time,
    },
    Ended(Result<(), Error>),
}

#[derive(Default)]
pub(super) struct EventLoop {
    phase: Phase,
    /// How long the node may be without a lease before calls fail, and when to look at that again.
    grace: Time,
    cut_off_check_at: Time,
    /// How often it checks in, and when next.
    check_in: Option<(Time, Time)>,
    step: Option<RebuildStep>,
    pub(super) held_since: Option<Time>,
}

impl Broker {
    /// Has the loop keep the port's promise to check in within each `period`.
    pub fn check_in_within(&mut self, period: Time) {
        self.event_loop.check_in = Some((period / 4, Time::ZERO));
    }

    /// Takes one turn. Says whether the ORB goes on; if not, [`Self::end`] is due.
    pub fn drive(
        &mut self,
        now: Time,
        ready: Readiness,
        platform: &mut impl Platform,
    ) -> Result<bool, Failure> {
        self.now = now;
        if let Some((interval, at)) = self.event_loop.check_in.as_mut().filter(|it| it.1 <= now) {
            *at = now + *interval;
            platform.check_in()?;
        }
        if ready.has_events {
            platform.node_events()?.into_iter().for_each(|event| self.handle_node_event(event));
        }
        if ready.is_readable {
            platform.receive(|platform, delivery| self.deliver(delivery, platform))?;
        }
        if ready.is_writable {
            self.handle_writable();
        }
        self.handle_timeout(now);
        if self.event_loop.cut_off_check_at <= now {
            self.check_cut_off(platform);
        }
        self.flush(now, &mut platform.transport());
        if self.has_finished_step() {
            self.event_loop.step.take().map_or(Ok(()), |it| platform.complete_step(it.view))?;
        }
        Ok(self.drained_at().is_none_or(|time| now < time))
    }

    /// When the next turn is due, even if nothing is ready.
    pub fn deadline(&self) -> Time {
        let EventLoop { cut_off_check_at, check_in, held_since, .. } = self.event_loop;
        let deadlines = [
            self.calls.earliest().map(|(time, _)| time),
            self.stalls.retry_at(),
            self.replication.deadline(),
            check_in.map(|(_, at)| at),
            held_since.map(|since| since + MOST_HELD),
            self.has_finished_step().then_some(Time::ZERO),
            self.drained_at(),
        ];
        deadlines.into_iter().flatten().fold(cut_off_check_at, Time::min)
    }

    /// Stands in for [`Self::flush`] when more input is likely to follow, so that all leaves together.
    pub fn hold(&mut self, now: Time) {
        self.event_loop.held_since.get_or_insert(now);
    }

    /// Whether a flush is owed for that.
    pub fn is_holding(&self) -> bool {
        self.event_loop.held_since.is_some()
    }

    /// Acts on what the node has told.
    pub fn handle_node_event(&mut self, event: NodeEvent) {
        match event {
            NodeEvent::Step(step) => self.event_loop.step = Some(step),
            NodeEvent::Charter { nodes, lease } => {
                // A node on the side of the quorum has its next view well within this.
                self.event_loop.grace = Time::from_secs(1) + 4 * lease;
                self.event_loop.cut_off_check_at = Time::ZERO;
                self.handle_charter(nodes);
            }
            NodeEvent::Lease => self.replication.handle_lease(),
        }
    }

    /// Refuses all calls from now on, and has the loop stop once those under way are over.
    pub fn drain(&mut self, now: Time) {
        if let Phase::Serving = self.event_loop.phase {
            self.event_loop.phase = Phase::Draining { until: now + DRAIN_TIME };
        }
    }

    /// Fails all calls and ends all replicas, since the port has closed.
    pub fn end(&mut self, outcome: Result<(), Error>) {
        self.event_loop.phase = Phase::Ended(outcome);
        let Err(error) = self.check_open() else { return };
        self.abandon_calls(error.kind(), error.message());
        self.replicas().iter().for_each(|name| self.end_replica(name, Err(error.clone())));
    }

    /// How it has ended, if it has.
    pub fn ending(&self) -> Option<&Result<(), Error>> {
        let Phase::Ended(outcome) = &self.event_loop.phase else { return None };
        Some(outcome)
    }

    /// Fails once it has ended.
    pub fn check_open(&self) -> Result<(), Error> {
        match self.ending() {
            Some(Ok(())) => Err(Error::refused(ErrorKind::Closed, "this ORB was closed")),
            Some(Err(error)) => Err(error.clone()),
            None => Ok(()),
        }
    }

    /// Whether a call may be made. `member_until` is [the platform's](Platform::member_until).
    pub fn check_may_call(&self, now: Time, member_until: Option<Time>) -> Result<(), Error> {
        self.check_open()?;
        match member_until.is_some_and(|it| now >= it + self.event_loop.grace) {
            true => Err(Error::refused(ErrorKind::NoQuorum, NO_QUORUM)),
            false => Ok(()),
        }
    }

    pub(super) fn is_draining(&self) -> bool {
        matches!(self.event_loop.phase, Phase::Draining { .. })
    }

    fn deliver(&mut self, delivery: Delivery, servants: &mut dyn Servants) {
        match delivery {
            Delivery::Message { from, bytes } => self.handle_message(from, bytes, servants),
            Delivery::Gone { peer, was_fenced } => {
                if was_fenced {
                    self.replication.handle_fenced(peer);
                }
                self.handle_gone(peer);
            }
            Delivery::Joined { membership, peer, stamp } => {
                self.replicate(|it, cx| it.handle_joined(cx, membership, peer, stamp));
            }
            Delivery::Left { peer, .. } if peer == self.me => {}
            Delivery::Left { membership, peer, stamp } => {
                self.replicate(|it, cx| it.handle_left(cx, membership, peer, stamp));
            }
        }
    }

    /// A node that is cut off never hears that the others are gone, so its calls would only time out.
    fn check_cut_off(&mut self, platform: &mut impl Platform) {
        let (now, grace) = (self.now, self.event_loop.grace);
        let cut_off_at = platform.member_until().map(|until| until + grace);
        if cut_off_at.is_some_and(|time| time <= now) {
            self.abandon_calls(ErrorKind::NoQuorum, NO_QUORUM);
            platform.handle_cut_off();
        }
        let ahead = cut_off_at.filter(|&time| time > now);
        self.event_loop.cut_off_check_at = ahead.unwrap_or(now + grace);
    }

    fn has_finished_step(&self) -> bool {
        self.event_loop.step.as_ref().is_some_and(|it| self.is_rebuilt(it.view, &it.members))
    }

    fn drained_at(&self) -> Option<Time> {
        let Phase::Draining { until } = self.event_loop.phase else { return None };
        Some(if self.is_idle() { Time::ZERO } else { until })
    }
}
