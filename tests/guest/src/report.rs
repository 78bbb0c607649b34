//! What `hidractl --json` prints. These types are written apart from it, to hold it to its format.
#![allow(missing_docs, reason = "docs/hidractl.md describes the fields")]

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Member {
    pub id: usize,
    pub incarnation: u32,
    pub joined: u32,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Status {
    pub node: usize,
    pub incarnation: u32,
    pub view: u32,
    pub quorate: bool,
    pub open: bool,
    pub master: Option<usize>,
    pub step: Option<u32>,
    pub members: Vec<Member>,
    pub down_reason: Option<String>,
    pub heartbeat_ns: u64,
    pub quarantined: Vec<usize>,
    pub charter: u32,
    pub tie_breaker: usize,
    pub key_count: u32,
    pub key_in_use: u32,
}

impl Status {
    pub fn ids(&self) -> Vec<usize> {
        self.members.iter().map(|member| member.id).collect()
    }

    /// Panics if there is no such member.
    #[track_caller]
    pub fn member(&self, id: usize) -> Member {
        *self.members.iter().find(|member| member.id == id).expect("the node is a member")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct ViewChange {
    pub time_ns: u64,
    pub view: u32,
    pub members: Vec<usize>,
    pub arrived: Vec<usize>,
    pub left: Vec<usize>,
    pub cause: String,
    pub node: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Quarantine {
    pub time_ns: u64,
    pub view: u32,
    pub node: usize,
    pub took_ns: u64,
    pub cause: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Path {
    pub node: usize,
    pub link: usize,
    #[serde(rename = "in")]
    pub inbound: bool,
    #[serde(rename = "out")]
    pub outbound: bool,
    pub narrow: bool,
    pub round_trip_ns: u64,
    pub frame_bytes: usize,
}

impl Path {
    pub fn is_sound(&self) -> bool {
        self.inbound && self.outbound && !self.narrow
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    View(ViewChange),
    Quarantined(Quarantine),
    StepDone {
        view: u32,
        step: u32,
        slowest: usize,
    },
    StepMissed {
        view: u32,
        step: u32,
        pid: u32,
        reason: String,
    },
    Open {
        view: u32,
    },
    #[serde(other)]
    Other,
}
