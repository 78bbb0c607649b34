//! The bytes on the wire. A frame is parsed once, here, into typed values.

mod charter;
mod codec;
pub mod control;
pub mod data;
mod frame;
mod keys;
pub mod probe;

pub use charter::CHARTER_BYTES;
pub use codec::{Field, Malformed, Reader, ValueRef, Writer};
pub use frame::{
    claimed_sender, Encoding, Frame, FrameCodec, Header, Plane, Recipient, Rejection,
    SessionParams, Transmit, Versions, HEADER_BYTES, TAG_BYTES, VERSIONS,
};
pub use keys::{KeyId, Keyring, Session};
