//! An object's group, as one member has seen it change.
//!
//! Each message has the stamp of the last change that its sender had seen, and waits here until this
//! member has seen that one too. So a sender that is no member has left, and is not just unknown.

use std::collections::VecDeque;

use crate::replication::context::Context;
use crate::replication::wire::{GroupMessage, MemberStatus};
use crate::wire::Message;
use crate::Peer;

pub struct Member {
    pub peer: Peer,
    /// The stamp of its joining.
    pub since: u64,
    /// What it last said that it is.
    pub status: Option<MemberStatus>,
    /// The last change that it had seen then.
    pub status_stamp: u64,
    /// What it was last told that this one is.
    told: Option<MemberStatus>,
}

pub struct Group {
    pub name: String,
    /// The others, oldest first.
    pub members: Vec<Member>,
    /// The stamp of this member's joining, once it has joined.
    pub since: Option<u64>,
    /// That of the last change since.
    pub stamp: u64,
    /// That of the last member's leaving. What a replica that is not live had said before may no
    /// longer be so, since the one that left may have been giving it the log.
    pub last_leave: u64,
    /// Whether an older member left without saying what it was.
    pub has_missed_an_older_member: bool,
    early: VecDeque<(Peer, u64, GroupMessage)>,
}

impl Group {
    pub fn new(name: String) -> Self {
        let (members, early) = Default::default();
        Self {
            name,
            members,
            since: None,
            stamp: 0,
            last_leave: 0,
            has_missed_an_older_member: false,
            early,
        }
    }

    pub fn handle_joined(&mut self, me: Peer, peer: Peer, stamp: u64) {
        if peer == me {
            self.since = Some(stamp);
        } else {
            let (status, told) = (None, None);
            self.members.push(Member { peer, since: stamp, status, status_stamp: 0, told });
        }
        // The older members are reported before this one has joined.
        self.stamp = self.since.map_or(0, |_| stamp);
    }

    pub fn handle_left(&mut self, peer: Peer, stamp: u64) {
        let is_missed = |it: &Member| it.status.is_none() && Some(it.since) < self.since;
        self.has_missed_an_older_member |= self.member(peer).is_some_and(is_missed);
        self.members.retain(|member| member.peer != peer);
        (self.stamp, self.last_leave) = (stamp, stamp);
        for member in &mut self.members {
            member.told.take_if(|told| !matches!(told, MemberStatus::Live { .. }));
        }
    }

    pub fn member(&self, peer: Peer) -> Option<&Member> {
        self.members.iter().find(|member| member.peer == peer)
    }

    pub fn set_status(&mut self, peer: Peer, status: Option<MemberStatus>, stamp: u64) {
        if let Some(member) = self.members.iter_mut().find(|member| member.peer == peer) {
            (member.status, member.status_stamp) = (status, stamp);
        }
    }

    /// Has the next announcement go to a member, even if it has heard the same before.
    pub fn announce_again(&mut self, peer: Peer) {
        self.members.iter_mut().filter(|it| it.peer == peer).for_each(|it| it.told = None);
    }

    pub fn receive(&mut self, from: Peer, stamp: u64, message: GroupMessage) {
        self.early.push_back((from, stamp, message));
    }

    /// The next message that is due, from a member, and of their present memberships.
    pub fn next_message(&mut self) -> Option<(Peer, u64, GroupMessage)> {
        loop {
            let place = self.early.iter().position(|&(_, stamp, _)| stamp <= self.stamp)?;
            let (from, stamp, message) = self.early.remove(place)?;
            if self.member(from).is_some_and(|it| stamp >= it.since) && Some(stamp) >= self.since {
                return Some((from, stamp, message));
            }
        }
    }

    pub fn send(&self, cx: &mut Context, to: Peer, message: GroupMessage) {
        cx.send(to, &Message::GroupMessage { name: self.name.clone(), stamp: self.stamp, message });
    }

    /// Tells each member what this one is, unless it knows.
    pub fn announce(&mut self, cx: &mut Context, status: &MemberStatus) {
        for place in 0..self.members.len() {
            let member = &mut self.members[place];
            if member.told.as_ref() != Some(status) {
                member.told = Some(status.clone());
                self.send(cx, self.members[place].peer, GroupMessage::MemberStatus(status.clone()));
            }
        }
    }
}
