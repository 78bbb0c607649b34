// SPDX-License-Identifier: GPL-2.0-only

//! The keys of a request, on their way to the core.

use core::ops::Deref;

use kernel::prelude::*;

use crate::host::{wipe, List};
use crate::uapi::{Key, MAX_KEYS};
use crate::user;

/// The one copy that the driver makes, which is wiped however the request ends.
pub(crate) struct Keys(List<Key>);

impl Keys {
    pub(crate) fn read(address: u64, count: u32) -> Result<Self> {
        let count = Some(count as usize).filter(|&count| count <= MAX_KEYS).ok_or(EINVAL)?;
        let mut keys = Self(user::zeroed_array(count)?);
        user::fill_array(address, &mut keys.0)?;
        Ok(keys)
    }
}

impl Deref for Keys {
    type Target = [Key];

    fn deref(&self) -> &[Key] {
        &self.0
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        wipe(self.0.as_mut_bytes());
    }
}
