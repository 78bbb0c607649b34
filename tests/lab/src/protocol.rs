//! What the host and a guest's agent say to each other. Tests have no need of it.
//!
//! Each message travels with the [`JobId`] of the command that it concerns.

use std::ffi::OsString;
use std::io::{self, Read, Write};

use serde::{de::DeserializeOwned, Deserialize, Serialize};

/// Names a command within one boot of a guest.
pub type JobId = u64;

/// The most bytes of a stream in one message: the capacity of a pipe.
pub const CHUNK_BYTES: usize = 64 << 10;

/// The byte with which an agent announces that its guest has booted.
pub const READY: u8 = b'R';

/// The size of a terminal.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Terminal {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

/// From the host to the agent.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Runs a program with arguments, on pipes or on a new terminal.
    Spawn(Vec<OsString>, Option<Terminal>),
    /// Input, of which the host sends no more until [`Event::StdinTaken`].
    Stdin(Vec<u8>),
    /// The end of the input.
    CloseStdin,
    /// Signals the command.
    Signal(i32),
    /// Kills the command's process group.
    Abandon,
    /// The answer to [`Event::Throttled`].
    Proceed,
}

/// From the agent to the host.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The command's process id, or why it could not start.
    Spawned(Result<u32, String>),
    /// The last input is in the command's pipe.
    StdinTaken,
    /// Standard output.
    Stdout(Vec<u8>),
    /// Standard error.
    Stderr(Vec<u8>),
    /// Output waits until the host has caught up to here, which bounds the host's memory.
    Throttled,
    /// The exit status, or 128 plus the fatal signal.
    Exited(i32),
}

/// Writes a message after its length.
pub fn send(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    stream.write_all(&[&(body.len() as u32).to_le_bytes(), &body[..]].concat())
}

/// Reads what [`send`] wrote.
pub fn receive<T: DeserializeOwned>(mut stream: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_le_bytes(length) as usize];
    stream.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}
