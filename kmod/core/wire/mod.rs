//! The bytes on the wire. A frame is parsed once, here, into typed values.

mod codec;
pub mod control;
pub mod data;
mod frame;

pub use codec::{Field, Malformed, Reader, Writer};
pub use frame::{Envelope, Frame, Recipient, Rejection, Transmit, HEADER_BYTES, VERSION};
