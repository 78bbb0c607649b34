//! `hidractl metrics`: the node in Prometheus's text format, once or over HTTP.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use anyhow::Result;
use hidra::{Counters, Link, Node, NodeId, Status};
use hidra_orb::{Binding, Replicas};
use hidra_services_core::ServiceStatus;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use super::{history, objects};
use crate::exporter;
use crate::output::say;
use crate::services::board::Board;
use crate::timeline::Timeline;

#[derive(clap::Args)]
pub struct Args {
    /// Serve them at /metrics on this IP address and port, to anybody who can reach it
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Include the replicated objects, which takes the right to open a port
    #[arg(long)]
    objects: bool,
}

pub fn run(args: Args) -> Result<()> {
    let Some(address) = args.listen else { return say(scrape(&args)?.trim_end()) };
    exporter::serve(address, move || scrape(&args))
}

/// It opens the node anew, so that a server never keeps the module loaded.
fn scrape(args: &Args) -> Result<String> {
    let (node, page) = (Node::open()?, Page(Registry::new()));
    let status = node.status()?;
    page.status(&status)?;
    page.counters(&node.counters()?)?;
    page.links(&node.links()?)?;
    Timeline::of(&history::remembered(&node)?, None).map_or(Ok(()), |it| page.timeline(&it))?;
    if Board::is_expected() {
        page.services(Board::status().ok())?;
    }
    if args.objects {
        // The node's own metrics matter most just when the objects cannot be asked.
        let survey = || objects::survey().inspect_err(|error| note!("no objects: {error:#}")).ok();
        let bindings = status.open.then(survey).flatten();
        page.flag("objects_listed", "Whether the objects could be listed", bindings.is_some())?;
        page.objects(&bindings.unwrap_or_default())?;
    }
    Ok(TextEncoder::new().encode_to_string(&page.0.gather())?)
}

/// The values of some labels, and a measurement.
type Sample<const LABELS: usize> = ([String; LABELS], f64);

struct Page(Registry);

impl Page {
    fn gauges<const LABELS: usize>(
        &self,
        (name, help): (&str, &str),
        labels: [&str; LABELS],
        samples: impl IntoIterator<Item = Sample<LABELS>>,
    ) -> Result<()> {
        let family = GaugeVec::new(Opts::new(name, help).namespace("hidra"), &labels)?;
        samples
            .into_iter()
            .for_each(|(labels, value)| family.with_label_values(&labels).set(value));
        Ok(self.0.register(Box::new(family))?)
    }

    fn totals<const LABELS: usize>(
        &self,
        (name, help): (&str, &str),
        labels: [&str; LABELS],
        samples: impl IntoIterator<Item = Sample<LABELS>>,
    ) -> Result<()> {
        let options = Opts::new(format!("{name}_total"), help).namespace("hidra");
        let family = CounterVec::new(options, &labels)?;
        samples.into_iter().for_each(|(labels, it)| family.with_label_values(&labels).inc_by(it));
        Ok(self.0.register(Box::new(family))?)
    }

    fn gauge(&self, name: &str, help: &str, value: f64) -> Result<()> {
        self.gauges((name, help), [], [([], value)])
    }

    fn flag(&self, name: &str, help: &str, is_set: bool) -> Result<()> {
        self.gauge(name, help, is_set.into())
    }

    fn status(&self, status: &Status) -> Result<()> {
        let names = [status.cluster.clone(), status.node.to_string()];
        self.gauges(("info", "Which node this is"), ["cluster", "node"], [(names, 1.0)])?;
        self.flag("up", "Whether the node runs", status.down_reason.is_none())?;
        self.flag("quorate", "Whether it holds a lease", status.quorate)?;
        self.flag("open", "Whether it may serve", status.open)?;
        self.flag("charter_differs", "Whether its file is stale", status.charter_differs)?;
        self.gauge("view", "The number of its latest view", status.view.into())?;
        self.gauge("votes", "The members' votes", status.votes.into())?;
        self.gauge("configured_votes", "The votes of all nodes", status.total_votes.into())?;
        self.gauge("keys", "How many keys it holds", status.key_count.into())?;
        self.gauge("lease_seconds", "The lease's length", status.lease.as_secs_f64())?;
        for (family, set) in [
            (("member", "Whether a node is in the view"), status.member_ids()),
            (("quarantined", "Whether a node may not rejoin yet"), status.quarantined),
        ] {
            let sample = |id: u32| ([id.to_string()], set.contains(id).into());
            self.gauges(family, ["peer"], status.configured.iter().map(sample))?;
        }
        Ok(())
    }

    fn counters(&self, counters: &Counters) -> Result<()> {
        for (family, by_kind) in [
            (("control_frames_sent", "Control frames sent"), &counters.sent),
            (("control_frames_received", "Control frames received"), &counters.received),
        ] {
            let samples = by_kind.iter().map(|(&kind, &count)| ([kind.into()], count as f64));
            self.totals(family, ["kind"], samples)?;
        }
        let mut rejected = Vec::new();
        for (name, value) in counters.totals() {
            let (help, value) = (format!("The {name} of `hidractl stats`"), value as f64);
            if let Some(reason) = name.strip_prefix("rejected_") {
                rejected.push(([reason.into()], value));
            } else if let Some(name) = name.strip_suffix("_ns") {
                self.gauge(&format!("{name}_seconds"), &help, value / 1e9)?;
            } else if name.ends_with("_bytes") {
                self.gauge(name, &help, value)?;
            } else {
                self.totals((name, &help), [], [([], value)])?;
            }
        }
        self.totals(("frames_rejected", "Frames dropped on arrival"), ["reason"], rejected)
    }

    fn links(&self, links: &[Link]) -> Result<()> {
        let family = |name, help, value: fn(&Link) -> f64| {
            let sample = |it: &Link| ([it.node.to_string(), it.link.to_string()], value(it));
            self.gauges((name, help), ["peer", "link"], links.iter().map(sample))
        };
        family("link_up", "Whether frames pass both ways", |it| {
            (it.inbound && it.outbound).into()
        })?;
        family("link_narrow", "Whether full frames do not pass", |it| it.narrow.into())?;
        family("link_round_trip_seconds", "Of probes", |it| {
            if it.outbound {
                it.round_trip.as_secs_f64()
            } else {
                f64::NAN
            }
        })?;
        family("link_loss_ratio", "Of recent probes", |it| {
            f64::from(it.lost) / f64::from(it.probes.max(1))
        })
    }

    fn timeline(&self, timeline: &Timeline) -> Result<()> {
        let steps =
            timeline.steps.iter().map(|it| ([it.step.to_string()], it.took_ns as f64 / 1e9));
        self.gauges(("step_seconds", "What a step of the latest view took"), ["step"], steps)?;
        let opening = timeline.open_after_ns.map(|it| ([], it as f64 / 1e9));
        self.gauges(("opening_seconds", "From the latest view's commit to service"), [], opening)
    }

    fn services(&self, status: Option<hidra_services_core::Status>) -> Result<()> {
        self.flag(
            "services_listed",
            "Whether the service manager runs, and has a lease",
            status.is_some(),
        )?;
        let status = status.unwrap_or_default();
        let states =
            status.services.iter().map(|it| ([it.name.clone(), objects::word(it.state)], 1.0));
        self.gauges(("service_state", "How it does"), ["service", "state"], states)?;
        let family = |name, help, value: fn(&ServiceStatus) -> f64| {
            let samples = status.services.iter().map(|it| ([it.name.clone()], value(it)));
            self.gauges((name, help), ["service"], samples)
        };
        family("service_healthy", "Whether it runs, or is not meant to", |it| {
            it.state.is_healthy().into()
        })?;
        family("service_node", "The node that has it, or 0", |it| it.node.unwrap_or(0).into())?;
        family("service_restarts", "How often it was restarted there", |it| it.restarts as f64)?;
        family("service_failed_nodes", "Nodes on which it has given up", |it| {
            it.failures.len() as f64
        })?;
        let faults = super::service::faults(&status).len() as f64;
        self.gauge(
            "service_faults",
            "Files that are bad or differ, absent managers and failed fence agents",
            faults,
        )?;
        let drained = status.drained.iter().map(|it| ([it.to_string()], 1.0));
        self.gauges(("drained", "Whether a node is to run no service"), ["peer"], drained)
    }

    fn objects(&self, bindings: &[Binding]) -> Result<()> {
        let replicated =
            || bindings.iter().filter_map(|it| Some((it.name.clone(), it.replication.as_ref()?)));
        let states = replicated().map(|(name, it)| ([name, objects::word(it.state)], 1.0));
        let silent =
            bindings.iter().filter(|it| it.interface.is_none() && it.replication.is_none());
        let states = states.chain(silent.map(|it| ([it.name.clone(), "no_answer".into()], 1.0)));
        self.gauges(("object_state", "Whether it can be called"), ["object", "state"], states)?;
        let family = |name, help, value: fn(&Replicas) -> u64| {
            let samples = replicated().map(|(name, it)| ([name], value(it) as f64));
            self.gauges((name, help), ["object"], samples)
        };
        family("object_replicas", "Replicas that answered", |it| it.replicas.len() as u64)?;
        family("object_healthy", "Whether `doctor` passes it", |it| it.trouble().is_none().into())?;
        family("object_durable", "Whether it is stored on disk", |it| it.is_durable.into())?;
        family("object_enrolled_copies", "Nodes that store it", |it| it.enrolled.len() as u64)?;
        family("object_current_copies", "Nodes with a current replica", |it| {
            it.current_copies as u64
        })?;
        family("object_min_replicas", "What a write needs", |it| it.min_replicas as u64)?;
        family("object_writes_at_risk", "What its primary's loss would undo", |it| it.at_risk)?;
        family("object_lag_records", "How far its last replica is behind", |object| {
            object.replicas.iter().map(|it| it.lag).max().unwrap_or(0)
        })?;

        let by_node = |name, help, is_so: fn(&Replicas, NodeId) -> bool| {
            let samples = replicated().flat_map(|(name, object)| {
                let running = object.replicas.iter().map(|it| it.address.node);
                let nodes = BTreeSet::from_iter(running.chain(object.enrolled.iter().copied()));
                let sample = move |id| ([name.clone(), format!("{id}")], is_so(object, id).into());
                nodes.into_iter().map(sample)
            });
            self.gauges((name, help), ["object", "peer"], samples)
        };
        by_node("object_waits_for", "Whether a node's copy is absent or behind", |it, id| {
            it.waits_for.contains(&id)
        })?;
        by_node("object_disk_fault", "Whether a node's replica cannot store it", |object, id| {
            object.replicas.iter().any(|it| it.address.node == id && it.disk_fault.is_some())
        })
    }
}
