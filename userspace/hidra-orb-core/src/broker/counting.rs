//! Reference counting: who tells an owner what, and when.

use std::collections::{BTreeMap, BTreeSet};

use super::Broker;
use crate::outbox::{MessageId, Outgoing};
use crate::wire::Message;
use crate::{ObjectId, Peer, Target};

impl Broker {
    /// Takes a hold on one of this ORB's objects, unless it is unreferenced.
    pub fn acquire(&mut self, object: ObjectId) -> Option<Target> {
        let target = Target { owner: self.me, object };
        self.exports.add(self.me, self.me, object).then(|| {
            self.imports.receive(target, self.me);
            target
        })
    }

    /// Ends one of the driver's holds.
    pub fn release(&mut self, target: Target) {
        for (grantor, copies) in self.imports.release(target) {
            self.tell(target.owner, Message::Release { grantor, object: target.object, copies });
        }
    }

    /// Whether the counts have been rebuilt for a view. `members` are its nodes, each with the
    /// view in which it joined.
    pub(super) fn is_rebuilt(&self, view: u32, members: &[(u32, u32)]) -> bool {
        self.exports.is_rebuilt(|it| it.joined <= view && !members.contains(&(it.node, it.joined)))
    }

    /// Has the references that are bound for `holder` counted. Returns the owners that must
    /// confirm this before they may leave. An owner at either end of the message counts by itself.
    pub(super) fn grant(
        &mut self,
        message_id: MessageId,
        holder: Peer,
        references: &[Target],
    ) -> BTreeSet<Peer> {
        let mut foreign = BTreeMap::<Peer, Vec<ObjectId>>::new();
        for &Target { owner, object } in references {
            if owner == self.me {
                self.count(holder, self.me, object);
            } else if owner != holder {
                foreign.entry(owner).or_default().push(object);
            }
        }
        let owners = foreign.keys().copied().collect();
        for (owner, objects) in foreign {
            self.tell(owner, Message::Grant { message_id, holder, objects });
        }
        owners
    }

    /// Undoes [`Self::grant`] for a message that will not be sent.
    pub(super) fn revoke(&mut self, outgoing: &Outgoing) {
        for &Target { owner, object } in &outgoing.references {
            if owner == self.me || owner != outgoing.to {
                self.tell(owner, Message::Revoke { holder: outgoing.to, object });
            }
        }
    }

    /// Takes a hold on each reference that has arrived.
    pub(super) fn adopt(&mut self, grantor: Peer, references: &[Target]) {
        for &target in references {
            let is_counted = target.owner != self.me || grantor == self.me;
            // Otherwise a holder would remember every process that ever passed it the object.
            if self.imports.has_from_others(target, grantor) {
                self.imports.hold(target);
                if is_counted {
                    self.tell(
                        target.owner,
                        Message::Release { grantor, object: target.object, copies: 1 },
                    );
                }
                continue;
            } else if !is_counted {
                self.count(self.me, grantor, target.object);
            }
            self.imports.receive(target, grantor);
        }
    }

    pub(super) fn handle_count(&mut self, from: Peer, message: Message) {
        match message {
            Message::Grant { message_id, holder, objects } => {
                objects.into_iter().for_each(|object| self.count(holder, from, object));
                self.tell(from, Message::Granted { message_id });
            }
            Message::Granted { message_id } => self.outbox.confirm(message_id, from),
            Message::Revoke { holder, object } => self.exports.subtract(holder, from, object, 1),
            Message::Release { grantor, object, copies } => {
                self.exports.subtract(from, grantor, object, copies);
            }
            // The grantor's last messages may still be on their way here.
            Message::Recount { grantor } => {
                self.recounts.insert((grantor, from));
                self.watch(grantor);
            }
            Message::Counts { grantor, copies } => self.exports.recount(from, grantor, copies),
            _ => {}
        }
    }

    /// Settles all counts with a peer that has ended.
    pub(super) fn forget_peer(&mut self, peer: Peer) {
        self.outbox.confirm_all(peer);
        for holder in self.exports.forget_peer(peer) {
            if holder == self.me {
                self.recounts.insert((peer, self.me));
            } else {
                self.tell(holder, Message::Recount { grantor: peer });
            }
        }
        let (due, rest) =
            std::mem::take(&mut self.recounts).into_iter().partition(|it| it.0 == peer);
        self.recounts = rest;
        for (grantor, owner) in due {
            self.tell(
                owner,
                Message::Counts { grantor, copies: self.imports.counts_from(owner, grantor) },
            );
        }
    }

    fn count(&mut self, holder: Peer, grantor: Peer, object: ObjectId) {
        self.exports.add(holder, grantor, object);
        self.watch(holder);
        self.watch(grantor);
    }

    fn watch(&mut self, peer: Peer) {
        if peer != self.me {
            self.outbox.watch(peer);
        }
    }

    fn tell(&mut self, to: Peer, message: Message) {
        if to == self.me {
            self.handle_count(to, message);
        } else {
            self.outbox.notify(to, &message);
        }
    }
}
