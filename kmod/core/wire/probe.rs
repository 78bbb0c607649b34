//! What nodes say to learn of each other and of the paths between them. These frames share the
//! control plane with the monitor's. A node that is not heard is asked in the oldest wire version,
//! and every probe is answered in its own.

use super::codec::{struct_fields, tagged_enum};
use super::{Field, KeyId, Malformed, Reader, Session, Versions, Writer};
use crate::link::{Link, PerLink};
use crate::node::NodeSet;
use crate::time::Instant;
use crate::uapi::MAX_KEYS;

/// The size of a frame that holds a PROBE and no padding.
pub const SMALLEST_PROBE: u16 = 112;

tagged_enum! {
    /// The body of such a frame. What follows it is padding.
    #[derive(Clone, Copy, Debug)]
    pub enum ProbeMessage {
        /// It was sent at `stamp`, on the sender's clock.
        17 => Probe { stamp: Instant, profile: Profile },
        /// The PROBE that the run `asker` sent at `stamp` came on `link`, in `size` bytes.
        18 => Answer { asker: Session, stamp: Instant, link: Link, size: u16, profile: Profile },
    }
}

impl ProbeMessage {
    /// Whether `body` claims to be one, and not the monitor's.
    pub fn starts(body: Reader<'_>) -> bool {
        matches!(body.0, [17 | 18, ..])
    }
}

/// What a node tells of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    /// The wire versions that it speaks.
    pub versions: Versions,
    /// The keys that it holds.
    pub keys: [KeyId; MAX_KEYS],
    /// The one that it sends with.
    pub key_in_use: KeyId,
    /// Its watchdog's timeout, or 0.
    pub watchdog_ms: u32,
    /// The nodes that it hears on each link.
    pub hears: PerLink<NodeSet>,
}

struct_fields! {
    Profile { versions, keys, key_in_use, watchdog_ms, hears }
    PerLink<NodeSet> { 0 }
}

macro_rules! pair_fields {
    ($($item:ty),*) => {$(
        impl Field<'_> for [$item; 2] {
            fn write(&self, writer: &mut Writer<'_>) {
                self.iter().for_each(|item| writer.put(item));
            }

            fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                Ok([reader.get()?, reader.get()?])
            }
        }
    )*};
}
pair_fields!(KeyId, NodeSet);

impl Field<'_> for Link {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.put(&(*self == Self::Second));
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(if reader.get()? { Self::Second } else { Self::First })
    }
}
