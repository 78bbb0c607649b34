//! Making a new replica, one at a time, while writes go on.
//!
//! It gets an image of the annals and the state at one index, and then the log from there. Commits
//! wait for it only from the record that seats it, which is written once it has caught up. In a
//! checked object all must first agree on the state, or a corrupt one could gain a witness.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::Serializer;
use crate::replication::post::Post;
use crate::replication::record::{Index, Outcome, Record, Seat};
use crate::replication::replica::{Copy, Purpose, TaskId};
use crate::replication::wire::{Note, Order, Standing};
use crate::{Error, Peer};

const CHUNK_BYTES: usize = 256 << 10;
/// How far the image may be sent ahead of the learner.
const WINDOW_BYTES: usize = 4 * CHUNK_BYTES;

pub struct Seeding {
    seat: Seat,
    /// The index that the image is of.
    index: Index,
    transfer: Transfer,
}

enum Transfer {
    Capturing(TaskId),
    Sending { image: Bytes, sent: usize, received: usize },
    Sent,
    Auditing { index: Index, digests: BTreeMap<Peer, u64> },
}

impl Seeding {
    pub fn learner(&self) -> Peer {
        self.seat.peer
    }
}

impl Serializer {
    pub fn handle_image(&mut self, copy: &mut Copy, post: &mut Post, task: TaskId, image: Outcome) {
        let Some(Seeding { seat, transfer, .. }) = &mut self.seeding else { return };
        match image {
            _ if !matches!(transfer, Transfer::Capturing(capture) if *capture == task) => {}
            Ok(image) => *transfer = Transfer::Sending { image, sent: 0, received: 0 },
            // The state here is still good, and may be the only one.
            Err(error) => {
                let learner = seat.peer;
                self.seeding = None;
                self.dismiss(copy, post, learner, error);
            }
        }
    }

    pub(super) fn handle_audited(&mut self, from: Peer, at: Index, digest: u64) {
        match self.seeding.as_mut().map(|seeding| &mut seeding.transfer) {
            Some(Transfer::Auditing { index, digests }) if *index == at => {
                digests.insert(from, digest);
            }
            _ => {}
        }
    }

    pub(super) fn handle_seeded(&mut self, from: Peer, offset: u64) {
        if let Some(Seeding { transfer: Transfer::Sending { received, .. }, .. }) =
            self.seeding.as_mut().filter(|seeding| seeding.learner() == from)
        {
            *received = offset as usize;
        }
    }

    pub(super) fn advance_seeding(&mut self, copy: &mut Copy, post: &mut Post) {
        if let Some(error) = copy.halted() {
            let mut learner = self.seeding.take().map(|seeding| seeding.seat);
            while let Some(seat) = learner.take().or_else(|| seeker(copy)) {
                self.dismiss(copy, post, seat.peer, error.clone());
            }
            return;
        }
        let Some(Seeding { seat, index, transfer }) = &mut self.seeding else {
            return self.begin_seeding(copy);
        };
        if let Transfer::Sending { image, sent, received } = transfer {
            while *sent < image.len().min(*received + WINDOW_BYTES) {
                let bytes = image.slice(*sent..image.len().min(*sent + CHUNK_BYTES));
                let (offset, total) = (*sent as u64, image.len() as u64);
                *sent += bytes.len();
                let order = Order::Seed { offset, total, bytes };
                copy.group.send(post, seat.peer, Note::Order { epoch: self.epoch, order });
            }
            if *sent == image.len() {
                *transfer = Transfer::Sent;
            }
        }
        // Should it succeed this one, it must have every record that another may lack.
        if copy.commit < *index || !self.cohorts.has_caught_up(seat.peer, copy) {
            return;
        }
        let seats = [&copy.annals.roster[..], &[*seat]].concat();
        if let Transfer::Auditing { digests, .. } = transfer {
            let digest_of = |seat: &Seat| Some((seat.peer, *digests.get(&seat.peer)?));
            let Some(digests) = seats.iter().map(digest_of).collect::<Option<Vec<_>>>() else {
                return;
            };
            if let Some((peer, _)) = digests.iter().find(|(_, digest)| *digest != digests[0].1) {
                self.halt(copy, post, format!("{} and {peer} had different states", post.me));
                return self.advance_seeding(copy, post);
            }
        } else if copy.annals.style.checks().is_some() {
            copy.append(Record::Audit);
            *transfer = Transfer::Auditing { index: copy.annals.end, digests: BTreeMap::new() };
            return;
        }
        self.seeding = None;
        self.seat(copy, seats);
    }

    fn dismiss(&mut self, copy: &mut Copy, post: &mut Post, learner: Peer, error: Error) {
        let order = Order::Dismiss(error);
        copy.group.send(post, learner, Note::Order { epoch: self.epoch, order });
        copy.group.set_standing(learner, Standing::Foreign);
        self.cohorts.remove(learner);
    }

    /// The last roster must be committed first, so that all agree on who is oldest.
    fn begin_seeding(&mut self, copy: &mut Copy) {
        if let Some(seat) = seeker(copy).filter(|_| copy.commit >= copy.annals.roster_index) {
            let index = copy.annals.end;
            let task = copy.work.capture(Purpose::Seed(copy.annals.encode()));
            self.cohorts.expect(seat.peer, index);
            self.seeding = Some(Seeding { seat, index, transfer: Transfer::Capturing(task) });
        }
    }
}

/// The oldest member that waits for the state.
fn seeker(copy: &Copy) -> Option<Seat> {
    let mut members = copy.group.members.iter().filter(|member| !copy.annals.seats(member.peer));
    members.find_map(|member| match *member.standing.as_ref()? {
        Standing::Blank { replica } => Some(Seat { peer: member.peer, replica }),
        Standing::Suspect { instance, credentials } if instance == copy.annals.instance => {
            Some(Seat { peer: member.peer, replica: credentials.replica })
        }
        _ => None,
    })
}
