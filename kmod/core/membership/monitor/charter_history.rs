//! The charters that a node has run under, so that an old configuration file is not taken for a new
//! change.

use crate::charter::Charter;
use crate::wire::{Field, Malformed, Reader, Writer};

/// How many a node remembers.
const DEPTH: usize = 16;

/// Their digests, newest first and then zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CharterHistory([u64; DEPTH]);

impl CharterHistory {
    /// Whether `charter` is among them.
    pub fn has(&self, charter: &Charter) -> bool {
        self.0.contains(&digest(charter))
    }

    /// Makes `charter` the newest.
    pub fn note(&mut self, charter: &Charter) {
        let mut moved = digest(charter);
        let newest = moved;
        for slot in &mut self.0 {
            moved = core::mem::replace(slot, moved);
            if moved == newest {
                break;
            }
        }
    }
}

/// One charter has one digest, whenever it was in force.
fn digest(charter: &Charter) -> u64 {
    charter.digest(0)
}

impl Field<'_> for CharterHistory {
    fn write(&self, writer: &mut Writer<'_>) {
        self.0.iter().for_each(|digest| writer.put(digest));
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut charter_history = Self::default();
        for digest in &mut charter_history.0 {
            *digest = reader.get()?;
        }
        Ok(charter_history)
    }
}
