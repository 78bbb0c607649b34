//! Taking the log of a serializer, and its image first if the logs have parted.

use std::path::PathBuf;

use super::following::Follower;
use super::{Replica, Role};
use crate::replication::context::Context;
use crate::replication::state::Image;
use crate::replication::storage::{Chunk, Head, ImageReader, Source, Store};
use crate::replication::wire::{CatchUpMethod, GroupMessage, MemberStatus, ToSerializer};
use crate::{Error, Peer};

/// An image on its way here. The old state is kept until all has come.
pub struct Download {
    /// What the replica is to be then.
    pub follower: Follower,
    reader: ImageReader,
    /// The image so far, unless it goes to the disk.
    held: Option<Vec<u8>>,
    /// How much the serializer has been told is here.
    reported: u64,
}

impl Replica {
    pub(super) fn handle_offer(
        &mut self,
        cx: &mut Context,
        follower: Follower,
        seen: &MemberStatus,
        method: CatchUpMethod,
    ) {
        let (object, serializer, epoch) =
            (&self.state.group.name, follower.serializer, follower.epoch);
        // Only an out-of-sync replica can learn, and a volatile image would not replace its files.
        let has_files = self.state.store.as_ref().is_some_and(Store::has_state);
        let can_learn = matches!(seen, MemberStatus::Blank { .. } | MemberStatus::Stale { .. })
            && !(has_files && method == CatchUpMethod::Image { is_volatile: true });
        if !can_learn || self.member_status() != *seen || self.must_rejoin {
            self.state.group.send(
                cx,
                serializer,
                GroupMessage::ToSerializer { epoch, body: ToSerializer::Declined },
            );
            return self.state.group.announce_again(serializer);
        }
        let CatchUpMethod::Image { is_volatile } = method else {
            let lacking = follower.offered_at.saturating_sub(self.state.metadata.end);
            tracing::info!(object, "catching up with {lacking} records from {serializer}");
            self.stop_learning();
            return self.role = Role::Following(follower);
        };
        tracing::info!(object, "being seeded by {serializer}");
        self.checkpoint = None;
        let store = self.state.store.as_mut().filter(|_| !is_volatile);
        let held =
            store.map(|it| it.begin_snapshot(Source::Download(None))).is_none().then(Vec::new);
        let download = Download { follower, reader: ImageReader::new(), held, reported: 0 };
        self.role = Role::OutOfSync(Some(Box::new(download)));
    }

    pub(super) fn handle_seed(&mut self, cx: &mut Context, from: Peer, chunk: Chunk) {
        let Role::OutOfSync(Some(download)) = &mut self.role else { return };
        if download.follower.serializer != from {
            return;
        }
        download.reader.read(&chunk.bytes);
        let head = match chunk.is_last.then(|| download.reader.finish()).transpose() {
            Ok(head) => head,
            Err(cause) => {
                return self.end(cx, Err(Error::failed(format!("the image from {from}: {cause}"))));
            }
        };
        if let Some(Err(it)) =
            head.as_ref().map(|it| self.state.program.check(&it.interface, it.format))
        {
            return self.end(cx, Err(self.state.mismatch(&it)));
        }
        match (&mut download.held, &mut self.state.store) {
            (None, Some(store)) => store.write_snapshot(chunk, head),
            (None, None) => {}
            (Some(held), _) => {
                held.extend_from_slice(&chunk.bytes);
                if let Some(head) = head {
                    let image = Image::Held(std::mem::take(held).into());
                    self.install(head, image);
                }
            }
        }
    }

    /// The serializer sends more only as the disk takes it.
    pub(super) fn report_download(&mut self, cx: &mut Context) {
        let Role::OutOfSync(Some(download)) = &mut self.role else { return };
        let on_disk = || Some(self.state.store.as_ref()?.snapshot_progress()?.0);
        let offset = download.held.as_ref().map(|it| it.len() as u64).or_else(on_disk);
        if let Some(offset) = offset.filter(|&it| it > download.reported) {
            download.reported = offset;
            let (Follower { serializer, epoch, .. }, body) =
                (&download.follower, ToSerializer::Seeded { offset });
            self.state.group.send(
                cx,
                *serializer,
                GroupMessage::ToSerializer { epoch: *epoch, body },
            );
        }
    }

    /// The disk has replaced the old state, even if the serializer has left meanwhile.
    pub(super) fn handle_installed(&mut self, head: Head, path: PathBuf) {
        self.install(head, Image::Stored(path));
    }

    /// One that is not in sync keeps its state, since a record that it never got may have added it.
    pub(super) fn stop_learning(&mut self) {
        if let Role::OutOfSync(Some(_)) = self.role {
            self.state.store.iter_mut().for_each(|store| store.abandon_snapshot());
        }
        if let Role::Following(_) | Role::OutOfSync(_) = self.role {
            self.role = Role::OutOfSync(None);
        }
    }

    fn install(&mut self, head: Head, image: Image) {
        // A checked replica keeps a state that ought to be the same, and so can still check the others.
        let (old, new) = (&self.state.metadata, &head.metadata);
        let is_kept = new.style.checks().is_some()
            && (old.lineage.id, old.last_effect) == (new.lineage.id, new.last_effect);
        self.state.adopt(head, (!is_kept).then_some(image));
        if let Role::OutOfSync(download) = &mut self.role {
            if let Some(download) = download.take() {
                self.role = Role::Following(download.follower);
            }
        }
    }
}
