//! Reference counting: who tells an owner what, and when.

use std::collections::{BTreeMap, BTreeSet};

use super::Broker;
use crate::outbox::{Parcel, Ticket};
use crate::wire::Message;
use crate::{ObjectId, Peer, Target};

impl Broker {
    /// Takes a hold on one of this ORB's objects, unless it is unreferenced.
    pub fn acquire(&mut self, object: ObjectId) -> Option<Target> {
        let target = Target { owner: self.me, object };
        self.ledger.add(self.me, self.me, object).then(|| {
            self.holdings.receive(target, self.me);
            target
        })
    }

    /// Ends one of the driver's holds.
    pub fn release(&mut self, target: Target) {
        for (giver, copies) in self.holdings.release(target) {
            self.tell(target.owner, Message::Release { giver, object: target.object, copies });
        }
    }

    /// Whether the counts have been rebuilt for a view. `members` are its nodes, each with the
    /// view in which it joined.
    pub fn is_rebuilt(&self, view: u32, members: &[(u32, u32)]) -> bool {
        self.ledger.is_rebuilt(|it| it.joined <= view && !members.contains(&(it.node, it.joined)))
    }

    /// Has the references that are bound for `holder` counted. Returns the owners that must
    /// confirm this before they may leave. An owner at either end of the message counts by itself.
    pub(super) fn grant(
        &mut self,
        ticket: Ticket,
        holder: Peer,
        cargo: &[Target],
    ) -> BTreeSet<Peer> {
        let mut foreign = BTreeMap::<Peer, Vec<ObjectId>>::new();
        for &Target { owner, object } in cargo {
            if owner == self.me {
                self.count(holder, self.me, object);
            } else if owner != holder {
                foreign.entry(owner).or_default().push(object);
            }
        }
        let owners = foreign.keys().copied().collect();
        for (owner, objects) in foreign {
            self.tell(owner, Message::Grant { ticket, holder, objects });
        }
        owners
    }

    /// Undoes [`Self::grant`] for a parcel that will not be sent.
    pub(super) fn revoke(&mut self, parcel: &Parcel) {
        for &Target { owner, object } in &parcel.cargo {
            if owner == self.me || owner != parcel.to {
                self.tell(owner, Message::Revoke { holder: parcel.to, object });
            }
        }
    }

    /// Takes a hold on each reference that has arrived.
    pub(super) fn adopt(&mut self, giver: Peer, references: &[Target]) {
        for &target in references {
            let is_counted = target.owner != self.me || giver == self.me;
            // Otherwise a holder would remember every process that ever passed it the object.
            if self.holdings.has_from_others(target, giver) {
                self.holdings.hold(target);
                if is_counted {
                    self.tell(
                        target.owner,
                        Message::Release { giver, object: target.object, copies: 1 },
                    );
                }
                continue;
            } else if !is_counted {
                self.count(self.me, giver, target.object);
            }
            self.holdings.receive(target, giver);
        }
    }

    pub(super) fn handle_count(&mut self, from: Peer, message: Message) {
        match message {
            Message::Grant { ticket, holder, objects } => {
                objects.into_iter().for_each(|object| self.count(holder, from, object));
                self.tell(from, Message::Granted { ticket });
            }
            Message::Granted { ticket } => self.outbox.confirm(ticket, from),
            Message::Revoke { holder, object } => self.ledger.subtract(holder, from, object, 1),
            Message::Release { giver, object, copies } => {
                self.ledger.subtract(from, giver, object, copies);
            }
            // The giver's last messages may still be on their way here.
            Message::Recount { giver } => {
                self.recounts.insert((giver, from));
                self.watch(giver);
            }
            Message::Tally { giver, copies } => self.ledger.recount(from, giver, copies),
            _ => {}
        }
    }

    /// Settles all counts with a peer that has ended.
    pub(super) fn bury(&mut self, peer: Peer) {
        self.outbox.confirm_all(peer);
        for holder in self.ledger.bury(peer) {
            if holder == self.me {
                self.recounts.insert((peer, self.me));
            } else {
                self.tell(holder, Message::Recount { giver: peer });
            }
        }
        let (due, rest) =
            std::mem::take(&mut self.recounts).into_iter().partition(|it| it.0 == peer);
        self.recounts = rest;
        for (giver, owner) in due {
            self.tell(owner, Message::Tally { giver, copies: self.holdings.tally(owner, giver) });
        }
    }

    fn count(&mut self, holder: Peer, giver: Peer, object: ObjectId) {
        self.ledger.add(holder, giver, object);
        self.watch(holder);
        self.watch(giver);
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
