//! What the core needs from its surroundings, in userspace. The module has its own `host`, with
//! the same interface.

use core::ops::{Deref, DerefMut};

use aes_gcm::{AeadInPlace, Aes256Gcm, KeyInit};
use hmac::{Hmac, Mac};
use sha2::Sha256;
use zeroize::Zeroize;

/// An allocation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoMemory;

/// A value on the heap.
pub type Boxed<T> = Box<T>;

/// Moves `value` to the heap.
pub fn boxed<T>(value: T) -> Result<Boxed<T>, NoMemory> {
    Ok(Box::new(value))
}

/// A value on the heap that is freed with its last clone.
pub type Counted<T> = std::sync::Arc<T>;

/// One that can still be changed. Making it a [`Counted`] cannot fail.
pub type Unique<T> = Box<T>;

/// Moves `value` to the heap, to be shared later.
pub fn unique<T>(value: T) -> Result<Unique<T>, NoMemory> {
    boxed(value)
}

/// A vector that grows only when asked to, and fallibly.
#[derive(Debug)]
pub struct List<T>(Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> List<T> {
    /// Makes room for `additional` more items.
    pub fn reserve(&mut self, additional: usize) -> Result<(), NoMemory> {
        self.0.try_reserve(additional).map_err(|_| NoMemory)
    }

    /// Appends `item` if room was reserved for it. It never allocates.
    pub fn push(&mut self, item: T) -> Result<(), NoMemory> {
        if self.0.len() == self.0.capacity() {
            return Err(NoMemory);
        }
        self.0.push(item);
        Ok(())
    }

    /// How many more items fit without allocating.
    pub fn room(&self) -> usize {
        self.0.capacity().saturating_sub(self.0.len())
    }

    /// Drops all items, and keeps their room.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Takes the last item.
    pub fn pop(&mut self) -> Option<T> {
        self.0.pop()
    }

    /// Keeps the items that `keep` accepts, in order.
    pub fn retain(&mut self, keep: impl FnMut(&mut T) -> bool) {
        self.0.retain_mut(keep);
    }
}

impl List<u8> {
    /// Appends `bytes`, allocating if no room was reserved.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), NoMemory> {
        self.reserve(bytes.len())?;
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    /// `length` zero bytes.
    pub fn zeroed(length: usize) -> Result<Self, NoMemory> {
        let mut list = Self::default();
        list.reserve(length)?;
        list.0.resize(length, 0);
        Ok(list)
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for List<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

/// Continues the CRC-32C `previous` (0 at first) over `bytes`.
pub fn crc32c(previous: u32, bytes: &[u8]) -> u32 {
    crc32c::crc32c_append(previous, bytes)
}

/// AES-256-GCM under one key.
pub struct Aead(Aes256Gcm);

impl Aead {
    /// One that has yet to be given a key.
    pub fn boxed() -> Result<Boxed<Self>, NoMemory> {
        boxed(Self(Aes256Gcm::new(&Default::default())))
    }

    /// The same, for many large frames. In the kernel, it may sleep.
    pub fn for_data() -> Result<Boxed<Self>, NoMemory> {
        Self::boxed()
    }

    /// Replaces the key.
    pub fn set_key(&mut self, key: &[u8; 32]) {
        self.0 = Aes256Gcm::new(key.into());
    }

    /// Encrypts a frame in place, but for its first `header_bytes`. Its last 16 become the tag of all.
    pub fn seal(&mut self, nonce: &[u8; 12], header_bytes: usize, frame: &mut [u8]) -> bool {
        parts(header_bytes, frame).is_some_and(|(header, payload, tag)| {
            let made = self.0.encrypt_in_place_detached(nonce.into(), header, payload);
            made.map(|it| *tag = it.into()).is_ok()
        })
    }

    /// Decrypts such a frame in place, and says whether its tag is right. If not, it is spoilt.
    pub fn open(&mut self, nonce: &[u8; 12], header_bytes: usize, frame: &mut [u8]) -> bool {
        parts(header_bytes, frame).is_some_and(|(header, payload, tag)| {
            self.0.decrypt_in_place_detached(nonce.into(), header, payload, (&*tag).into()).is_ok()
        })
    }
}

fn parts(header_bytes: usize, frame: &mut [u8]) -> Option<(&[u8], &mut [u8], &mut [u8; 16])> {
    let (header, rest) = frame.split_at_mut_checked(header_bytes)?;
    rest.split_last_chunk_mut().map(|(payload, tag)| (&*header, payload, tag))
}

/// The HMAC-SHA256 of `parts`, joined.
#[expect(clippy::expect_used, reason = "HMAC takes a key of any length")]
pub fn hmac_sha256(key: &[u8; 32], parts: &[&[u8]]) -> [u8; 32] {
    let start = <Hmac<Sha256> as Mac>::new_from_slice(key).expect("any length");
    parts.iter().fold(start, Mac::chain_update).finalize().into_bytes().into()
}

/// Zeroes `secret`, even if it is never read again.
pub fn wipe(secret: &mut [u8]) {
    secret.zeroize();
}
