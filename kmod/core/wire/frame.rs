//! What stands around the body of every frame.
//!
//! | Offset | Bytes | Field |
//! | --- | --- | --- |
//! | 0 | 1 | wire version |
//! | 1 | 2 | length of the whole frame, since Ethernet pads short ones |
//! | 3 | 4 | digest of the cluster's name |
//! | 7 | 4 | id of the key, or 0 |
//! | 11 | 5 | sender's id and incarnation |
//! | 16 | 1 | recipient's id, or 0 for all |
//! | 17 | 12 | sender's session |
//! | 29 | 8 | counter |
//! | 37 | | the body, encrypted if there is a key |
//! | | 16 | the AES-256-GCM tag of header and body; without a key, their CRC-32C and zeros |
//!
//! The nonce is the plane, the recipient, two zeros and the counter.

use super::codec::struct_fields;
use super::keys::{Ciphers, KeyId, Keyring, Origin, Session};
use super::{Malformed, Reader, Writer};
use crate::host::{crc32c, NoMemory};
use crate::link::Links;
use crate::node::{Identity, NodeId};
use crate::uapi::MAX_MTU;

/// The wire versions that this release speaks.
pub const VERSIONS: Versions = Versions { oldest: 1, newest: 2 };
/// The header's size.
pub const HEADER_BYTES: usize = 37;
/// The size of what follows the body.
pub const TAG_BYTES: usize = 16;

const SENDER_OFFSET: usize = 11;

/// One node, or all if `None`.
pub type Recipient = Option<NodeId>;

/// A range of wire versions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Versions {
    /// The first.
    pub oldest: u8,
    /// The last.
    pub newest: u8,
}

impl Versions {
    /// All of them.
    pub fn range(self) -> core::ops::RangeInclusive<u8> {
        self.oldest..=self.newest
    }
}

/// The wire version and the key of a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Encoding {
    /// The wire version.
    pub version: u8,
    /// The key.
    pub key: KeyId,
}

/// The two kinds of traffic. A frame of one is never taken for the other's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plane {
    /// The monitor's and the links'.
    Control = 1,
    /// The transport's.
    Data = 2,
}

/// A frame for the driver to send, at the front of the buffer that it passed in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transmit {
    /// Where it goes. A frame for all is sent to each known address, since a switch may drop
    /// broadcasts.
    pub to: Recipient,
    /// Whether it is for a node that may be at an unknown address, or share a known one.
    pub needs_broadcast: bool,
    /// It goes once on each of these.
    pub via: Links,
    /// Its size.
    pub length: usize,
}

/// Why a frame was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// It is cut short, damaged, or breaks the format.
    Malformed,
    /// It has a wire version that this release does not speak.
    Version,
    /// It belongs to another cluster.
    OtherCluster,
    /// It is for another node, or claims to come from this one.
    Misaddressed,
    /// This node lacks its key, or only one end has keys.
    OtherKey,
    /// It was not made with the key that it names.
    Forged,
    /// It has come before, or cannot be shown to be new.
    Replayed,
}

impl Rejection {
    /// In the order of declaration.
    pub const ALL: [Self; 7] = [
        Self::Malformed,
        Self::Version,
        Self::OtherCluster,
        Self::Misaddressed,
        Self::OtherKey,
        Self::Forged,
        Self::Replayed,
    ];
}

impl From<Malformed> for Rejection {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

/// The header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the module's table describes the fields")]
pub struct Header {
    pub version: u8,
    pub length: u16,
    pub cluster: u32,
    pub key: KeyId,
    pub sender: Identity,
    pub to: Recipient,
    pub session: Session,
    pub counter: u64,
}

struct_fields! {
    Header { version, length, cluster, key, sender, to, session, counter }
    Versions { oldest, newest }
}

impl Header {
    /// What the frame is written in.
    pub fn encoding(&self) -> Encoding {
        Encoding { version: self.version, key: self.key }
    }

    /// The body of the frame that starts with it.
    pub fn body_of<'a>(&self, frame: &'a [u8]) -> Result<Reader<'a>, Malformed> {
        let end = usize::from(self.length).saturating_sub(TAG_BYTES);
        frame.get(HEADER_BYTES..end).map(Reader).ok_or(Malformed)
    }

    fn origin(&self) -> Origin {
        Origin { key: self.key, sender: self.sender.id, session: self.session }
    }

    fn nonce(&self, plane: Plane) -> [u8; 12] {
        let mut nonce = [0; 12];
        let mut writer = Writer::new(&mut nonce);
        writer.put(&(plane as u8));
        writer.put(&self.to);
        writer.put(&0u16);
        writer.put(&self.counter);
        nonce
    }
}

/// A frame that is intact and for this node. It may still be a replay.
#[derive(Debug)]
pub struct Frame<'a> {
    /// Its header.
    pub header: Header,
    /// Its body, in the clear.
    pub body: Reader<'a>,
}

/// What a node needs to seal and open frames: its identity, session and keys.
#[derive(Clone)]
pub struct SessionParams {
    /// The digest of the cluster's name.
    pub cluster: u32,
    /// This run.
    pub me: Identity,
    /// Its random name.
    pub session: Session,
    /// What it speaks.
    pub versions: Versions,
    /// What it holds.
    pub keys: Keyring,
}

impl SessionParams {
    /// Those of a node that is down. They seal and admit no frame.
    pub fn none() -> Self {
        Self {
            cluster: 0,
            me: Identity { id: NodeId::FIRST, incarnation: 0 },
            session: Session::default(),
            versions: Versions { oldest: 1, newest: 0 },
            keys: Keyring::default(),
        }
    }
}

/// Seals this node's frames of one plane, and opens those of others. No two frames of a session may
/// have the same plane, recipient and counter, since that is their nonce.
pub struct FrameCodec {
    plane: Plane,
    session_params: SessionParams,
    ciphers: Ciphers,
    /// The last counter that [`Self::seal`] used. It never goes back, even for a new session.
    counter: u64,
}

impl FrameCodec {
    /// One that has sealed nothing yet.
    pub fn new(plane: Plane, session_params: SessionParams) -> Result<Self, NoMemory> {
        Ok(Self { plane, session_params, ciphers: Ciphers::new()?, counter: 0 })
    }

    /// One for the data that goes to one peer, or comes from one.
    pub fn for_one_peer(session_params: SessionParams) -> Result<Self, NoMemory> {
        let ciphers = Ciphers::for_one_peer(&session_params.keys)?;
        Ok(Self { plane: Plane::Data, session_params, ciphers, counter: 0 })
    }

    /// Who it seals for.
    pub fn session_params(&self) -> &SessionParams {
        &self.session_params
    }

    /// Changes that. It allocates nothing.
    pub fn renew(&mut self, session_params: &SessionParams) {
        self.session_params.clone_from(session_params);
        self.ciphers.clear();
    }

    /// Builds a frame in `buffer` around what `body` writes. Returns its size, if it fits.
    pub fn seal(
        &mut self,
        to: Recipient,
        encoding: Encoding,
        buffer: &mut [u8],
        body: impl FnOnce(&mut Writer<'_>),
    ) -> Option<usize> {
        let counter = self.counter.checked_add(1)?;
        self.seal_numbered(to, (encoding, counter), buffer, body)
            .inspect(|_| self.counter = counter)
    }

    /// The same, for a caller that keeps the counters itself.
    pub fn seal_numbered(
        &mut self,
        to: Recipient,
        (Encoding { version, key }, counter): (Encoding, u64),
        buffer: &mut [u8],
        body: impl FnOnce(&mut Writer<'_>),
    ) -> Option<usize> {
        let SessionParams { cluster, me, session, versions, ref keys } = self.session_params;
        if !versions.range().contains(&version) {
            return None;
        }
        let mut writer = Writer::new(buffer.get_mut(HEADER_BYTES..)?);
        body(&mut writer);
        writer.put(&[0; TAG_BYTES]);
        let length = u16::try_from(writer.finish()?.len().checked_add(HEADER_BYTES)?).ok()?;
        let frame = buffer.get_mut(..length.into())?;
        let header = Header { version, length, cluster, key, sender: me, to, session, counter };
        Writer::new(frame).put(&header);
        if keys.is_empty() {
            let (covered, tag) = frame.split_last_chunk_mut()?;
            *tag = checksum(covered);
            return Some(frame.len());
        }
        let cipher = self.ciphers.get(keys, header.origin(), me.id)?;
        cipher.seal(&header.nonce(self.plane), HEADER_BYTES, frame).then_some(frame.len())
    }

    /// Checks that `bytes` are an intact frame from a peer to this node, and decrypts them.
    pub fn open<'a>(&mut self, bytes: &'a mut [u8]) -> Result<Frame<'a>, Rejection> {
        let SessionParams { cluster, me, versions, ref keys, .. } = self.session_params;
        if !versions.range().contains(&Reader(bytes).get()?) {
            return Err(Rejection::Version);
        }
        let header: Header = Reader(bytes).get()?;
        let frame = bytes.get_mut(..header.length.into()).ok_or(Malformed)?;
        let is_whole = (HEADER_BYTES + TAG_BYTES..=MAX_MTU as usize).contains(&frame.len());
        let (covered, tag) = frame.split_last_chunk().filter(|_| is_whole).ok_or(Malformed)?;
        if header.key == KeyId::NONE && *tag != checksum(covered) {
            return Err(Rejection::Malformed);
        } else if header.cluster != cluster {
            return Err(Rejection::OtherCluster);
        } else if !keys.admits(header.key) {
            return Err(Rejection::OtherKey);
        } else if header.sender.id == me.id || header.to.is_some_and(|id| id != me.id) {
            return Err(Rejection::Misaddressed);
        }
        let is_authentic = keys.is_empty()
            || (self.ciphers.get(keys, header.origin(), me.id))
                .is_some_and(|cipher| cipher.open(&header.nonce(self.plane), HEADER_BYTES, frame));
        let body = header.body_of(frame)?;
        is_authentic.then_some(Frame { header, body }).ok_or(Rejection::Forged)
    }
}

/// The node that a frame claims to come from, before anything is checked.
pub fn claimed_sender(frame: &[u8]) -> Option<NodeId> {
    NodeId::new((*frame.get(SENDER_OFFSET)?).into())
}

fn checksum(covered: &[u8]) -> [u8; TAG_BYTES] {
    let mut tag = [0; TAG_BYTES];
    Writer::new(&mut tag).put(&crc32c(0, covered));
    tag
}
