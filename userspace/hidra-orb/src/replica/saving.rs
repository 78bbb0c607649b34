//! Fetching a replica's snapshot file.

use std::io::Write;
use std::sync::mpsc::Receiver;

use bytes::Bytes;
use hidra::{Address, NodeId};
use hidra_orb_core::replication::storage::Chunk;
use parking_lot::Mutex;

use super::inspect::not_replicated;
use super::{Availability, Digest, Replicas};
use crate::call::call;
use crate::root::RootRef;
use crate::runtime::peer_of;
use crate::servant::{Request, Response, Servant};
use crate::{
    Error, ErrorKind, Interface, Object, Operation, Orb, Reference, Result, Skeleton, Style,
};

impl Orb {
    /// Writes a snapshot file of a replicated object, with every write that has returned. Of a
    /// checked one, it is a state that its replicas agree on. It fails with `Dormant` if the object
    /// has no current replica, and with `Conflict` if nested calls or a transaction stay open.
    pub fn save(&self, name: &str, file: &mut impl Write) -> Result<()> {
        let object = self.replicas(name)?;
        let source = match (object.state, object.style) {
            (Availability::Dormant | Availability::Lost, _) => {
                let kind = if object.state == Availability::Lost {
                    ErrorKind::Lost
                } else {
                    ErrorKind::Dormant
                };
                let message = format!(
                    "{name:?} {}, so a snapshot could lack answered writes; `hidractl save --node` \
                     saves what one replica has",
                    object.trouble().unwrap_or_default()
                );
                return Err(Error::refused(kind, message));
            }
            (_, Style::Checked { k, .. }) => {
                let (digests, enough) = (self.digests(name)?, usize::from(k) + 1);
                let is_sound = object.halted.is_none();
                agreed(&digests, if is_sound { enough.min(digests.len()) } else { enough })?
            }
            _ => object.replicas[0].address,
        };
        let root = RootRef::at(self, peer_of(source));
        let download = root.save(name, true).or_else(|error| match error.kind() {
            // A replica of the first release, which must be saved for the upgrade, checks nothing.
            ErrorKind::Mismatch
                if object.replicas[0].intents == 0 && object.prepared_for.is_none() =>
            {
                root.save(name, false)
            }
            ErrorKind::Mismatch => Err(Error::refused(
                ErrorKind::Conflict,
                format!("{name:?} has nested calls or a transaction open"),
            )),
            _ => Err(error),
        });
        copy(&download?, file)
    }

    /// Writes one of the replica on this node, whatever the others have. It may lack answered
    /// writes, and may show only a part of a call that has made nested ones.
    pub fn save_from(&self, name: &str, node: NodeId, file: &mut impl Write) -> Result<()> {
        let source = self.replicas(name)?.replicas.into_iter().find(|it| it.address.node == node);
        let message = format!("{name:?} has no replica on node {node}");
        let source = source.ok_or(Error::refused(ErrorKind::Lost, message))?.address;
        copy(&RootRef::at(self, peer_of(source)).save(name, false)?, file)
    }

    /// An object from which a snapshot of this ORB's replica can be read once, while it is held.
    pub(crate) fn offer_snapshot(&self, name: &str, whole: bool) -> Result<Object> {
        self.runtime().program(name).ok_or_else(|| not_replicated(name))?;
        let file = Mutex::new(self.runtime().save(name, whole)?);
        self.export::<Download, _>(file).map(|download| download.0)
    }

    pub(super) fn replicas(&self, name: &str) -> Result<Replicas> {
        let binding = self.binding(name, self.runtime().options.timeout)?;
        binding.replication.ok_or_else(|| match binding.interface {
            Some(_) => not_replicated(name),
            None => Error::refused(ErrorKind::TimedOut, format!("{name:?} does not answer")),
        })
    }
}

fn copy(download: &Object, file: &mut impl Write) -> Result<()> {
    let mut offset = 0;
    loop {
        let part: Bytes = call::<_, Error>(download, 0, &offset).wait()?;
        if part.is_empty() {
            return Ok(());
        }
        offset += part.len();
        let unwritten = |error| format!("cannot write the snapshot: {error}");
        file.write_all(&part).map_err(|it| Error::refused(ErrorKind::Other, unwritten(it)))?;
    }
}

/// A replica whose state `enough` of them have.
fn agreed(digests: &[Digest], enough: usize) -> Result<Address> {
    let witnesses = |it: &Digest| digests.iter().filter(|other| other.digest == it.digest).count();
    let message = "too few replicas agree to tell which is right; save each with \
                   `hidractl save --node`, and compare them";
    let source = digests.iter().find(|it| witnesses(it) >= enough);
    source.map(|it| it.address).ok_or(Error::refused(ErrorKind::Halted, message))
}

#[derive(Clone)]
struct Download(Object);

impl Reference for Download {
    type Async = Self;

    const INTERFACE: &'static Interface = &Interface::new(
        "IDL:hidra/Download:1.0",
        "Download",
        &[],
        &[Operation::new("read", "", 0)],
    );

    fn object(&self) -> &Object {
        &self.0
    }

    fn from_object_unchecked(object: Object) -> Self {
        Self(object)
    }
}

impl Skeleton<Mutex<SnapshotFile>> for Download {
    fn dispatch(servant: &Servant<Mutex<SnapshotFile>>, request: &Request) -> Response {
        request.answer(|_offset: usize| servant.shared().lock().read())
    }
}

/// A snapshot file, which is written as it is read.
pub struct SnapshotFile {
    pub(super) chunks: Receiver<Result<Chunk>>,
    pub(super) is_over: bool,
}

impl SnapshotFile {
    /// The next part. It is empty only after the last.
    pub fn read(&mut self) -> Result<Bytes> {
        if self.is_over {
            return Ok(Bytes::new());
        }
        let cut_short = |_| Error::failed("the replica ended before its snapshot was complete");
        let Chunk { bytes, is_last } = self.chunks.recv().map_err(cut_short)??;
        self.is_over = is_last;
        Ok(bytes)
    }
}
