//! The TOML file as it is written, and its translation into a checked [`Config`].

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use hidra_core::config::{self as core, Cluster, Timing};
use hidra_core::node::NodeId as CheckedId;
use hidra_core::time::Span;
use hidra_uapi as uapi;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::Deserialize;
use toml::Spanned;

use super::{Config, NodeAddress, NodeConfig, Preset};
use super::{DEFAULT_MTU, DEFAULT_STATE_DIR, FILE_VERSION};
use crate::abi::encode_name;
use crate::MAX_NODES;

/// What is wrong, and with which bytes of the file.
pub struct Flaw {
    pub span: Option<Range<usize>>,
    pub message: String,
}

fn flaw<'a, T: 'a>(at: impl Into<Option<&'a Spanned<T>>>, message: impl Into<String>) -> Flaw {
    Flaw { span: at.into().map(Spanned::span), message: message.into() }
}

#[derive(Deserialize)]
struct Versioned {
    version: Option<Spanned<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: u32,
    name: Spanned<String>,
    interface: Option<String>,
    mtu: Option<Spanned<u32>>,
    tie_breaker: Option<Spanned<u32>>,
    port_group: Option<String>,
    state_dir: Option<Spanned<PathBuf>>,
    #[serde(default)]
    timing: TimingTable,
    #[serde(default)]
    node: Vec<NodeTable>,
}

type Written = Spanned<humantime_serde::Serde<Duration>>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct TimingTable {
    preset: Option<Spanned<String>>,
    heartbeat: Option<Written>,
    lease: Option<Written>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeTable {
    id: Spanned<u32>,
    address: Spanned<NodeAddress>,
    votes: Option<Spanned<u32>>,
    interface: Option<String>,
}

pub fn parse(text: &str) -> Result<Config, Flaw> {
    deserialize::<IgnoredAny>(text).map_err(|flaw| explain_syntax(text, flaw))?;
    // The version goes first: a later one's keys would only be reported as unknown.
    match deserialize::<Versioned>(text)?.version {
        Some(version) if *version.get_ref() == FILE_VERSION => deserialize::<File>(text)?.check(),
        None => Err(flaw::<()>(None, format!("no version; begin with `version = {FILE_VERSION}`"))),
        Some(version) => Err(flaw(
            &version,
            format!("this release reads only version {FILE_VERSION}; correct it, or upgrade"),
        )),
    }
}

fn deserialize<T: DeserializeOwned>(text: &str) -> Result<T, Flaw> {
    toml::from_str(text).map_err(|error| Flaw {
        span: error.span(),
        message: error.message().trim().replace('\n', "; "),
    })
}

/// Names the causes that are hard to see in an editor.
fn explain_syntax(text: &str, Flaw { span, message }: Flaw) -> Flaw {
    let culprit = span.as_ref().and_then(|span| text.get(span.start..)?.chars().next());
    let cause = match culprit {
        _ if text.lines().any(|line| line.contains('\r')) => {
            "lines end in a lone carriage return; save the file with Unix line endings".into()
        }
        Some('`') => "remove the backticks".into(),
        Some(odd) if !odd.is_ascii() => {
            format!("the character U+{:04X} is not ASCII; type it again", u32::from(odd))
        }
        _ => message,
    };
    Flaw { span, message: format!("not valid TOML: {cause}") }
}

impl File {
    fn check(self) -> Result<Config, Flaw> {
        let name = self.name.get_ref();
        let encoded_name = encode_name(name).ok_or_else(|| {
            let most = uapi::NAME_BYTES - 1;
            flaw(&self.name, format!("the name must be 1 to {most} bytes of printable text"))
        })?;
        if let Some(relative) = self.state_dir.as_ref().filter(|it| it.get_ref().is_relative()) {
            return Err(flaw(relative, "state_dir must be an absolute path"));
        }
        let lines = self.node.iter().map(NodeTable::check).collect::<Result<Vec<_>, _>>()?;
        let lowest = lines.iter().map(|line| line.id).min().ok_or_else(|| {
            flaw::<()>(None, "no nodes; add a [[node]] with an id and an address for each")
        })?;
        let tie_breaker = self.tie_breaker.as_ref().map_or(Ok(lowest), check_id)?;
        let mtu = self.mtu.as_ref().map_or(DEFAULT_MTU, |mtu| *mtu.get_ref());
        let timing = self.timing()?;
        Cluster::new(name.as_bytes(), timing, mtu, tie_breaker, lines.iter().copied())
            .map_err(|error| self.explain(error))?;
        self.check_addresses()?;

        let node = |(table, line): (NodeTable, core::NodeConfig)| NodeConfig {
            id: line.id.get(),
            address: table.address.into_inner(),
            votes: line.votes,
            interface: table.interface.or_else(|| self.interface.clone()),
        };
        let mut nodes: Vec<_> = self.node.into_iter().zip(lines).map(node).collect();
        nodes.sort_by_key(|node| node.id);
        Ok(Config {
            name: self.name.into_inner(),
            encoded_name,
            mtu,
            tie_breaker: tie_breaker.get(),
            port_group: self.port_group,
            state_dir: self.state_dir.map_or(DEFAULT_STATE_DIR.into(), Spanned::into_inner),
            heartbeat: duration(timing.heartbeat()),
            lease: duration(timing.lease()),
            nodes,
        })
    }

    fn timing(&self) -> Result<Timing, Flaw> {
        // The ABI counts whole microseconds.
        let span = |it: &Written| Span::micros(crate::time::nanos(**it.get_ref()) / 1000);
        match (&self.timing.preset, &self.timing.heartbeat, &self.timing.lease) {
            (None, None, None) => Ok(Preset::Default.timing()),
            (Some(preset), None, None) => match preset.get_ref().parse::<Preset>() {
                Ok(preset) => Ok(preset.timing()),
                Err(unknown) => Err(flaw(preset, unknown.to_string())),
            },
            (None, Some(heartbeat), Some(lease)) => {
                Timing::new(span(heartbeat), span(lease)).map_err(|error| self.explain(error))
            }
            (_, heartbeat, lease) => Err(flaw(
                heartbeat.as_ref().or(lease.as_ref()),
                "give either a preset, or both heartbeat and lease",
            )),
        }
    }

    fn check_addresses(&self) -> Result<(), Flaw> {
        for (index, node) in self.node.iter().enumerate() {
            let address = *node.address.get_ref();
            for earlier in &self.node[..index] {
                let (id, theirs) = (earlier.id.get_ref(), *earlier.address.get_ref());
                let message = if address.backend() != theirs.backend() {
                    format!("node {id} has another kind of address; use MAC addresses for all nodes, or IP:port for all")
                } else if address.is_ipv6() != theirs.is_ipv6() {
                    format!("node {id} has another version of IP; use IPv4 for all nodes, or IPv6 for all")
                } else if address.collides_with(theirs) {
                    format!("{address} collides with node {id}'s {theirs}; give each node its own MAC address, or its own two UDP ports")
                } else {
                    continue;
                };
                return Err(flaw(&node.address, message));
            }
        }
        Ok(())
    }

    /// Puts a rule of the core into words, at the value that broke it.
    fn explain(&self, error: core::ConfigError) -> Flaw {
        match error {
            core::ConfigError::Heartbeat => flaw(
                &self.timing.heartbeat,
                format!("the heartbeat must be at least {:?}", duration(Timing::MIN_HEARTBEAT)),
            ),
            core::ConfigError::Lease => {
                let (fewest, most) = Timing::HEARTBEATS_PER_LEASE.into_inner();
                let longest = duration(Timing::MAX_LEASE);
                flaw(
                    &self.timing.lease,
                    format!(
                        "the lease must be {fewest} to {most} heartbeats, and at most {longest:?}"
                    ),
                )
            }
            core::ConfigError::Mtu => {
                flaw(&self.mtu, format!("mtu must be from {} to {}", uapi::MIN_MTU, uapi::MAX_MTU))
            }
            core::ConfigError::DuplicateId(id) => flaw(
                self.node.iter().map(|node| &node.id).filter(|it| *it.get_ref() == id.get()).nth(1),
                format!("duplicate id {}; give each node its own", id.get()),
            ),
            core::ConfigError::NoVotes => {
                flaw::<()>(None, "no node has a vote; give some node one")
            }
            core::ConfigError::TieBreaker => {
                flaw(&self.tie_breaker, "tie_breaker must be the id of one of the nodes")
            }
        }
    }
}

impl NodeTable {
    /// The address is left out, since the core only digests it.
    fn check(&self) -> Result<core::NodeConfig<'static>, Flaw> {
        let votes = self.votes.as_ref().map_or(1, |votes| *votes.get_ref());
        let votes =
            votes.try_into().map_err(|_| flaw(&self.votes, "votes must be from 0 to 255"))?;
        Ok(core::NodeConfig { id: check_id(&self.id)?, votes, address: &[] })
    }
}

fn check_id(id: &Spanned<u32>) -> Result<CheckedId, Flaw> {
    CheckedId::new(*id.get_ref())
        .ok_or_else(|| flaw(id, format!("a node's id must be from 1 to {MAX_NODES}")))
}

pub fn duration(span: Span) -> Duration {
    Duration::from_nanos(span.0)
}
