// SPDX-License-Identifier: GPL-2.0-only

//! What the core needs from its surroundings, in the kernel. `core/host.rs` has the same interface.

use core::ops::{Deref, DerefMut};

use kernel::alloc::Flags;
use kernel::prelude::*;
use kernel::sync::{Arc, UniqueArc};
use kernel::uaccess::UserSlice;

pub use crate::checksum::crc32c;
use crate::sys::extend_within_capacity;
pub use crate::sys::{hmac_sha256, wipe, Aead};

/// An allocation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoMemory;

/// Every failure reaches a caller, so none needs a warning.
fn flags() -> Flags {
    GFP_KERNEL | __GFP_NOWARN
}

/// A value on the heap.
pub type Boxed<T> = KBox<T>;

/// Moves `value` to the heap.
pub fn boxed<T>(value: T) -> Result<Boxed<T>, NoMemory> {
    KBox::new(value, flags()).map_err(|_| NoMemory)
}

/// A value on the heap that is freed with its last clone.
pub type Counted<T> = Arc<T>;

/// One that can still be changed. Making it a [`Counted`] cannot fail.
pub type Unique<T> = UniqueArc<T>;

/// Moves `value` to the heap, to be shared later.
pub fn unique<T>(value: T) -> Result<Unique<T>, NoMemory> {
    UniqueArc::new(value, flags()).map_err(|_| NoMemory)
}

impl Aead {
    /// One that has yet to be given a key.
    pub fn boxed() -> Result<Boxed<Self>, NoMemory> {
        boxed(Self::new(false).ok_or(NoMemory)?)
    }

    /// The same, for many large frames. It may sleep.
    pub fn for_data() -> Result<Boxed<Self>, NoMemory> {
        boxed(Self::new(true).ok_or(NoMemory)?)
    }
}

/// A vector that grows only when asked to, and fallibly.
#[derive(Debug)]
pub struct List<T>(KVVec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(KVVec::new())
    }
}

impl<T> List<T> {
    /// Makes room for `additional` more items.
    pub fn reserve(&mut self, additional: usize) -> Result<(), NoMemory> {
        self.0.reserve(additional, flags()).map_err(|_| NoMemory)
    }

    /// Appends `item` if room was reserved for it. It never allocates.
    pub fn push(&mut self, item: T) -> Result<(), NoMemory> {
        self.0.push_within_capacity(item).map_err(|_| NoMemory)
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
        self.0.retain(keep);
    }
}

impl List<u8> {
    /// Appends `bytes`, allocating if no room was reserved.
    #[inline(always)]
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), NoMemory> {
        if self.room() < bytes.len() {
            self.reserve(bytes.len())?;
        }
        extend_within_capacity(&mut self.0, bytes).then_some(()).ok_or(NoMemory)
    }

    /// Appends a caller's bytes.
    pub(crate) fn append_from(&mut self, bytes: UserSlice) -> Result {
        bytes.read_all(&mut self.0, flags())
    }

    /// `length` zero bytes.
    pub fn zeroed(length: usize) -> Result<Self, NoMemory> {
        KVVec::from_elem(0, length, flags()).map(Self).map_err(|_| NoMemory)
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
