//! The TOML file as it is written, and its translation into a checked [`Config`].

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use hidra_core::charter::Charter;
use hidra_core::config::{ConfigError, Timing};
use hidra_core::time::Span;
use hidra_uapi as uapi;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::Deserialize;
use toml::Spanned;

use super::nodes::{self, NodeTable, NO_SECOND_ADDRESS};
use super::{Config, NodeConfig, Preset, WatchdogConfig};
use super::{DEFAULT_KEY_FILE, DEFAULT_MTU, DEFAULT_STATE_DIR, DEFAULT_WATCHDOG, FILE_VERSION};
use crate::abi::encode_name;
use crate::time::nanos;
use crate::{Backend, NodeId};

/// What is wrong, and with which bytes of the file.
pub struct ParseError {
    pub span: Option<Range<usize>>,
    pub message: String,
}

pub fn parse_error<'a, T: 'a>(
    at: impl Into<Option<&'a Spanned<T>>>,
    message: impl Into<String>,
) -> ParseError {
    ParseError { span: at.into().map(Spanned::span), message: message.into() }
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
    key_file: Option<Spanned<PathBuf>>,
    #[serde(default)]
    insecure: bool,
    interface: Option<String>,
    second_interface: Option<Spanned<String>>,
    mtu: Option<Spanned<u32>>,
    tie_breaker: Option<Spanned<u32>>,
    port_group: Option<String>,
    state_dir: Option<Spanned<PathBuf>>,
    #[serde(default)]
    timing: TimingTable,
    watchdog: Option<WatchdogTable>,
    #[serde(default)]
    node: Vec<NodeTable>,
}

/// Those that people add to a finished file, and so at its end.
const TOP_LEVEL_KEYS: [&str; 6] =
    ["key_file", "insecure", "mtu", "tie_breaker", "port_group", "state_dir"];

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
struct WatchdogTable {
    device: Option<Spanned<PathBuf>>,
    timeout: Written,
}

pub fn parse(text: &str) -> Result<Config, ParseError> {
    deserialize::<IgnoredAny>(text).map_err(|parse_error| explain_syntax(text, parse_error))?;
    // The version goes first: a later one's keys would only be reported as unknown.
    match deserialize::<Versioned>(text)?.version {
        Some(version) if *version.get_ref() == FILE_VERSION => deserialize::<File>(text)?.check(),
        None => Err(parse_error::<()>(
            None,
            format!("no version; begin with `version = {FILE_VERSION}`"),
        )),
        Some(version) => Err(parse_error(
            &version,
            format!("this release reads only version {FILE_VERSION}; correct it, or upgrade"),
        )),
    }
}

fn deserialize<T: DeserializeOwned>(text: &str) -> Result<T, ParseError> {
    toml::from_str(text).map_err(|error| {
        let mut message = error.message().trim().replace('\n', "; ");
        let is_misplaced = |key: &&str| message.starts_with(&format!("unknown field `{key}`"));
        if let Some(key) = TOP_LEVEL_KEYS.into_iter().find(is_misplaced) {
            message = format!(
                "`{key}` is part of the table above it here; move it before the first table"
            );
        }
        ParseError { span: error.span(), message }
    })
}

fn explain_syntax(text: &str, ParseError { span, message }: ParseError) -> ParseError {
    let cause = hidden_cause(text, span.as_ref().map_or(text.len(), |it| it.start));
    ParseError { span, message: format!("not valid TOML: {}", cause.unwrap_or(message)) }
}

/// Why TOML's syntax is broken at this offset, if that is hard to see in an editor.
#[doc(hidden)]
pub fn hidden_cause(text: &str, offset: usize) -> Option<String> {
    Some(match text.get(offset..).and_then(|it| it.chars().next()) {
        _ if text.lines().any(|line| line.contains('\r')) => {
            "lines end in a lone carriage return; save the file with Unix line endings".into()
        }
        Some('`') => "remove the backticks".into(),
        Some(odd) if !odd.is_ascii() => {
            format!("the character U+{:04X} is not ASCII; type it again", u32::from(odd))
        }
        _ => return None,
    })
}

impl File {
    fn check(self) -> Result<Config, ParseError> {
        let name = self.name.get_ref();
        let encoded_name = encode_name(name).ok_or_else(|| {
            let most = uapi::NAME_BYTES - 1;
            parse_error(&self.name, format!("the name must be 1 to {most} bytes of printable text"))
        })?;
        if let Some(relative) = self.state_dir.as_ref().filter(|it| it.get_ref().is_relative()) {
            return Err(parse_error(relative, "state_dir must be an absolute path"));
        }
        let mtu = self.mtu.as_ref().map_or(DEFAULT_MTU, |mtu| *mtu.get_ref());
        if !(uapi::MIN_MTU..=uapi::MAX_MTU).contains(&mtu) {
            let rule = format!("mtu must be from {} to {}", uapi::MIN_MTU, uapi::MAX_MTU);
            return Err(parse_error(&self.mtu, rule));
        }
        let (nodes, timing) = (self.nodes()?, self.timing()?);
        let watchdog =
            self.watchdog.as_ref().map(|table| table.check(nodes[0].address.backend(), timing));
        Ok(Config {
            key_file: self.key_file()?,
            tie_breaker: self.tie_breaker(&nodes)?,
            watchdog: watchdog.transpose()?,
            name: self.name.into_inner(),
            encoded_name,
            mtu,
            port_group: self.port_group,
            state_dir: self.state_dir.map_or(DEFAULT_STATE_DIR.into(), Spanned::into_inner),
            heartbeat: duration(timing.heartbeat()),
            lease: duration(timing.lease()),
            nodes,
        })
    }

    fn nodes(&self) -> Result<Vec<NodeConfig>, ParseError> {
        let nodes = nodes::check(&self.node)?;
        if self.second_interface.is_some() && nodes[0].second_address.is_none() {
            return Err(parse_error(&self.second_interface, NO_SECOND_ADDRESS));
        }
        let second_interface = self.second_interface.clone().map(Spanned::into_inner);
        let with_defaults = |node: NodeConfig| NodeConfig {
            interface: node.interface.or(self.interface.clone()),
            second_interface: node.second_interface.or(second_interface.clone()),
            ..node
        };
        Ok(nodes.into_iter().map(with_defaults).collect())
    }

    fn tie_breaker(&self, nodes: &[NodeConfig]) -> Result<NodeId, ParseError> {
        let id = self.tie_breaker.as_ref().map_or(nodes[0].id, |id| *id.get_ref());
        let rule =
            || parse_error(&self.tie_breaker, "tie_breaker must be the id of one of the nodes");
        nodes.iter().any(|node| node.id == id).then_some(id).ok_or_else(rule)
    }

    fn key_file(&self) -> Result<Option<PathBuf>, ParseError> {
        match (&self.key_file, self.insecure) {
            (None, true) => Ok(None),
            (None, false) => Ok(Some(DEFAULT_KEY_FILE.into())),
            (Some(path), true) => {
                Err(parse_error(path, "insecure = true turns keys off; remove either it or key_file"))
            }
            (Some(path), false) => match path.get_ref().as_os_str().as_encoded_bytes() {
                [] => Err(parse_error(path, "key_file is empty; name a file, or turn keys off with `insecure = true`")),
                // Messages name the file, and would give this key away.
                text if text.len() == 2 * uapi::KEY_BYTES && text.iter().all(u8::is_ascii_hexdigit) => {
                    Err(parse_error(path, "key_file is the path of a file, not a key; make the file with `hidractl keygen`"))
                }
                _ => Ok(Some(path.get_ref().clone())),
            },
        }
    }

    fn timing(&self) -> Result<Timing, ParseError> {
        // The ABI counts whole microseconds.
        let span = |it: &Written| Span::micros(nanos(**it.get_ref()) / 1000);
        match (&self.timing.preset, &self.timing.heartbeat, &self.timing.lease) {
            (None, None, None) => Ok(Preset::Default.timing()),
            (Some(preset), None, None) => match preset.get_ref().parse::<Preset>() {
                Ok(preset) => Ok(preset.timing()),
                Err(unknown) => Err(parse_error(preset, unknown.to_string())),
            },
            (None, Some(heartbeat), Some(lease)) => {
                Timing::new(span(heartbeat), span(lease)).map_err(|error| self.explain(error))
            }
            (_, heartbeat, lease) => Err(parse_error(
                heartbeat.as_ref().or(lease.as_ref()),
                "give either a preset, or both heartbeat and lease",
            )),
        }
    }

    /// Puts a rule of the core into words, at the value that broke it.
    fn explain(&self, error: ConfigError) -> ParseError {
        if error == ConfigError::Heartbeat {
            let shortest = duration(Timing::MIN_HEARTBEAT);
            let rule = format!("the heartbeat must be at least {shortest:?}");
            return parse_error(&self.timing.heartbeat, rule);
        }
        let (fewest, most) = Timing::HEARTBEATS_PER_LEASE.into_inner();
        let longest = duration(Timing::MAX_LEASE);
        let rule =
            format!("the lease must be {fewest} to {most} heartbeats, and at most {longest:?}");
        parse_error(&self.timing.lease, rule)
    }
}

impl WatchdogTable {
    fn check(&self, backend: Backend, timing: Timing) -> Result<WatchdogConfig, ParseError> {
        let (timeout, longest) =
            (**self.timeout.get_ref(), u64::from(uapi::MAX_WATCHDOG_MS / 1000));
        let shortest = duration(timing.lease().times(Charter::LEASES_PER_WATCHDOG));
        if timeout.subsec_nanos() != 0 || !(1..=longest).contains(&timeout.as_secs()) {
            let rule = format!("a watchdog's timeout must be whole seconds, from 1s to {longest}s");
            return Err(parse_error(&self.timeout, rule));
        } else if timeout < shortest {
            let rule = format!("the timeout must be at least {shortest:?} with this lease, or a view change would reset healthy nodes");
            return Err(parse_error(&self.timeout, rule));
        } else if backend == Backend::Daemon {
            return Err(parse_error(&self.timeout, "only the kernel module feeds a watchdog, and these nodes have the daemon's addresses; remove [watchdog]"));
        }
        let device = self.device.clone().map_or(DEFAULT_WATCHDOG.into(), Spanned::into_inner);
        if device.is_relative() {
            return Err(parse_error(
                &self.device,
                "the watchdog's device must be an absolute path",
            ));
        }
        Ok(WatchdogConfig { device, timeout })
    }
}

pub fn duration(span: Span) -> Duration {
    Duration::from_nanos(span.0)
}
