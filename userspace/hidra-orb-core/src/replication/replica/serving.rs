//! What a replica does for clients.

use super::copy::Read;
use super::{Copy, Pledge, Replica, Role};
use crate::replication::post::Post;
use crate::replication::record::{Identity, Invocation, Session};
use crate::replication::serializer::Request;
use crate::replication::status::Stage;
use crate::replication::wire::{Absence, Location, Query, Reply};
use crate::{limits, CallId, Error, ErrorKind, Peer, Time};

impl Replica {
    pub fn handle_query(&mut self, post: &mut Post, from: Peer, object: Identity, query: Query) {
        let is_meant = object.instance == self.copy.annals.instance;
        if !is_meant || !self.is_current(post.me) {
            let absence = match self.stage(post.me) {
                Stage::Dormant | Stage::Seeding if is_meant => Absence::Dormant,
                stage if stage.is_current() => Absence::Replaced,
                _ => Absence::Blank,
            };
            return post.reply(from, object, query.refusal(absence));
        }
        if self.callers.insert(from) {
            post.outbox.watch(from);
        }
        match (query, &mut self.role) {
            (Query::Locate { after }, _) => _ = self.locators.insert(from, after),
            (Query::Read { call, invocation }, _) => self.handle_read(from, call, invocation),
            (
                Query::Write { call, epoch, roi, floor, patience_us, invocation },
                Role::Leading(it),
            ) if it.epoch() == epoch => {
                let Copy { annals, interface, .. } = &self.copy;
                let is_local = |index: usize| interface.operations[index].is_local;
                if annals.style.has_primary()
                    && roi.session == Session::Client(from)
                    && interface.select(&invocation.selector).is_ok_and(is_local)
                {
                    return self.handle_read(from, call, invocation);
                }
                let deadline = post.now + Time::from_micros(patience_us);
                let request = Request { caller: (from, call), roi, floor, deadline, invocation };
                it.handle_write(&mut self.copy, post, request);
            }
            (Query::Forget { call, epoch, roi }, Role::Leading(it)) if it.epoch() == epoch => {
                it.handle_forget(&mut self.copy, (from, call), roi);
            }
            (query, _) => post.reply(from, object, query.refusal(Absence::Blank)),
        }
    }

    /// A client that has lost the serializer waits here, and so hears of the next at once.
    pub(super) fn answer_locators(&mut self, post: &mut Post) {
        let annals = &self.copy.annals;
        self.locators.retain(|&client, &mut after| {
            if annals.epoch > after {
                let is_checked = annals.style.checks().is_some();
                let operations = self.copy.interface.operations.iter().filter(|_| !is_checked);
                let location = Location {
                    epoch: annals.epoch,
                    roster_index: annals.roster_index,
                    serializer: annals.roster[0].peer,
                    replicas: annals.roster.iter().map(|seat| seat.peer).collect(),
                    locals: operations.filter(|it| it.is_local).map(|it| it.fingerprint).collect(),
                    has_primary: annals.style.has_primary(),
                };
                post.reply(client, self.copy.identity(), Reply::Located(location));
            }
            annals.epoch <= after
        });
    }

    fn handle_read(&mut self, caller: Peer, call: CallId, invocation: Invocation) {
        let copy = &mut self.copy;
        let operation = copy.select(&invocation).and_then(|operation| {
            if !copy.interface.operations[operation].is_local {
                Err(Error::refused(ErrorKind::Mismatch, "the operation is not local here"))
            } else if copy.work.len() + copy.parked.len() >= limits::JOBS {
                Err(Error::refused(ErrorKind::Busy, "the replica has too many calls waiting"))
            } else {
                Ok(operation)
            }
        });
        match operation {
            Ok(operation) => copy.read(Read { caller, call, operation, invocation }),
            Err(error) => {
                copy.pledge(0, Pledge { caller, call, outcome: Err(error), is_write: false })
            }
        }
    }
}
