//! What the command line and the supervisor say to each other: one order for each connection.

use std::ffi::OsString;
use std::path::PathBuf;

use hidra_lab::{protocol::Terminal, Activity, Link, Rule};
use serde::{Deserialize, Serialize};

/// After its order a client sends its raw standard input, and then shuts down its writing half.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Run(usize, Vec<OsString>, Option<Terminal>),
    Put {
        node: usize,
        bytes: Vec<u8>,
        destination: String,
        mode: u32,
    },
    Kill(usize),
    Start(usize),
    Pause(usize),
    Resume(usize),
    /// With no link, on all of them.
    AddRule {
        link: Option<Link>,
        from: usize,
        to: usize,
        rule: Rule,
    },
    Unplug(usize, Link),
    Plug(usize, Link),
    StallDisk(usize),
    Heal,
    Capture(Link, Option<PathBuf>),
    Status,
    Console(usize),
    Down,
}

/// Every order is answered as if it were a command: with output, and then an exit status.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    Activity(Activity),
    /// Sent in a silence, to find out whether the client is still there.
    Probe,
    Failed(String),
}
