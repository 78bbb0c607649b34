//! What the core needs from its surroundings, in userspace. The module has its own `host`, with
//! the same interface.

use core::ops::{Deref, DerefMut};

/// An allocation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoMemory;

/// A value on the heap.
pub type Boxed<T> = Box<T>;

/// Moves `value` to the heap.
pub fn boxed<T>(value: T) -> Result<Boxed<T>, NoMemory> {
    Ok(Box::new(value))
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
