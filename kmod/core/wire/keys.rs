//! The cluster's keys, and the ciphers that are derived from them.
//!
//! No frame is encrypted with a cluster's key. Each run of each node has a key of its own, derived
//! from that and a random session, so a counter is a nonce that cannot repeat, whatever becomes of
//! state files.

use super::codec::struct_fields;
use crate::errno::Errno;
use crate::host::{hmac_sha256, wipe, Aead, Boxed, List, NoMemory};
use crate::node::NodeId;
use crate::uapi::{Key, KEY_BYTES, MAX_KEYS};

/// The random name of one run of one node.
pub type Session = [u8; 12];

/// The public name of a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyId(pub u32);

impl KeyId {
    /// No key: the frame is in the clear.
    pub const NONE: Self = Self(0);
}

struct_fields! {
    KeyId { 0 }
}

/// The keys that a node holds, oldest first.
#[derive(Clone, Default)]
pub struct Keyring {
    ids: [KeyId; MAX_KEYS],
    secrets: [[u8; KEY_BYTES]; MAX_KEYS],
}

impl Keyring {
    /// Checks that there are not too many keys, and none twice.
    pub fn new(keys: &[Key]) -> Result<Self, Errno> {
        let mut ring = Self::default();
        for ((id, secret), key) in ring.ids.iter_mut().zip(&mut ring.secrets).zip(keys) {
            let [a, b, c, d, ..] = hmac_sha256(&key.bytes, &[b"hidra key id"]);
            *id = KeyId(u32::from_be_bytes([a, b, c, d]).max(1));
            secret.copy_from_slice(&key.bytes);
        }
        let [older, newer] = ring.ids;
        let repeated = older == newer && !keys.is_empty();
        (keys.len() <= MAX_KEYS && !repeated).then_some(ring).ok_or(Errno::Invalid)
    }

    /// The keys' names, padded with [`KeyId::NONE`].
    pub fn slots(&self) -> [KeyId; MAX_KEYS] {
        self.ids
    }

    /// The keys' names.
    pub fn ids(&self) -> impl Iterator<Item = KeyId> {
        self.ids.into_iter().filter(|&id| id != KeyId::NONE)
    }

    /// Whether frames are in the clear.
    pub fn is_empty(&self) -> bool {
        self.ids().next().is_none()
    }

    /// Whether frames that name `id` can be taken.
    pub fn admits(&self, id: KeyId) -> bool {
        self.ids().any(|held| held == id) || (id == KeyId::NONE && self.is_empty())
    }

    fn secret(&self, id: KeyId) -> Option<&[u8; KEY_BYTES]> {
        self.ids().zip(&self.secrets).find_map(|(held, secret)| (held == id).then_some(secret))
    }
}

impl Drop for Keyring {
    fn drop(&mut self) {
        wipe(self.secrets.as_flattened_mut());
    }
}

/// What decides the key of a frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Origin {
    pub(super) key: KeyId,
    pub(super) sender: NodeId,
    pub(super) session: Session,
}

/// The ciphers last used. A miss costs a derivation, and never memory.
pub(super) struct Ciphers(List<(Option<Origin>, Boxed<Aead>)>);

impl Ciphers {
    /// The slots that the other nodes share. This node's own is the one after them.
    const SHARED_SLOTS: usize = 32;

    pub(super) fn new() -> Result<Self, NoMemory> {
        List::filled(Self::SHARED_SLOTS.saturating_add(1), || Ok((None, Aead::boxed()?))).map(Self)
    }

    /// One slot, for the data of one peer in one direction. Without `keys` it needs none.
    pub(super) fn for_one_peer(keys: &Keyring) -> Result<Self, NoMemory> {
        List::filled((!keys.is_empty()).into(), || Ok((None, Aead::for_data()?))).map(Self)
    }

    /// The cipher of `origin`, if `keys` has its key.
    pub(super) fn get(&mut self, keys: &Keyring, origin: Origin, me: NodeId) -> Option<&mut Aead> {
        let secret = keys.secret(origin.key)?;
        let shared = origin.sender.index() % Self::SHARED_SLOTS;
        let slot = if origin.sender == me { Self::SHARED_SLOTS } else { shared };
        let slot = slot.min(self.0.len().saturating_sub(1));
        let (cached, cipher) = self.0.get_mut(slot)?;
        if cached.replace(origin) != Some(origin) {
            let sender = origin.sender.get().to_be_bytes();
            let mut key = hmac_sha256(secret, &[b"hidra frames", &sender, &origin.session]);
            cipher.set_key(&key);
            wipe(&mut key);
        }
        Some(cipher)
    }

    /// Forgets every derived key.
    pub(super) fn clear(&mut self) {
        for (cached, cipher) in self.0.iter_mut() {
            if cached.take().is_some() {
                cipher.set_key(&[0; KEY_BYTES]);
            }
        }
    }
}
