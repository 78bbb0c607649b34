//! Fetching a replica's snapshot file.

use std::io::Write;

use bytes::Bytes;
use hidra::{Address, NodeId};

use super::inspect::not_replicated;
use super::{Availability, Digest, Replicas};
use crate::call::call;
use crate::naming::{check_name, not_bound};
use crate::root::RootRef;
use crate::runtime::peer_of;
use crate::servant::{Request, Response, Servant};
use crate::{
    Error, ErrorKind, Interface, Object, Operation, Orb, Reference, Result, Skeleton, Style,
};

impl Orb {
    /// Writes a snapshot file of a replicated object, with every write that has returned. Of one
    /// that is dormant, it is the newest state that is present, which may lack some. Of a checked
    /// one, it is a state that its replicas agree on.
    pub fn save(&self, name: &str, file: &mut impl Write) -> Result<()> {
        let object = self.replicas(name)?;
        let is_awake = !matches!(object.state, Availability::Dormant | Availability::Lost);
        let source = match object.style {
            Style::Checked { k, .. } if is_awake => {
                let (digests, enough) = (self.digests(name)?, usize::from(k) + 1);
                let is_sound = object.halted.is_none();
                agreed(&digests, if is_sound { enough.min(digests.len()) } else { enough })?
            }
            _ => object.replicas[0].address,
        };
        self.download(name, source, file)
    }

    /// Writes one of the replica on this node, whatever the others have.
    pub fn save_from(&self, name: &str, node: NodeId, file: &mut impl Write) -> Result<()> {
        let source = self.replicas(name)?.replicas.into_iter().find(|it| it.address.node == node);
        let message = format!("{name:?} has no replica on node {node}");
        self.download(name, source.ok_or(Error::refused(ErrorKind::Lost, message))?.address, file)
    }

    /// An object from which a snapshot of this ORB's replica can be read, for as long as it is held.
    pub(crate) fn offer_snapshot(&self, name: &str) -> Result<Object> {
        self.runtime().machine(name).ok_or_else(|| not_replicated(name))?;
        self.export::<Download, _>(self.runtime().save(name)?).map(|download| download.0)
    }

    fn replicas(&self, name: &str) -> Result<Replicas> {
        check_name(name)?;
        let binding = self.bindings_of(Some(name), self.runtime().options.timeout)?.pop();
        let binding = binding.ok_or_else(|| not_bound(name))?;
        binding.replication.ok_or_else(|| match binding.interface {
            Some(_) => not_replicated(name),
            None => Error::refused(ErrorKind::TimedOut, format!("{name:?} does not answer")),
        })
    }

    fn download(&self, name: &str, source: Address, file: &mut impl Write) -> Result<()> {
        let source = RootRef::at(self, peer_of(source)).save(name)?;
        let mut offset = 0;
        loop {
            let part: Bytes = call::<_, Error>(&source, 0, &offset).wait()?;
            if part.is_empty() {
                return Ok(());
            }
            offset += part.len();
            let unwritten = |error| format!("cannot write the snapshot: {error}");
            file.write_all(&part).map_err(|it| Error::refused(ErrorKind::Other, unwritten(it)))?;
        }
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

impl Skeleton<Bytes> for Download {
    fn dispatch(servant: &Servant<Bytes>, request: &Request) -> Response {
        const PART_BYTES: usize = 1 << 20;
        request.answer(|offset: usize| {
            let file = servant.shared();
            let start = offset.min(file.len());
            Ok::<_, Error>(file.slice(start..file.len().min(start + PART_BYTES)))
        })
    }
}
