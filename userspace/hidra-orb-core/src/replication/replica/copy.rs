//! What a replica has of its object, whatever its role.

use std::collections::BTreeMap;

use super::group::Group;
use super::work::{Purpose, Work};
use crate::replication::annals::Annals;
use crate::replication::log::Log;
use crate::replication::post::Post;
use crate::replication::record::{Identity, Index, Invocation, Outcome, Record};
use crate::replication::wire::Reply;
use crate::{limits, CallId, Error, ErrorKind, Interface, Peer};

/// A reply that waits for a commit.
pub struct Pledge {
    pub caller: Peer,
    pub call: CallId,
    pub outcome: Outcome,
    pub is_write: bool,
}

impl Pledge {
    /// Whether it tells of an effect, which the object's minimum of replicas must have.
    pub fn needs_replicas(&self) -> bool {
        self.is_write && self.outcome.is_ok()
    }
}

pub struct Copy {
    pub interface: &'static Interface,
    pub group: Group,
    /// They are entered as soon as a record is held. The servant follows.
    pub annals: Annals,
    pub log: Log,
    /// Every current replica holds the records up to this.
    pub commit: Index,
    /// The last record on which what a read sees depends.
    pub last_change: Index,
    pub work: Work,
    /// By the index that each waits for, and then in order.
    pledges: BTreeMap<(Index, u64), Pledge>,
    pledged: u64,
}

impl Copy {
    pub fn new(name: String, interface: &'static Interface, annals: Annals) -> Self {
        Self {
            interface,
            group: Group::new(name),
            log: Log::starting_after(annals.end),
            annals,
            commit: 0,
            last_change: 0,
            work: Work::new(interface),
            pledges: BTreeMap::new(),
            pledged: 0,
        }
    }

    pub fn identity(&self) -> Identity {
        Identity { name: self.group.name.clone(), instance: self.annals.instance }
    }

    pub fn has_enough_replicas(&self) -> bool {
        self.annals.roster.len() >= self.annals.min_replicas
    }

    /// The index of an invocation's operation, if it may be made.
    pub fn select(&self, invocation: &Invocation) -> Result<usize, Error> {
        let name = &self.group.name;
        let message = if invocation.lineage.contains(&self.annals.instance) {
            format!("a call to {name:?} is nested in another call to it")
        } else if invocation.lineage.len() >= limits::NESTING {
            format!("calls are nested more than {} deep", limits::NESTING)
        } else {
            return self.interface.select(&invocation.selector);
        };
        Err(Error::refused(ErrorKind::Cycle, message))
    }

    pub fn append(&mut self, record: Record) {
        self.annals.enter(&record);
        let index = self.annals.end;
        match &record {
            Record::Outcome { update: Some(update), .. } => {
                self.work.apply(index, update.clone());
                self.last_change = index;
            }
            // A new replica must not answer before the others are sure to wait for it.
            Record::Roster { .. } => self.last_change = index,
            Record::Audit => _ = self.work.capture(Purpose::Audit(index)),
            _ => {}
        }
        self.log.push(record);
    }

    pub fn pledge(&mut self, index: Index, pledge: Pledge) {
        self.pledged += 1;
        self.pledges.insert((index, self.pledged), pledge);
    }

    /// The last index whose commit is awaited.
    pub fn wanted(&self) -> Index {
        self.pledges.last_key_value().map_or(0, |(&(index, _), _)| index)
    }

    /// Whether some reply lacks only the lease.
    pub fn owes_replies(&self) -> bool {
        self.pledges.first_key_value().is_some_and(|(&(index, _), _)| index <= self.commit)
    }

    /// Sends the replies that depend on nothing uncommitted.
    pub fn redeem(&mut self, post: &mut Post) {
        while self.owes_replies() {
            let Some((_, Pledge { caller, call, outcome, .. })) = self.pledges.pop_first() else {
                break;
            };
            let reply = Reply::Done { call, roster_index: self.annals.roster_index, outcome };
            post.reply(caller, self.identity(), reply);
        }
    }

    /// Takes back some of the replies.
    pub fn renege(&mut self, which: impl Fn(&Pledge) -> bool) -> impl Iterator<Item = Pledge> {
        let pledges = std::mem::take(&mut self.pledges).into_iter();
        let (taken, kept): (BTreeMap<_, _>, _) = pledges.partition(|(_, pledge)| which(pledge));
        self.pledges = kept;
        taken.into_values()
    }
}
