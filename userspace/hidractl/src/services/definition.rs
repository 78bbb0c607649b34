//! A service's file.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use hidra::{NodeId, MAX_NODES};
use hidra_services_core::{longest_grace, CheckPlan, Plan, ResourcePlan, Rules, Timing};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::resources::{Address, Mount, Ocf, Program, Unit};
use super::resources::{Check, Kind, Probe, Resource};
use super::source::{digest, span_or, Parameters, Source, Span};

const MAX_RESOURCES: usize = 32;
/// How long an address takes to go once its keeper is killed, and a command.
const ADDRESS_STOP_TIME: Duration = Duration::from_millis(50);
const COMMAND_STOP_TIME: Duration = Duration::from_millis(250);
/// How long a command that has been killed may take to be gone, before its node is fenced.
const KILL_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    nodes: Option<Spanned<Vec<NodeId>>>,
    #[serde(default)]
    failback: bool,
    with: Option<Spanned<String>>,
    #[serde(default)]
    apart: Vec<Spanned<String>>,
    restarts: Option<u8>,
    wait_for_fencing: Option<Spanned<bool>>,
    grace: Option<Spanned<Span>>,
    stop_time: Option<Span>,
    #[serde(default)]
    resource: Vec<Spanned<ResourceTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResourceTable {
    address: Option<Spanned<String>>,
    interface: Option<Spanned<String>>,
    mount: Option<Spanned<String>>,
    device: Option<Spanned<String>>,
    r#type: Option<Spanned<String>>,
    options: Option<Spanned<String>>,
    unit: Option<Spanned<String>>,
    command: Option<Spanned<Vec<String>>>,
    user: Option<Spanned<String>>,
    ocf: Option<Spanned<String>>,
    parameters: Option<Spanned<Parameters>>,
    start_timeout: Option<Span>,
    stop_timeout: Option<Span>,
    check: Option<Spanned<CheckTable>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct CheckTable {
    tcp: Option<Spanned<String>>,
    http: Option<Spanned<String>>,
    command: Option<Spanned<Vec<String>>>,
    interval: Option<Span>,
    timeout: Option<Span>,
    failures: Option<std::num::NonZeroU8>,
}

/// What a service's file means.
#[derive(Serialize)]
pub struct Definition {
    pub rules: Rules,
    pub resources: Vec<Resource>,
    restarts: u32,
    pub grace: Option<Duration>,
    #[serde(skip)]
    pub spans: Spans,
}

/// Where those settings stand that only the other files or the cluster can find fault with.
#[derive(Default)]
pub struct Spans {
    pub nodes: Range<usize>,
    pub with: Range<usize>,
    pub apart: Vec<Range<usize>>,
    pub grace: Range<usize>,
    pub resources: Vec<Range<usize>>,
}

fn span_of<T>(value: &Option<Spanned<T>>) -> Option<Range<usize>> {
    value.as_ref().map(Spanned::span)
}

impl Definition {
    pub fn parse(source: &Source) -> Result<Self> {
        let file: File = source.parse()?;
        let spans = Spans {
            nodes: span_of(&file.nodes).unwrap_or_default(),
            with: span_of(&file.with).unwrap_or_default(),
            apart: file.apart.iter().map(Spanned::span).collect(),
            grace: span_of(&file.grace).unwrap_or_default(),
            resources: file.resource.iter().map(Spanned::span).collect(),
        };
        if !(1..=MAX_RESOURCES).contains(&file.resource.len()) {
            let span = spans.resources.last().cloned().unwrap_or_default();
            return Err(source.error(span, "a service has from 1 to 32 tables `[[resource]]`"));
        }
        let resources =
            file.resource.into_iter().map(|it| resource(source, it)).collect::<Result<Vec<_>>>()?;
        let outlives_lease = resources.iter().any(|it| it.kind.outlives_lease());
        if let Some(given) =
            file.wait_for_fencing.as_ref().filter(|it| outlives_lease && !it.get_ref())
        {
            let cause = "a mount, a unit or an OCF agent can outlive its lease, so it must wait";
            return Err(source.error(given.span(), cause));
        }
        let nodes = file.nodes.map(Spanned::into_inner);
        let is_bad = |nodes: &Vec<NodeId>| {
            let distinct = BTreeSet::from_iter(
                nodes.iter().filter(|it| (1..=MAX_NODES as NodeId).contains(it)),
            );
            nodes.is_empty() || distinct.len() != nodes.len()
        };
        if nodes.as_ref().is_some_and(is_bad) {
            return Err(source.error(spans.nodes, "list the ids of some nodes, each once"));
        }
        let has_command = resources.iter().any(|it| matches!(it.kind, Kind::Command(_)));
        let usual_stop_time = if has_command { COMMAND_STOP_TIME } else { ADDRESS_STOP_TIME };
        let (grace, stop_time) = (
            file.grace.map(|it| it.get_ref().0),
            file.stop_time.map_or(usual_stop_time, |it| it.0),
        );
        let rules = Rules {
            digest: 0,
            resources_digest: digest(&(
                Vec::from_iter(resources.iter().map(|it| &it.kind)),
                grace,
                stop_time,
            )),
            nodes: nodes.unwrap_or_default(),
            failback: file.failback,
            with: file.with.map(Spanned::into_inner),
            apart: file.apart.into_iter().map(Spanned::into_inner).collect(),
            claims: resources.iter().flat_map(|it| it.kind.claims()).collect(),
            outlives_lease,
            waits_for_fencing: file.wait_for_fencing.is_none_or(Spanned::into_inner),
            stop_time,
        };
        let mut definition =
            Self { rules, resources, restarts: file.restarts.unwrap_or(2).into(), grace, spans };
        definition.rules.digest = digest(&definition);
        Ok(definition)
    }

    /// The usual grace rides through a view change. Where the successor waits for fencing anyway, the
    /// longest costs nothing.
    pub fn timing(&self, lease: Duration) -> Timing {
        let usual = if self.rules.outlives_lease { longest_grace(lease) } else { lease * 2 / 3 };
        Timing {
            grace: self.grace.unwrap_or(usual).min(longest_grace(lease)),
            stop_time: self.rules.stop_time,
        }
    }

    pub fn plan(&self) -> Plan {
        let plan = |Resource { kind, start_timeout, stop_timeout, check }: &Resource| {
            let is_command = matches!(kind, Kind::Command(_));
            let Check { interval, timeout, failures, .. } = *check;
            let is_awaited = check.probe.is_some();
            ResourcePlan {
                name: kind.to_string(),
                start_timeout: *start_timeout,
                stop_timeout: *stop_timeout
                    + if is_command { KILL_PATIENCE } else { Duration::ZERO },
                check: (is_awaited || !is_command).then_some(CheckPlan {
                    interval,
                    timeout,
                    failures,
                    is_awaited,
                }),
            }
        };
        Plan { resources: self.resources.iter().map(plan).collect(), restarts: self.restarts }
    }
}

/// Takes a value, and has `read` find fault with it.
fn take<T, U>(
    source: &Source,
    value: &mut Option<Spanned<T>>,
    read: impl FnOnce(T) -> Result<U, &'static str>,
) -> Result<Option<U>> {
    let read = |it: Spanned<T>| {
        let span = it.span();
        read(it.into_inner()).map_err(|cause| source.error(span, cause))
    };
    value.take().map(read).transpose()
}

fn text(text: String) -> Result<String, &'static str> {
    let is_plain = !text.is_empty() && !text.starts_with('-') && !text.contains(char::is_control);
    is_plain
        .then_some(text)
        .ok_or("it must not be empty, start with `-` or have a control character")
}

fn kind(source: &Source, span: Range<usize>, it: &mut ResourceTable) -> Result<Kind> {
    let lacks = |what| source.error(span.clone(), what);
    let kind = if let Some((ip, prefix)) = take(source, &mut it.address, |it| Address::parse(&it))?
    {
        let interface = take(source, &mut it.interface, text)?;
        Kind::Address(Address {
            ip,
            prefix,
            interface: interface.ok_or_else(|| lacks("an address needs its `interface`"))?,
        })
    } else if let Some(target) = take(source, &mut it.mount, Mount::parse_target)? {
        Kind::Mount(Mount {
            target,
            device: take(source, &mut it.device, text)?
                .ok_or_else(|| lacks("a mount needs its `device`"))?,
            file_system: take(source, &mut it.r#type, text)?,
            options: take(source, &mut it.options, text)?,
        })
    } else if let Some(unit) = take(source, &mut it.unit, Unit::parse)? {
        Kind::Unit(unit)
    } else if let Some(program) = take(source, &mut it.command, Program::parse)? {
        Kind::Command(Program { user: take(source, &mut it.user, text)?, ..program })
    } else if let Some(agent) = take(source, &mut it.ocf, |it| Ocf::parse(&it))? {
        Kind::Ocf(Ocf {
            parameters: take(source, &mut it.parameters, Ok)?.unwrap_or_default(),
            ..agent
        })
    } else {
        return Err(lacks(
            "a resource needs one of `address`, `mount`, `unit`, `command` and `ocf`",
        ));
    };
    let texts = [
        &it.interface,
        &it.mount,
        &it.device,
        &it.r#type,
        &it.options,
        &it.unit,
        &it.user,
        &it.ocf,
    ];
    match texts
        .map(span_of)
        .into_iter()
        .chain([span_of(&it.command), span_of(&it.parameters)])
        .flatten()
        .next()
    {
        Some(span) => Err(source.error(
            span,
            format!("this does not belong to {kind}; each resource has its own `[[resource]]`"),
        )),
        None => Ok(kind),
    }
}

fn resource(source: &Source, table: Spanned<ResourceTable>) -> Result<Resource> {
    let (span, mut table) = (table.span(), table.into_inner());
    let kind = kind(source, span, &mut table)?;
    let check_span = span_of(&table.check).unwrap_or_default();
    let mut check = table.check.map(Spanned::into_inner).unwrap_or_default();
    let probes = [
        take(source, &mut check.tcp, Probe::tcp)?,
        take(source, &mut check.http, Probe::http)?,
        take(source, &mut check.command, Program::parse)?.map(Probe::Command),
    ];
    let mut probes = probes.into_iter().flatten();
    let (probe, None) = (probes.next(), probes.next()) else {
        return Err(source.error(check_span, "a check has only one of `tcp`, `http` and `command`"));
    };
    // An address is there at once, so its check is about a server that should run already.
    let (start, stop, interval, timeout) = match kind {
        Kind::Address(_) => (2, 10, 2, 5),
        Kind::Command(_) => (60, 10, 2, 5),
        Kind::Mount(_) | Kind::Unit(_) => (120, 120, 2, 10),
        Kind::Ocf(_) => (120, 120, 10, 30),
    };
    let (interval, timeout) = (span_or(check.interval, interval), span_or(check.timeout, timeout));
    Ok(Resource {
        kind,
        start_timeout: span_or(table.start_timeout, start),
        stop_timeout: span_or(table.stop_timeout, stop),
        check: Check {
            probe,
            interval,
            timeout,
            failures: check.failures.map_or(2, |it| it.get().into()),
        },
    })
}
