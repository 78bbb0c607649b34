//! The control plane's link layer. It rejects replays, probes the other nodes in turn, and from
//! their profiles chooses the key and the wire version to send in.

use super::neighbour::{Neighbour, PendingProbe};
use super::path::{Path, DEAD_ROUNDS};
use super::{Link, Links, PerLink, ProvenSessions, ReplayStatus};
use crate::config::Timing;
use crate::host::{List, NoMemory};
use crate::node::{NodeId, NodeSet};
use crate::time::{Instant, Span};
use crate::uapi::{LinkEntry, MAX_KEYS, MAX_NODES};
use crate::wire::probe::{ProbeMessage, Profile, SMALLEST_PROBE};
use crate::wire::{Encoding, Header, KeyId, Keyring, Recipient, Rejection, SessionParams};

/// One node is probed every so many heartbeats, so a node's load does not grow with the cluster.
const HEARTBEATS_PER_ROUND: u8 = 4;
/// With more peers than this, every other round goes to a path that may be narrow.
const FEW_PEERS: u32 = 4;
/// A change of keys is told in so many heartbeats more, since nobody acknowledges it.
const REMINDERS: u8 = 4;

/// A frame of the prober's.
pub(crate) struct Outgoing {
    pub(crate) to: Recipient,
    pub(crate) via: Links,
    pub(crate) encoding: Encoding,
    pub(crate) message: ProbeMessage,
    /// The frame is padded to this size.
    pub(crate) size: u16,
}

pub(crate) struct Prober {
    pub(crate) links: Links,
    pub(crate) mtu: u16,
    /// What the monitor and the transport send in.
    pub(crate) encoding: Encoding,
    /// It changes whenever a session is proven.
    pub(crate) epoch: u64,
    /// The nodes that only small frames reach.
    pub(crate) narrow: NodeSet,
    profile: Profile,
    neighbours: List<Neighbour>,
    /// The other nodes of the charter, and those of the view.
    peers: NodeSet,
    members: NodeSet,
    /// For how long a frame shows that a link works.
    silence_limit: Span,
    heartbeats: u8,
    /// Whose round it is, and what its probes are written in.
    round: (NodeId, Encoding),
    /// Whose turn it last was, of all peers and of the `suspects`, whose paths may be narrow.
    turn: NodeId,
    suspects_turn: NodeId,
    suspects: NodeSet,
    cycles: usize,
    /// The probes to send to all.
    announcements: [Option<Encoding>; MAX_KEYS],
    reminders: u8,
    /// The nodes to ask for proof, and those already asked in this heartbeat.
    to_challenge: NodeSet,
    challenged: NodeSet,
    /// The nodes that were answered without proof in this heartbeat.
    answered_unproven: NodeSet,
    to_answer: PerLink<NodeSet>,
}

impl Prober {
    pub(crate) fn new(
        session_params: &SessionParams,
        links: Links,
        mtu: u16,
        watchdog_ms: u32,
    ) -> Result<Self, NoMemory> {
        let neighbours = List::filled(MAX_NODES, || Ok::<_, NoMemory>(Neighbour::default()))?;
        let (versions, keys) = (session_params.versions, session_params.keys.slots());
        let [older, newer] = keys.map(|key| Encoding { version: versions.oldest, key });
        Ok(Self {
            links,
            mtu,
            encoding: older,
            epoch: 0,
            narrow: NodeSet::EMPTY,
            profile: Profile {
                versions,
                keys,
                key_in_use: older.key,
                watchdog_ms,
                ..Profile::default()
            },
            neighbours,
            peers: NodeSet::EMPTY,
            members: NodeSet::EMPTY,
            silence_limit: Span::ZERO,
            heartbeats: 0,
            round: (session_params.me.id, older),
            turn: session_params.me.id,
            suspects_turn: session_params.me.id,
            suspects: NodeSet::EMPTY,
            cycles: 0,
            reminders: 0,
            announcements: [Some(older), Some(newer).filter(|it| it.key != KeyId::NONE)],
            to_challenge: NodeSet::EMPTY,
            challenged: NodeSet::EMPTY,
            answered_unproven: NodeSet::EMPTY,
            to_answer: PerLink::default(),
        })
    }

    /// Takes the other nodes of the charter and of the view.
    pub(crate) fn follow(&mut self, peers: NodeSet, members: NodeSet, timing: Timing) {
        let cycle = timing.heartbeat().times(HEARTBEATS_PER_ROUND.into()).times(peers.len().into());
        self.silence_limit = cycle.times(DEAD_ROUNDS.into()).plus(timing.lease());
        (self.peers, self.members) = (peers, members);
    }

    pub(crate) fn heartbeat(&mut self, now: Instant) {
        (self.challenged, self.answered_unproven) = (NodeSet::EMPTY, NodeSet::EMPTY);
        if let Some(left) = self.reminders.checked_sub(1) {
            (self.announcements, self.reminders) = ([Some(self.encoding), None], left);
        }
        self.heartbeats = self.heartbeats.wrapping_add(1);
        if self.heartbeats % HEARTBEATS_PER_ROUND != 0 {
            return;
        }
        let hears = |link| self.select(self.peers, |it| now < it.heard_until[link]);
        self.profile.hears = PerLink(Link::BOTH.map(hears));
        self.negotiate(now);
        self.challenge_members(self.select(self.members, |it| !it.is_heard(now)));

        let next = |nodes: NodeSet, last| nodes.after(last).or(nodes.first());
        let is_odd = (self.heartbeats / HEARTBEATS_PER_ROUND) % 2 == 1;
        let suspect = next(self.suspects & self.peers, self.suspects_turn);
        if let Some(id) = suspect.filter(|_| is_odd && self.peers.len() > FEW_PEERS) {
            self.suspects_turn = id;
            self.start_round(now, id);
        } else if let Some(id) = next(self.peers, self.turn) {
            (self.cycles, self.turn) = (self.cycles.wrapping_add((id <= self.turn).into()), id);
            self.start_round(now, id);
        }
    }

    /// Exchanges proofs and profiles with those of `nodes` that are members.
    pub(crate) fn challenge_members(&mut self, nodes: NodeSet) {
        (nodes & self.members).into_iter().for_each(|id| self.challenge(id, self.encoding));
    }

    /// Says whether to act on a frame of the monitor's: not if it has come on the other link.
    pub(crate) fn admit(
        &mut self,
        now: Instant,
        link: Link,
        header: &Header,
    ) -> Result<bool, Rejection> {
        let (id, until) = (header.sender.id, now.plus(self.silence_limit));
        let neighbour = self.neighbours.get_mut(id.index()).ok_or(Rejection::Misaddressed)?;
        let in_clear = header.key == KeyId::NONE;
        // Without keys there is nothing to prove, and the window only finds the copy from the other
        // link.
        if in_clear {
            neighbour.sessions.prove(now, header, Instant::NEVER);
        } else {
            neighbour.sessions.expire(now, self.silence_limit);
        }
        match neighbour.sessions.admit(now, header, link) {
            None => self.challenge(id, header.encoding()),
            Some(ReplayStatus::Duplicate | ReplayStatus::Late(_)) if !in_clear => {}
            Some(status) => {
                neighbour.heard_until[link] = until;
                // A change of its keys was missed, and it sends no probe to a node that it has removed.
                if ![neighbour.profile.key_in_use, self.encoding.key].contains(&header.key) {
                    self.challenge(id, header.encoding());
                }
                return Ok(status != ReplayStatus::OtherLink);
            }
        }
        Err(Rejection::Replayed)
    }

    /// Acts on a PROBE or an ANSWER.
    pub(crate) fn handle_message(
        &mut self,
        now: Instant,
        link: Link,
        (header, message): (&Header, ProbeMessage),
        session_params: &SessionParams,
    ) -> Result<(), Rejection> {
        let (id, full) = (header.sender.id, self.mtu);
        let neighbour = self.neighbours.get_mut(id.index()).ok_or(Rejection::Misaddressed)?;
        let is_known = neighbour.sessions.proven().contains(&Some(header.session));
        match message {
            ProbeMessage::Probe { stamp, profile } => {
                let admitted = self.admit(now, link, header);
                // Two nodes that have yet to prove their sessions must answer each other, or
                // neither could begin.
                let answers_unproven = !is_known && !self.answered_unproven.contains(id);
                if answers_unproven {
                    self.answered_unproven.insert(id);
                }
                if answers_unproven || (admitted.is_ok() && header.to.is_some()) {
                    let probe = PendingProbe { asker: header.session, stamp, size: header.length };
                    self.note_probe(link, header, probe);
                }
                match admitted {
                    Ok(_) => self.note_profile(now, header, profile),
                    Err(rejection) if is_known => return Err(rejection),
                    Err(_) => {}
                }
            }
            ProbeMessage::Answer { asker, stamp, link: probed, size, profile } => {
                let is_ours = asker == session_params.session && stamp <= now;
                if is_ours && neighbour.sessions.prove(now, header, stamp) {
                    self.epoch = self.epoch.wrapping_add(1);
                }
                if self.admit(now, link, header)? && is_ours {
                    if let Some(neighbour) = self.neighbours.get_mut(id.index()) {
                        neighbour.paths[probed].handle_answer(size, now.since(stamp), full);
                    }
                    self.note_width(id);
                    self.note_profile(now, header, profile);
                }
            }
        }
        Ok(())
    }

    pub(crate) fn poll(&mut self, now: Instant) -> Option<Outgoing> {
        let (links, profile) = (self.links, self.profile);
        let probe = |to, via, encoding, size| {
            Some(Outgoing {
                to,
                via,
                encoding,
                message: ProbeMessage::Probe { stamp: now, profile },
                size,
            })
        };
        for link in links {
            let Some(id) = self.to_answer[link].pop_first() else { continue };
            let Neighbour { pending_probes, encoding, .. } = self.neighbours.get_mut(id.index())?;
            let PendingProbe { asker, stamp, size } = pending_probes[link].take()?;
            let message = ProbeMessage::Answer { asker, stamp, link, size, profile };
            // On every link, so that a path that works one way only is seen to.
            return Some(Outgoing {
                to: Some(id),
                via: links,
                encoding: *encoding,
                message,
                size: 0,
            });
        }
        if let Some(encoding) = self.announcements.iter_mut().find_map(Option::take) {
            return probe(None, links, encoding, SMALLEST_PROBE);
        }
        if let Some(id) = self.to_challenge.pop_first() {
            return probe(Some(id), links, self.get(id)?.encoding, SMALLEST_PROBE);
        }
        let (id, encoding) = self.round;
        let paths = &mut self.neighbours.get_mut(id.index())?.paths;
        let (link, size) = links.into_iter().find_map(|it| Some((it, paths[it].poll_probe()?)))?;
        probe(Some(id), Links::of(link), encoding, size)
    }

    /// What to send the monitor's messages in. A node outside the charter has no say in that, but
    /// must be able to read that it was removed.
    pub(crate) fn encoding_for(&self, to: Recipient) -> Encoding {
        let outsider = to.filter(|&id| !self.peers.contains(id)).and_then(|id| self.get(id));
        let ours = self.profile.versions.oldest..self.encoding.version;
        let older = outsider.map(|it| it.profile.versions.newest).filter(|it| ours.contains(it));
        let key = outsider.map(|it| it.profile.key_in_use);
        let key = key.filter(|key| *key != KeyId::NONE && self.profile.keys.contains(key));
        Encoding {
            version: older.unwrap_or(self.encoding.version),
            key: key.unwrap_or(self.encoding.key),
        }
    }

    /// A member that would be cut off from this node if it held only `keys`. One that holds none of
    /// them comes first, since the others keep to the old key only for its sake.
    pub(crate) fn cut_off_by(&self, keys: &Keyring) -> Option<NodeId> {
        let cut_off = self.select(self.members, |it| !keys.admits(it.profile.key_in_use));
        let lacks_all = |it: &Neighbour| !it.profile.keys.iter().any(|&key| keys.admits(key));
        self.select(cut_off, lacks_all).first().or(cut_off.first())
    }

    pub(crate) fn handle_keys(&mut self, now: Instant, keys: &Keyring) {
        self.profile.keys = keys.slots();
        self.negotiate(now);
        self.announce();
    }

    /// The timeout of a node's watchdog, as it last told, or 0.
    pub(crate) fn watchdog_ms(&self, id: NodeId) -> u32 {
        self.get(id).map_or(0, |it| it.profile.watchdog_ms)
    }

    /// The proven sessions of nodes 1, 2 and so on.
    pub(crate) fn sessions(&self) -> impl Iterator<Item = ProvenSessions> + '_ {
        self.neighbours.iter().map(|it| it.sessions.proven())
    }

    pub(crate) fn entries(&self, now: Instant) -> impl Iterator<Item = LinkEntry> + '_ {
        let newest = self.profile.keys.into_iter().rfind(|&key| key != KeyId::NONE);
        self.peers.into_iter().flat_map(move |id| {
            let entry = move |link| Some(self.get(id)?.entry(now, id, link, newest));
            self.links.into_iter().filter_map(entry)
        })
    }

    fn get(&self, id: NodeId) -> Option<&Neighbour> {
        self.neighbours.get(id.index())
    }

    fn select(&self, nodes: NodeSet, keep: impl Fn(&Neighbour) -> bool) -> NodeSet {
        nodes.filter(|id| self.get(id).is_some_and(&keep))
    }

    fn challenge(&mut self, id: NodeId, encoding: Encoding) {
        let neighbour = self.neighbours.get_mut(id.index());
        if let Some(neighbour) = neighbour.filter(|_| !self.challenged.contains(id)) {
            neighbour.encoding = encoding;
            self.challenged.insert(id);
            self.to_challenge.insert(id);
        }
    }

    fn start_round(&mut self, now: Instant, id: NodeId) {
        let Some(neighbour) = self.neighbours.get_mut(id.index()) else { return };
        self.links.into_iter().for_each(|link| neighbour.paths[link].next_round(self.mtu));
        // A node that is not heard may hold either key, and speak only the oldest version.
        let key = self.profile.keys.get(self.cycles % MAX_KEYS).filter(|&&key| key != KeyId::NONE);
        let key = key.copied().unwrap_or(self.encoding.key);
        let guess = Encoding { version: self.profile.versions.oldest, key };
        self.round = (id, if neighbour.is_heard(now) { self.encoding } else { guess });
        self.note_width(id);
    }

    fn note_probe(&mut self, link: Link, header: &Header, probe: PendingProbe) {
        if let Some(neighbour) = self.neighbours.get_mut(header.sender.id.index()) {
            neighbour.encoding = header.encoding();
            neighbour.note_probe(link, probe);
            self.to_answer[link].insert(header.sender.id);
        }
    }

    fn note_width(&mut self, id: NodeId) {
        let is_narrow = |it: &Neighbour| it.is_narrow(self.links);
        self.narrow = self.narrow.without(id) | self.select(NodeSet::of(id), is_narrow);
        let is_suspect = |it: &Neighbour| it.paths.0.iter().any(Path::is_suspect);
        self.suspects = self.suspects.without(id) | self.select(NodeSet::of(id), is_suspect);
    }

    fn note_profile(&mut self, now: Instant, header: &Header, profile: Profile) {
        let Some(neighbour) = self.neighbours.get_mut(header.sender.id.index()) else { return };
        let (session, counter) = neighbour.profile_source;
        if session != header.session || counter < header.counter {
            neighbour.profile_source = (header.session, header.counter);
            let before = core::mem::replace(&mut neighbour.profile, profile);
            if session != header.session || before.keys != profile.keys {
                self.negotiate(now);
            }
        }
    }

    /// Chooses what most members that are heard understand, then most nodes that are heard, and
    /// then the newest. Silent members only break a tie: they may be long dead, along with the view.
    fn negotiate(&mut self, now: Instant) {
        let heard = self.select(self.peers, |it| it.is_heard(now));
        let support = |understands: &dyn Fn(&Profile) -> bool| {
            [self.members & heard, heard, self.members]
                .map(|nodes| self.select(nodes, |it| understands(&it.profile)).len())
        };
        let keys = self.profile.keys.into_iter().filter(|&key| key != KeyId::NONE);
        let key = keys.max_by_key(|key| support(&|it| it.keys.contains(key))).unwrap_or_default();
        let speakers = |version: &u8| support(&|it| it.versions.range().contains(version));
        let version = self.profile.versions.range().max_by_key(speakers).unwrap_or_default();
        self.encoding = Encoding { version, key };
        if core::mem::replace(&mut self.profile.key_in_use, key) != key {
            // The others must know before they retire the old one.
            self.announce();
        }
    }

    /// Tells all nodes of this one's session and keys.
    pub(crate) fn announce(&mut self) {
        (self.announcements, self.reminders) = ([Some(self.encoding), None], REMINDERS);
    }
}
