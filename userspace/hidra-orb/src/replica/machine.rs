//! A replica's state, of any type, as the runtime sees it.

use serde::de::DeserializeOwned;
use serde::Serialize;

use crate::servant::{Request, Response};
use crate::Interface;

/// A state as it was at one moment. It appends itself to some bytes.
pub type Capture = Box<dyn FnOnce(Vec<u8>) -> Result<Vec<u8>, String> + Send>;

/// The broker never has `apply`, `capture` or `restore` overlap any other call.
pub trait Machine: Send + Sync {
    /// The interface, and the version of the snapshots and updates.
    fn kind(&self) -> (&'static Interface, u32);
    /// Runs an operation, and returns its update. The state stays as it is.
    fn execute(&self, request: &Request) -> Result<(Response, Option<Vec<u8>>), String>;
    fn apply(&self, update: &[u8]) -> Result<(), String>;
    fn capture(&self) -> Result<Capture, String>;
    fn restore(&self, snapshot: &[u8]) -> Result<(), String>;
}

pub const NO_STATE: &str = "the replica has no state yet";

pub fn encode(value: &impl Serialize, prefix: Vec<u8>) -> Result<Vec<u8>, String> {
    postcard::to_extend(value, prefix).map_err(|error| {
        format!("cannot write the state ({error}); it may refer to replicated objects, and to no others")
    })
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let cause = match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => return Ok(value),
        Ok(_) => "bytes are left over".into(),
        Err(error) => error.to_string(),
    };
    Err(format!("cannot read the state ({cause}); it was written by a program with other types"))
}
