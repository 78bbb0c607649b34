//! The bytes on the wire. A frame is parsed once, here, into typed values.

mod charter;
mod codec;
pub mod control;
pub mod data;
mod frame;
mod keys;
pub mod probe;

pub use charter::CHARTER_BYTES;
pub use codec::{Field, Lent, Malformed, Reader, Writer};
pub use frame::{
    Credentials, Dialect, Envelope, Frame, Header, Plane, Recipient, Rejection, Transmit, Versions,
    HEADER_BYTES, TAG_BYTES, VERSIONS,
};
pub use keys::{KeyId, Keyring, Session};
