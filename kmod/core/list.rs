//! What is built on the host's list, in the same way for every host.

use crate::host::{List, NoMemory};

impl<T> List<T> {
    /// `length` items, each from a call of `make`.
    pub fn filled<E: From<NoMemory>>(
        length: usize,
        mut make: impl FnMut() -> Result<T, E>,
    ) -> Result<Self, E> {
        let mut list = Self::default();
        list.reserve(length)?;
        for _ in 0..length {
            list.push(make()?)?;
        }
        Ok(list)
    }
}
