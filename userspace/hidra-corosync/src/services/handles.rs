//! Things that a client holds by a number, such as iterators.

use std::collections::BTreeMap;

use crate::fields::{Error, Result};
use crate::sys::ClientId;

const MAX_FOR_CLIENT: usize = 256;

pub struct Handles<T> {
    held: BTreeMap<(ClientId, u64), T>,
    last: u64,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self { held: BTreeMap::new(), last: 0 }
    }
}

impl<T> Handles<T> {
    pub fn add(&mut self, client: ClientId, item: T) -> Result<u64> {
        if self.held.range((client, 0)..=(client, u64::MAX)).count() >= MAX_FOR_CLIENT {
            return Err(Error::NoResources);
        }
        self.last += 1;
        self.held.insert((client, self.last), item);
        Ok(self.last)
    }

    pub fn get(&mut self, client: ClientId, handle: u64) -> Result<&mut T> {
        self.held.get_mut(&(client, handle)).ok_or(Error::BadHandle)
    }

    pub fn remove(&mut self, client: ClientId, handle: u64) -> Result<T> {
        self.held.remove(&(client, handle)).ok_or(Error::BadHandle)
    }

    pub fn remove_all(&mut self, client: ClientId) {
        self.held.retain(|key, _| key.0 != client);
    }

    pub fn iter(&self) -> impl Iterator<Item = (ClientId, &T)> {
        self.held.iter().map(|(key, item)| (key.0, item))
    }
}
