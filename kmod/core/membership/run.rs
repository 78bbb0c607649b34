//! One run of a node, from `up` to `down`: its monitor on the wire.

use zerocopy::FromZeros;

use super::fence::Fence;
use super::monitor::{Monitor, Phase};
use super::stable::RECORD_BYTES;
use crate::charter::{Charter, CharterTag};
use crate::config::check_mtu;
use crate::errno::{name_in, only_flags, Errno};
use crate::host::{boxed, crc32c, Boxed};
use crate::link::{Link, Links, Prober};
use crate::node::{Identity, NodeId, NodeSet, PerNode};
use crate::time::Instant;
use crate::uapi::{self, Counters};
use crate::wire::control::Message;
use crate::wire::probe::ProbeMessage;
use crate::wire::{
    Frame, FrameCodec, Header, Keyring, Plane, Reader, Rejection, Session, SessionParams, Transmit,
    Versions, HEADER_BYTES, TAG_BYTES,
};

/// What a run starts from.
pub struct RunParams<'a> {
    /// The request.
    pub up: &'a uapi::Up,
    /// Its nodes.
    pub nodes: &'a [uapi::NodeEntry],
    /// Its keys.
    pub keys: &'a [uapi::Key],
    /// Fresh from the system's source of secure random numbers. Nonces repeat if this does.
    pub session: Session,
    /// The wire versions to speak.
    pub versions: Versions,
}

/// A monitor, with the parts that do not affect its protocol.
pub struct Run {
    pub(crate) monitor: Boxed<Monitor>,
    pub(crate) codec: Boxed<FrameCodec>,
    pub(crate) prober: Boxed<Prober>,
    pub(super) fence: Fence,
    pub(super) counters: Boxed<Counters>,
    pub(super) name: [u8; uapi::NAME_BYTES],
    /// The charter that the operator last gave this node.
    pub(super) wanted: Boxed<Charter>,
    /// Until when each node counts as having another charter.
    pub(super) mismatched_until: Boxed<PerNode<Instant>>,
    /// When the write to the state file that is under way began.
    pub(super) writing_since: Option<Instant>,
    /// It seals no frame, since its counters may go back or have done so.
    pub(crate) is_mute: bool,
}

impl Run {
    /// Prepares a run.
    pub fn new(now: Instant, params: &RunParams<'_>, state_file: &[u8]) -> Result<Self, Errno> {
        let RunParams { up, nodes, keys, session, versions } = *params;
        only_flags(up.flags, uapi::UP_BOOTSTRAP | uapi::UP_PORT_GID | uapi::UP_WATCHDOG)?;
        let has_watchdog = up.flags & uapi::UP_WATCHDOG != 0;
        if keys.len() != up.key_count as usize || (has_watchdog && up.watchdog_ms == 0) {
            return Err(Errno::Invalid);
        }
        let wanted = boxed(Charter::from_up(up, nodes)?)?;
        let (cluster, mtu) = (crc32c(0, name_in(&up.name)?), check_mtu(up.mtu)?);
        let id = NodeId::new(up.node).ok_or(Errno::Invalid)?;
        let bootstrap = up.flags & uapi::UP_BOOTSTRAP != 0;
        let monitor = Monitor::new(now, cluster, &wanted, id, state_file, bootstrap)?;
        let fence = Fence::new(if has_watchdog { up.watchdog_ms } else { 0 });
        if !wanted.allows_watchdog(id, fence.watchdog_ms) {
            return Err(Errno::NoWatchdog);
        }

        let (me, keys) = (monitor.identity(), Keyring::new(keys)?);
        let session_params = SessionParams { cluster, me, session, versions, keys };
        let links = Links::with_second(up.second_link != 0);
        Ok(Self {
            prober: boxed(Prober::new(&session_params, links, mtu, fence.watchdog_ms)?)?,
            codec: boxed(FrameCodec::new(Plane::Control, session_params)?)?,
            monitor,
            fence,
            counters: boxed(Counters::new_zeroed())?,
            name: up.name,
            wanted,
            mismatched_until: PerNode::boxed()?,
            writing_since: None,
            is_mute: false,
        })
    }

    /// Which run of which node it is.
    pub fn identity(&self) -> Identity {
        self.monitor.identity()
    }

    /// Renders the next record for the state file, and says whether there was one.
    pub fn poll_write(&mut self, now: Instant, record: &mut [u8; RECORD_BYTES]) -> bool {
        let Some(due) = self.monitor.poll_write() else { return false };
        due.store(record);
        self.writing_since = Some(now);
        true
    }

    /// Reports whether that record reached the disk.
    pub fn handle_written(&mut self, now: Instant, succeeded: bool) {
        if let Some(since) = self.writing_since.take() {
            let counters = &mut self.counters;
            counters.last_sync_ns = now.since(since).0;
            counters.worst_sync_ns = counters.worst_sync_ns.max(counters.last_sync_ns);
        }
        self.monitor.handle_written(now, succeeded);
    }

    pub(super) fn handle_frame(
        &mut self,
        now: Instant,
        link: Link,
        bytes: &mut [u8],
    ) -> Option<NodeId> {
        if !self.is_up() || self.is_mute {
            return None;
        }
        let opened = self.codec.open(bytes);
        let sender = opened.as_ref().ok().map(|frame| frame.header.sender.id);
        let outcome = opened.and_then(|frame| self.take_in(now, link, frame));
        if let Err(rejection) = outcome {
            count(Some(counter_of(rejection, &mut self.counters)));
        }
        if let (Err(Rejection::OtherKey), Ok(Header { sender, .. })) =
            (outcome, Reader(bytes).get())
        {
            // It may not know that this node has retired that key.
            self.prober.challenge_members(NodeSet::of(sender.id));
        }
        sender
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        let heartbeat = self.monitor.next_heartbeat();
        self.counters.worst_lateness_ns =
            self.counters.worst_lateness_ns.max(now.since(heartbeat).0);
        if now >= heartbeat {
            self.prober.heartbeat(now);
        }
        self.monitor.handle_timeout(now);
    }

    /// Brings the other parts into step with the monitor, and it with them.
    pub(super) fn follow_monitor(&mut self, now: Instant) {
        self.fence.follow(now, &mut self.monitor);
        self.monitor.handle_narrow(self.prober.narrow);
        let (monitor, me) = (&self.monitor, self.monitor.identity().id);
        let members = monitor.joined().map_or(NodeSet::EMPTY, |_| monitor.installed().members);
        let charters = monitor.charters();
        self.prober.follow(charters.nodes().without(me), members.without(me), charters.timing());
    }

    pub(super) fn poll_transmit(&mut self, now: Instant, buffer: &mut [u8]) -> Option<Transmit> {
        let (charter_tag, via) = (self.monitor.charter_tag(), self.prober.links);
        while let Some((to, message)) = self.monitor.poll_message(now) {
            let encoding = self.prober.encoding_for(to);
            if self.is_mute || message.version() > encoding.version {
                continue;
            }
            count(self.counters.sent.get_mut(usize::from(message.tag())));
            let length = self.codec.seal(to, encoding, buffer, |writer| {
                writer.put(&message);
                writer.put(&charter_tag);
            })?;
            // A switch sends what is addressed to a cloned address to only one of the two.
            let needs_broadcast = matches!(message, Message::Refuse { .. });
            return Some(Transmit { to, needs_broadcast, via, length });
        }
        while self.is_up() {
            if self.is_mute {
                return None;
            }
            let probe = self.prober.poll(now)?;
            let padded = usize::from(probe.size).saturating_sub(HEADER_BYTES + TAG_BYTES);
            let sealed = self.codec.seal(probe.to, probe.encoding, buffer, |writer| {
                writer.put(&probe.message);
                writer.pad_to(padded);
            });
            // It fails if its key has just been retired.
            if let Some(length) = sealed {
                count(self.counters.sent.get_mut(usize::from(probe.message.tag())));
                return Some(Transmit {
                    to: probe.to,
                    needs_broadcast: false,
                    via: probe.via,
                    length,
                });
            }
        }
        // The goodbye is out, so the keys can go.
        self.codec.renew(&SessionParams::none());
        None
    }

    pub(crate) fn is_up(&self) -> bool {
        !matches!(self.monitor.phase(), Phase::Halted(_))
    }

    /// The number of the latest view. Before this run has one, it is that of the state file.
    pub(super) fn view_number(&self, earlier_runs: u32) -> u32 {
        self.monitor.installed().number().max(earlier_runs)
    }

    fn take_in(&mut self, now: Instant, link: Link, frame: Frame<'_>) -> Result<(), Rejection> {
        let Frame { header, mut body } = frame;
        if ProbeMessage::starts(body) {
            let (message, session_params): (ProbeMessage, _) =
                (body.get()?, self.codec.session_params());
            self.prober.handle_message(now, link, (&header, message), session_params)?;
            count(self.counters.received.get_mut(usize::from(message.tag())));
            return Ok(());
        }
        let (message, charter_tag): (Message<'_>, CharterTag) = (body.get()?, body.get()?);
        if !self.prober.admit(now, link, &header)? {
            return Ok(());
        }
        count(self.counters.received.get_mut(usize::from(message.tag())));
        self.monitor.handle_message(now, header.sender, charter_tag, message);

        let mismatched_until = &mut self.mismatched_until[header.sender.id];
        if charter_tag.digest == self.monitor.charter_tag().digest {
            *mismatched_until = Instant::ZERO;
        } else {
            count(Some(&mut self.counters.rejected_config));
            if let Message::Charter { .. } = message {
                *mismatched_until = now.plus(self.monitor.charters().timing().lease().times(4));
            }
        }
        Ok(())
    }
}

/// Where a rejection is counted.
pub(crate) fn counter_of(rejection: Rejection, counters: &mut Counters) -> &mut u64 {
    match rejection {
        Rejection::Malformed => &mut counters.rejected_malformed,
        Rejection::Version => &mut counters.rejected_version,
        Rejection::OtherCluster => &mut counters.rejected_cluster,
        Rejection::Misaddressed => &mut counters.rejected_address,
        Rejection::OtherKey => &mut counters.rejected_key,
        Rejection::Forged => &mut counters.rejected_forged,
        Rejection::Replayed => &mut counters.rejected_replay,
    }
}

/// Adds one to a counter, if there is one.
pub(crate) fn count(counter: Option<&mut u64>) {
    if let Some(counter) = counter {
        *counter = counter.wrapping_add(1);
    }
}
