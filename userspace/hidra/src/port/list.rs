//! Lists of a node's ports, and of the cluster's groups.

use hidra_uapi as uapi;
use nix::errno::Errno;
use serde::Serialize;

use super::{Address, Gone};
use crate::abi::{decode_name, encode_name, non_zero};
use crate::{Error, Node, Result};

/// One of this node's ports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PortInfo {
    /// Its address.
    pub address: Address,
    /// The service that it answers to.
    pub service: Option<u32>,
    /// The process that opened it, as the initial PID namespace numbers it.
    pub pid: u32,
    /// That process's user.
    pub uid: u32,
    /// Bytes waiting to be read.
    pub inbound_bytes: u64,
    /// Bytes waiting to be sent.
    pub outbound_bytes: u64,
    /// How often it promised to check in.
    pub check_in_ms: Option<u32>,
    /// Why it is fenced, if it is.
    pub fenced: Option<Gone>,
}

/// One member of one group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GroupMember {
    /// The group's name.
    pub group: String,
    /// The member.
    pub address: Address,
    /// The stamp of its joining.
    pub stamp: u64,
}

impl Node {
    /// Lists this node's ports. Needs the permission to open one.
    pub fn ports(&self) -> Result<Vec<PortInfo>> {
        let entries = self.handle.ports().map_err(|errno| list_error("list ports", errno))?;
        let port = |raw: &uapi::PortEntry| PortInfo {
            address: Address::from_abi(raw.address),
            service: non_zero(raw.service),
            pid: raw.pid,
            uid: raw.uid,
            inbound_bytes: raw.inbound_bytes,
            outbound_bytes: raw.outbound_bytes,
            check_in_ms: non_zero(raw.check_in_ms),
            fenced: non_zero(raw.fenced).map(Gone::from_code),
        };
        Ok(entries.iter().map(port).collect())
    }

    /// Lists the members of all groups in the cluster, oldest first. Needs the permission to open
    /// a port.
    pub fn group_members(&self) -> Result<Vec<GroupMember>> {
        self.list_members([0; uapi::NAME_BYTES])
    }

    /// Lists those of one group, likewise.
    pub fn members_of(&self, group: &str) -> Result<Vec<GroupMember>> {
        self.list_members(encode_name(group).ok_or_else(|| Error::InvalidGroupName(group.into()))?)
    }

    fn list_members(&self, name: [u8; uapi::NAME_BYTES]) -> Result<Vec<GroupMember>> {
        let entries =
            self.handle.group_members(name).map_err(|errno| list_error("list groups", errno))?;
        let member = |raw: &uapi::GroupEntry| GroupMember {
            group: decode_name(&raw.name),
            address: Address::from_abi(raw.address),
            stamp: raw.stamp,
        };
        Ok(entries.iter().map(member).collect())
    }
}

fn list_error(action: &'static str, errno: Errno) -> Error {
    match errno {
        Errno::EACCES => Error::PortDenied,
        _ => Error::general(action, errno),
    }
}
