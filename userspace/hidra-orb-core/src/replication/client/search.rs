//! Finding an object's replicas.
//!
//! A search first asks the replicas that were last known. If none is left, it brings the node's
//! table of groups up to date, and asks all members. Only then is the object dormant or lost.

use std::collections::BTreeSet;

use crate::replication::context::Context;
use crate::replication::index::Index;
use crate::replication::record::Identity;
use crate::replication::status::name_nodes;
use crate::replication::wire::{Absence, Location, Query};
use crate::wire::Message;
use crate::{group_of, ErrorKind, Peer, Selector, Time, Transport};

/// How often a call that waits for a dormant object looks for it.
const POLL_INTERVAL: Time = Time::from_millis(50);

enum Search {
    Idle,
    Asking { peers: BTreeSet<Peer>, is_final: bool },
    CatchingUp(u32),
    CaughtUp,
    BackingOff { until: Time },
}

pub enum SearchStatus {
    Undecided,
    /// It waits to be told of this membership.
    CatchingUp(u32),
    /// [`Finder::obstacle`] says why.
    Unavailable,
}

pub struct Finder {
    object: Identity,
    location: Option<Location>,
    /// Those of its replicas that still serve reads.
    readers: Vec<Peer>,
    /// The last epoch that is known to be over.
    deposed: u64,
    /// The last in-sync set that was asked about.
    refreshed: Index,
    search: Search,
    /// What the members that it asked have instead of the object.
    absences: Vec<Absence>,
    /// Whether one of the last known replicas was fenced, and may come back.
    was_fenced: bool,
    /// What the last search found, if it found no replica.
    obstacle: Option<ErrorKind>,
    /// Any other object may come back from its disks.
    pub is_volatile: bool,
    /// The nodes that a dormant replica has said that it waits for.
    pub awaited: Vec<u32>,
}

impl Finder {
    pub fn new(object: Identity) -> Self {
        Self {
            object,
            location: None,
            readers: Vec::new(),
            deposed: 0,
            refreshed: 0,
            search: Search::Idle,
            absences: Vec::new(),
            was_fenced: false,
            obstacle: None,
            is_volatile: false,
            awaited: Vec::new(),
        }
    }

    pub fn object(&self) -> &Identity {
        &self.object
    }

    pub fn is_local(&self, selector: &Selector) -> bool {
        matches!((selector, &self.location), (Selector::Fingerprint(it), Some(at)) if at.locals.contains(it))
    }

    pub fn has_primary(&self) -> bool {
        self.location.as_ref().is_some_and(|location| location.has_primary)
    }

    /// The replica for a call, and the epoch. A read goes to the nearest.
    pub fn choose(&self, me: Peer, is_read: bool) -> Option<(Peer, u64)> {
        let &Location { epoch, serializer, .. } = self.location.as_ref()?;
        if !is_read {
            return (epoch > self.deposed).then_some((serializer, epoch));
        }
        let spread = (me.node as usize + me.port as usize).checked_rem(self.readers.len())?;
        let nearest = self.readers.iter().find(|peer| peer.node == me.node);
        Some((*nearest.unwrap_or(&self.readers[spread]), epoch))
    }

    /// Returns the serializer that this replaces.
    pub fn handle_located(&mut self, new: Location) -> Option<Peer> {
        let age = |location: &Location| (location.epoch, location.in_sync_index);
        // An answer to an earlier question can be older than what is known.
        if new.epoch <= self.deposed {
            return None;
        }
        (self.search, self.obstacle) = (Search::Idle, None);
        self.awaited.clear();
        if self.location.as_ref().is_some_and(|old| age(old) > age(&new)) {
            return None;
        }
        let epoch = new.epoch;
        self.was_fenced = false;
        self.readers.clone_from(&new.replicas);
        self.location.replace(new).filter(|old| old.epoch < epoch).map(|old| old.serializer)
    }

    pub fn handle_absent(&mut self, peer: Peer, absence: Absence) {
        self.readers.retain(|&reader| reader != peer);
        if let Search::Asking { peers, .. } = &mut self.search {
            self.absences.extend(peers.remove(&peer).then_some(absence));
        }
    }

    pub fn handle_gone(&mut self, peer: Peer) {
        self.handle_absent(peer, Absence::Blank);
        if let Some(location) = self.location.as_ref().filter(|it| it.serializer == peer) {
            self.depose(location.epoch);
        }
    }

    pub fn handle_fenced(&mut self, peer: Peer) {
        self.was_fenced |= self.location.as_ref().is_some_and(|it| it.replicas.contains(&peer));
    }

    /// Whether the last search met another object under the name.
    pub fn is_replaced(&self) -> bool {
        self.absences.contains(&Absence::Replaced)
    }

    /// Drops a search that no call needs, since its answers would grow stale.
    pub fn cancel_search(&mut self) {
        self.search = Search::Idle;
    }

    /// Says whether that is news.
    pub fn depose(&mut self, epoch: u64) -> bool {
        let is_news = epoch > self.deposed;
        if is_news {
            (self.deposed, self.search) = (epoch, Search::Idle);
        }
        is_news
    }

    /// Asks about an in-sync set that a reply has mentioned, since a new replica may be nearer.
    pub fn refresh(&mut self, cx: &mut Context, from: Peer, in_sync_index: Index) {
        let known = self.location.as_ref().map_or(0, |location| location.in_sync_index);
        if in_sync_index > known.max(self.refreshed) {
            self.refreshed = in_sync_index;
            self.ask(cx, from);
        }
    }

    pub fn handle_caught_up(&mut self, membership: u32) {
        if matches!(self.search, Search::CatchingUp(awaited) if awaited == membership) {
            self.search = Search::CaughtUp;
        }
    }

    pub fn search(&mut self, cx: &mut Context, transport: &mut dyn Transport) -> SearchStatus {
        let members =
            |transport: &mut dyn Transport| transport.members(&group_of(&self.object.name));
        let (peers, is_final) = match &self.search {
            Search::Asking { peers, .. } if !peers.is_empty() => return SearchStatus::Undecided,
            Search::CatchingUp(_) => return SearchStatus::Undecided,
            Search::BackingOff { until } if cx.now < *until => return SearchStatus::Undecided,
            Search::Idle if !self.readers.is_empty() => (self.readers.clone(), false),
            Search::Idle | Search::BackingOff { .. } => (members(transport), false),
            Search::CaughtUp => (members(transport), true),
            Search::Asking { is_final: false, .. } => return self.catch_up(cx, transport),
            Search::Asking { is_final: true, .. } => return self.give_up(cx.now, transport),
        };
        self.absences.clear();
        peers.iter().for_each(|&peer| self.ask(cx, peer));
        self.search = Search::Asking { peers: peers.into_iter().collect(), is_final };
        self.search(cx, transport)
    }

    /// Why a call has had no answer.
    pub fn obstacle(&self) -> (ErrorKind, String) {
        let name = &self.object.name;
        let message = match self.obstacle {
            Some(ErrorKind::Lost) => format!("{name:?} is lost: no replica of it is left"),
            Some(_) if self.awaited.is_empty() => {
                format!("{name:?} is dormant until enough of its replicas are back")
            }
            Some(_) => format!("{name:?} is dormant, and waits for {}", name_nodes(&self.awaited)),
            None => "the deadline passed".into(),
        };
        (self.obstacle.unwrap_or(ErrorKind::TimedOut), message)
    }

    pub fn deadline(&self) -> Option<Time> {
        match self.search {
            Search::BackingOff { until } => Some(until),
            _ => None,
        }
    }

    fn ask(&self, cx: &mut Context, peer: Peer) {
        let (object, query) = (self.object.clone(), Query::Locate { after: self.deposed });
        cx.send(peer, &Message::Query { object, query });
    }

    /// All changes of all groups are in one order, so it makes one of its own.
    fn catch_up(&mut self, cx: &mut Context, transport: &mut dyn Transport) -> SearchStatus {
        let group = format!("orb~{}~r{}", cx.me, cx.outbox.next_message_id());
        let Ok(membership) = transport.join(&group) else {
            self.search = Search::CaughtUp;
            return self.search(cx, transport);
        };
        self.search = Search::CatchingUp(membership);
        SearchStatus::CatchingUp(membership)
    }

    /// A replica on a node that is out of the view may only be cut off.
    fn give_up(&mut self, now: Time, transport: &mut dyn Transport) -> SearchStatus {
        let mut last_known = self.location.iter().flat_map(|location| &location.replicas);
        let is_away = !self.is_volatile
            || self.was_fenced
            || last_known.any(|it| !transport.has_node(it.node));
        let may_wake =
            !self.is_replaced() && (is_away || self.absences.contains(&Absence::Dormant));
        self.obstacle = Some(if may_wake { ErrorKind::Dormant } else { ErrorKind::Lost });
        self.search = Search::BackingOff { until: now + POLL_INTERVAL };
        SearchStatus::Unavailable
    }
}
