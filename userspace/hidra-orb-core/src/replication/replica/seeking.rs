//! How a replica that is not current becomes so: it creates the object, is seeded, or resumes.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::following::Follower;
use super::{Replica, Role};
use crate::replication::annals::Annals;
use crate::replication::log::Log;
use crate::replication::post::Post;
use crate::replication::record::Seat;
use crate::replication::wire::{Note, Progress, Standing};
use crate::{Error, ErrorKind, Peer};

#[derive(Default)]
pub struct Seeker {
    /// The donor, and what it has sent. The old state is kept until all has come.
    download: Option<(Peer, Vec<u8>)>,
}

impl Seeker {
    pub fn is_downloading(&self) -> bool {
        self.download.is_some()
    }

    pub fn forget_donor(&mut self, peer: Peer) {
        self.download.take_if(|(donor, _)| *donor == peer);
    }
}

impl Replica {
    pub(super) fn handle_standing(&mut self, post: &mut Post, from: Peer, standing: Standing) {
        let name = &self.copy.group.name;
        let refusal = match (&standing, &self.role) {
            (Standing::Live { kind, .. }, Role::Seeking(_)) if *kind != self.kind => {
                let message = format!("the replicas of {name:?} have {kind}, not {}", self.kind);
                Some(Error::refused(ErrorKind::Mismatch, message))
            }
            (Standing::Live { instance, .. }, Role::Seeking(_))
                if self.has_state() && *instance != self.copy.annals.instance =>
            {
                let message = format!(
                    "{name:?} was created anew while this replica was away; its state is kept, \
                     and can be saved"
                );
                Some(Error::refused(ErrorKind::AlreadyBound, message))
            }
            _ => None,
        };
        self.copy.group.set_standing(from, standing);
        refusal.into_iter().for_each(|error| self.end(post, Err(error)));
    }

    /// The older members must all be waiting for the object. The younger ones wait for this one.
    pub(super) fn consider_founding(&mut self, post: &mut Post) {
        let group = &self.copy.group;
        let elders = || group.members.iter().filter(|it| Some(it.since) < group.since);
        let objects = |standing: &Standing| !matches!(standing, Standing::Blank { .. });
        if group.has_missed_an_elder || elders().filter_map(|it| it.standing.as_ref()).any(objects)
        {
            let message = format!("an object is already named {:?}; join it instead", group.name);
            self.end(post, Err(Error::refused(ErrorKind::AlreadyBound, message)));
        } else if elders().all(|elder| elder.standing.is_some()) {
            self.lead_alone(post);
        }
    }

    /// With no current replica, the one with the newest log goes on, once all that were current with
    /// it are back with their state. One of them would otherwise have records that it lacks.
    pub(super) fn consider_resuming(&mut self, post: &mut Post) {
        let annals = &self.copy.annals;
        let (own, mut returned) = (self.credentials(), vec![self.id]);
        for member in &self.copy.group.members {
            match member.standing {
                Some(Standing::Blank { .. }) => {}
                Some(Standing::Suspect { instance, credentials })
                    if instance == annals.instance && credentials < own =>
                {
                    returned.push(credentials.replica);
                }
                _ => return,
            }
        }
        if own.is_seated && annals.roster.iter().all(|seat| returned.contains(&seat.replica)) {
            self.lead_alone(post);
        }
    }

    pub(super) fn handle_seed(
        &mut self,
        post: &mut Post,
        (from, epoch): (Peer, u64),
        (offset, total): (u64, u64),
        bytes: &[u8],
    ) {
        if offset == 0 && !self.is_current(post.me) {
            self.role = Role::Seeking(Seeker { download: Some((from, Vec::new())) });
        }
        let Role::Seeking(Seeker { download: Some((donor, image)) }) = &mut self.role else {
            return;
        };
        if (*donor, image.len() as u64) != (from, offset) {
            return;
        }
        image.extend_from_slice(bytes);
        if (image.len() as u64) < total {
            let progress = Progress::Seeded { offset: image.len() as u64 };
            return self.copy.group.send(post, from, Note::Progress { epoch, progress });
        }
        let image = Bytes::from(std::mem::take(image));
        let Ok((annals, snapshot)) = postcard::take_from_bytes::<Annals>(&image) else {
            let message = "the serializer's release is not compatible with this one";
            return self.end(post, Err(Error::refused(ErrorKind::Mismatch, message)));
        };
        // A checked replica keeps a state that ought to be the same, and so remains a witness.
        let is_kept = annals.style.checks().is_some()
            && self.has_state()
            && self.copy.annals.last_effect == annals.last_effect;
        if !is_kept {
            self.copy.work.restore(image.slice_ref(snapshot));
        }
        (self.copy.log, self.copy.commit) = (Log::starting_after(annals.end), 0);
        self.copy.annals = annals;
        self.role = Role::Following(Follower::seeded(from, epoch, !is_kept));
    }

    /// One that is not seated keeps its state, since a record that it never got may have seated it.
    pub(super) fn stop_learning(&mut self) {
        if let Role::Following(_) = self.role {
            self.role = Role::Seeking(Seeker::default());
        }
    }

    fn lead_alone(&mut self, post: &mut Post) {
        let seats = vec![Seat { peer: post.me, replica: self.id }];
        self.lead(post, self.copy.group.stamp, seats, BTreeMap::new());
    }
}
