//! The `[[node]]` tables, and the rules that they obey together.

use std::net::IpAddr;

use serde::Deserialize;
use toml::Spanned;

use super::address::{collide, is_ipv6};
use super::file::{parse_error, ParseError};
use super::{NodeAddress, NodeConfig};
use crate::{NodeId, MAX_NODES};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeTable {
    id: Spanned<u32>,
    name: Option<Spanned<String>>,
    ip: Option<Spanned<IpAddr>>,
    address: Spanned<NodeAddress>,
    second_address: Option<Spanned<NodeAddress>>,
    votes: Option<Spanned<u32>>,
    witness: Option<Spanned<bool>>,
    interface: Option<String>,
    second_interface: Option<Spanned<String>>,
}

const MAX_NAME_BYTES: usize = 255;

pub const NO_SECOND_ADDRESS: &str =
    "second_interface means nothing without a second link; give every node a second_address";

/// The nodes by rising id, with only their own interfaces.
pub fn check(tables: &[NodeTable]) -> Result<Vec<NodeConfig>, ParseError> {
    let mut nodes: Vec<NodeConfig> = Vec::new();
    for table in tables {
        let node = table.check()?;
        if nodes.iter().any(|earlier| earlier.id == node.id) {
            return Err(parse_error(
                &table.id,
                format!("duplicate id {}; give each node its own", node.id),
            ));
        }
        table.check_names(&nodes)?;
        nodes.push(node);
    }
    let Some(last) = tables.last() else {
        return Err(parse_error::<()>(
            None,
            "no nodes; add a [[node]] with an id and an address for each",
        ));
    };
    if nodes.iter().all(|node| node.votes == 0) {
        return Err(parse_error::<()>(None, "no node has a vote; give some node one"));
    } else if nodes.iter().all(|node| node.witness) {
        return Err(parse_error(
            &last.witness,
            "every node is a witness; let some node host services",
        ));
    }
    check_link_count(tables)?;
    check_addresses(tables)?;
    nodes.sort_by_key(|node| node.id);
    Ok(nodes)
}

impl NodeTable {
    fn id(&self) -> NodeId {
        *self.id.get_ref()
    }

    fn check_names(&self, earlier: &[NodeConfig]) -> Result<(), ParseError> {
        if let Some(name) = self.name.as_ref().map(Spanned::get_ref) {
            // Pacemaker ignores the case of a name.
            let is_same =
                |it: &&NodeConfig| it.name.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(name));
            if !(1..=MAX_NAME_BYTES).contains(&name.len())
                || !name.bytes().all(|it| it.is_ascii_graphic())
            {
                let rule = format!(
                    "a node's name must be 1 to {MAX_NAME_BYTES} ASCII characters, without spaces"
                );
                return Err(parse_error(&self.name, rule));
            } else if let Some(NodeConfig { id, .. }) = earlier.iter().find(is_same) {
                return Err(parse_error(
                    &self.name,
                    format!("node {id} has that name too; give each node its own"),
                ));
            }
        }
        let Some(&ip) = self.ip.as_ref().map(Spanned::get_ref) else { return Ok(()) };
        if ip.is_unspecified() || ip.is_multicast() {
            return Err(parse_error(&self.ip, "ip must be an address of that one node"));
        }
        match earlier.iter().find(|it| it.ip == Some(ip)) {
            Some(NodeConfig { id, .. }) => Err(parse_error(
                &self.ip,
                format!("node {id} has that ip too; give each node its own"),
            )),
            None => Ok(()),
        }
    }

    fn check(&self) -> Result<NodeConfig, ParseError> {
        if !(1..=MAX_NODES).contains(&self.id()) {
            return Err(parse_error(
                &self.id,
                format!("a node's id must be from 1 to {MAX_NODES}"),
            ));
        } else if self.second_interface.is_some() && self.second_address.is_none() {
            return Err(parse_error(&self.second_interface, NO_SECOND_ADDRESS));
        }
        let votes = self.votes.as_ref().map_or(1, |votes| *votes.get_ref());
        Ok(NodeConfig {
            id: self.id(),
            name: self.name.clone().map(Spanned::into_inner),
            ip: self.ip.clone().map(Spanned::into_inner),
            address: *self.address.get_ref(),
            second_address: self.second_address.clone().map(Spanned::into_inner),
            votes: votes
                .try_into()
                .map_err(|_| parse_error(&self.votes, "votes must be from 0 to 255"))?,
            witness: self.witness.clone().is_some_and(Spanned::into_inner),
            interface: self.interface.clone(),
            second_interface: self.second_interface.clone().map(Spanned::into_inner),
        })
    }
}

fn check_link_count(tables: &[NodeTable]) -> Result<(), ParseError> {
    let first = |has_second| tables.iter().find(|it| it.second_address.is_some() == has_second);
    match (first(true), first(false)) {
        (Some(with), Some(without)) => Err(parse_error(
            &without.id,
            format!(
                "node {} has no second_address, but node {} has; give one to all nodes, or to none",
                without.id(),
                with.id()
            ),
        )),
        _ => Ok(()),
    }
}

fn check_addresses(tables: &[NodeTable]) -> Result<(), ParseError> {
    let mut earlier: Vec<(NodeId, usize, NodeAddress)> = Vec::new();
    for table in tables {
        let addresses = [&table.address].into_iter().chain(&table.second_address);
        for (link, written) in addresses.enumerate() {
            let address = *written.get_ref();
            for &(id, their_link, theirs) in &earlier {
                let message = if address.backend() != theirs.backend() {
                    format!("node {id} has another kind of address; use MAC addresses throughout, or IP:port throughout")
                } else if link == their_link && is_ipv6(address) != is_ipv6(theirs) {
                    format!("node {id} has another version of IP; use IPv4 for all nodes, or IPv6 for all")
                } else if collide(address, theirs) {
                    format!("{address} collides with node {id}'s {theirs}; on each link, give each node its own MAC address, or its own two UDP ports")
                } else {
                    continue;
                };
                return Err(parse_error(written, message));
            }
            earlier.push((table.id(), link, address));
        }
    }
    Ok(())
}
