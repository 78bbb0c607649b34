//! How a replica that is not current becomes so: it creates the object, is seeded, or resumes.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::following::Follower;
use super::{Replica, Role};
use crate::replication::context::Context;
use crate::replication::log::Log;
use crate::replication::metadata::Metadata;
use crate::replication::record::InSyncReplica;
use crate::replication::wire::{MemberStatus, Note, Progress};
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
    pub(super) fn handle_member_status(
        &mut self,
        cx: &mut Context,
        from: Peer,
        status: MemberStatus,
    ) {
        let name = &self.state.group.name;
        let refusal = match (&status, &self.role) {
            (MemberStatus::Live { kind, .. }, Role::Seeking(_)) if *kind != self.kind => {
                let message = format!("the replicas of {name:?} have {kind}, not {}", self.kind);
                Some(Error::refused(ErrorKind::Mismatch, message))
            }
            (MemberStatus::Live { instance, .. }, Role::Seeking(_))
                if self.has_state() && *instance != self.state.metadata.instance =>
            {
                let message = format!(
                    "{name:?} was created anew while this replica was away; its state is kept, \
                     and can be saved"
                );
                Some(Error::refused(ErrorKind::AlreadyBound, message))
            }
            _ => None,
        };
        self.state.group.set_status(from, status);
        refusal.into_iter().for_each(|error| self.end(cx, Err(error)));
    }

    /// The older members must all be waiting for the object. The younger ones wait for this one.
    pub(super) fn consider_founding(&mut self, cx: &mut Context) {
        let group = &self.state.group;
        let elders = || group.members.iter().filter(|it| Some(it.since) < group.since);
        let objects = |status: &MemberStatus| !matches!(status, MemberStatus::Blank { .. });
        if group.has_missed_an_elder || elders().filter_map(|it| it.status.as_ref()).any(objects) {
            let message = format!("an object is already named {:?}; join it instead", group.name);
            self.end(cx, Err(Error::refused(ErrorKind::AlreadyBound, message)));
        } else if elders().all(|elder| elder.status.is_some()) {
            self.lead_alone(cx);
        }
    }

    /// With no current replica, the one with the newest log goes on, once all that were current with
    /// it are back with their state. One of them would otherwise have records that it lacks.
    pub(super) fn consider_resuming(&mut self, cx: &mut Context) {
        let metadata = &self.state.metadata;
        let (own, mut returned) = (self.position(), vec![self.id]);
        for member in &self.state.group.members {
            match member.status {
                Some(MemberStatus::Blank { .. }) => {}
                Some(MemberStatus::Stale { instance, position })
                    if instance == metadata.instance && position < own =>
                {
                    returned.push(position.replica);
                }
                _ => return,
            }
        }
        if own.is_in_sync
            && metadata.in_sync.iter().all(|member| returned.contains(&member.replica))
        {
            self.lead_alone(cx);
        }
    }

    pub(super) fn handle_seed(
        &mut self,
        cx: &mut Context,
        (from, epoch): (Peer, u64),
        (offset, total): (u64, u64),
        bytes: &[u8],
    ) {
        if offset == 0 && !self.is_current(cx.me) {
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
            return self.state.group.send(cx, from, Note::Progress { epoch, progress });
        }
        let image = Bytes::from(std::mem::take(image));
        let Ok((metadata, snapshot)) = postcard::take_from_bytes::<Metadata>(&image) else {
            let message = "the serializer's release is not compatible with this one";
            return self.end(cx, Err(Error::refused(ErrorKind::Mismatch, message)));
        };
        // A checked replica keeps a state that ought to be the same, and so remains a witness.
        let is_kept = metadata.style.checks().is_some()
            && self.has_state()
            && self.state.metadata.last_effect == metadata.last_effect;
        if !is_kept {
            self.state.work.restore(image.slice_ref(snapshot));
        }
        (self.state.log, self.state.commit) = (Log::starting_after(metadata.end), 0);
        self.state.metadata = metadata;
        self.role = Role::Following(Follower::seeded(from, epoch, !is_kept));
    }

    /// One that is not in sync keeps its state, since a record that it never got may have added it.
    pub(super) fn stop_learning(&mut self) {
        if let Role::Following(_) = self.role {
            self.role = Role::Seeking(Seeker::default());
        }
    }

    fn lead_alone(&mut self, cx: &mut Context) {
        let replicas = vec![InSyncReplica { peer: cx.me, replica: self.id }];
        self.lead(cx, self.state.group.stamp, replicas, BTreeMap::new());
    }
}
