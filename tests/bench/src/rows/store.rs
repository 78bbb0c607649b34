//! `hidra-kv` against etcd, with three replicas each. Only one of the two runs at a time.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::guests::Guests;
use crate::native::Native;
use crate::row::{Row, Series, Target};
use crate::site::{in_turn, Program, Site, NODES};

const FAULTS: usize = 20;
const CLIENT_PORT: u16 = 23790;
const PEER_PORT: u16 = 23800;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// With this style.
    Hidra(&'static str),
    Etcd,
}

const CONTENDERS: [(&str, Kind); 2] = [("hidra-kv", Kind::Hidra(STYLES[0])), ("etcd", Kind::Etcd)];
const STYLES: [&str; 5] =
    ["coordinator-cohort", "active", "passive", "asynchronous:64", "checked:1"];

struct Store<'a> {
    site: &'a dyn Site,
    kind: Kind,
    servers: BTreeMap<usize, Box<dyn Program>>,
}

impl<'a> Store<'a> {
    fn start(site: &'a dyn Site, kind: Kind) -> Result<Self> {
        let mut store = Self { site, kind, servers: BTreeMap::new() };
        NODES.into_iter().try_for_each(|node| store.serve(node, true))?;
        Ok(store)
    }

    fn serve(&mut self, node: usize, is_new: bool) -> Result<()> {
        let server = match self.kind {
            Kind::Hidra(style) => self.serve_hidra(node, style, is_new),
            Kind::Etcd => self.site.spawn(node, &self.etcd_script(node, is_new)),
        };
        self.servers.insert(node, server?);
        Ok(())
    }

    /// With its defaults: a write is on two of the three nodes' file systems, as etcd's is.
    fn serve_hidra(&self, node: usize, style: &str, is_new: bool) -> Result<Box<dyn Program>> {
        // `--create` would resume the last contender's store, with its style.
        let wipe = if is_new { r#"rm -rf "$HIDRA_DATA_DIR""# } else { "" };
        let create = if is_new && node == 1 { &format!("--create --style {style}") } else { "" };
        let script = format!("{wipe}\nexec hidra-kv serve {create} 2>>{node}.log");
        let mut server = self.site.spawn(node, &script)?;
        server.next_line().with_context(|| format!("hidra-kv did not start on node {node}"))?;
        Ok(server)
    }

    fn etcd_script(&self, node: usize, is_new: bool) -> String {
        let url = |node, port| format!("http://{}:{port}", self.site.address(node));
        let members = NODES.map(|it| format!("{it}={}", url(it, PEER_PORT))).join(",");
        let (client, peer) = (url(node, CLIENT_PORT), url(node, PEER_PORT));
        let wipe = if is_new { format!("rm -rf {node}.etcd") } else { String::new() };
        format!(
            "{wipe}
            exec etcd --name {node} --initial-cluster {members} --log-level fatal \
                --listen-client-urls {client} --advertise-client-urls {client} \
                --listen-peer-urls {peer} --initial-advertise-peer-urls {peer}"
        )
    }

    /// The arguments of a probe that calls the server on its own node.
    fn client(&self, node: usize, load: &str) -> String {
        match self.kind {
            Kind::Hidra(_) => format!("kv {load}"),
            Kind::Etcd => format!("etcd {}:{CLIENT_PORT} {load}", self.site.address(node)),
        }
    }

    /// Waits until a write goes through on each node.
    fn leader(&self) -> Result<usize> {
        let mut leader = None;
        for node in NODES {
            let script = format!("exec hidra-probe {}", self.client(node, "leads"));
            if self.site.spawn(node, &script)?.next_line()?.text == "true" {
                leader = Some(node);
            }
        }
        leader.context("no node has the leader")
    }

    fn stop(self) -> Result<()> {
        self.servers.into_values().try_for_each(Program::kill)
    }

    fn kill_leader_under_writes(&mut self) -> Result<Vec<f64>> {
        let leader = self.leader()?;
        let node = leader % NODES.len() + 1;
        let mut client =
            self.site.serve(node, &format!("hidra-probe {}", self.client(node, "gap")))?;
        self.servers.remove(&leader).context("it has no server")?.kill()?;
        client.end_input();
        let gap = client.samples()?;
        self.serve(leader, false).map(|()| gap)
    }
}

fn site_of(name: &str) -> Result<Box<dyn Site>> {
    Ok(match name.ends_with("-native") {
        true => Box::new(Native::start()?),
        false => Box::new(Guests::boot(Guests::builder())?),
    })
}

/// The client is on the leader's node, which is the best place with either store.
fn measure(site: &dyn Site, kind: Kind, load: &str) -> Result<Vec<f64>> {
    let store = Store::start(site, kind)?;
    let leader = store.leader()?;
    let samples = site.probe(leader, &store.client(leader, load))?;
    store.stop().map(|()| samples)
}

fn gaps(site: &dyn Site, (label, kind): (&str, Kind)) -> Result<Series> {
    let mut store = Store::start(site, kind)?;
    let gaps = (0..FAULTS).map(|_| store.kill_leader_under_writes()).collect::<Result<Vec<_>>>()?;
    store.stop().map(|()| Series::new(label, gaps.concat()))
}

fn compare(name: &str, unit: &str, target: Target) -> Result<Vec<Row>> {
    let (site, load) = (site_of(name)?, name.trim_end_matches("-native"));
    let [hidra, etcd] = in_turn(CONTENDERS, |&kind| measure(&*site, kind, load))?;
    Ok(vec![Row::new(name, unit, site.platform(), hidra).against(vec![etcd], target)])
}

pub fn write_latency(name: &str) -> Result<Vec<Row>> {
    compare(name, "us", Target::AtMost(1.0 / 4.0))
}

pub fn write_rate(name: &str) -> Result<Vec<Row>> {
    compare(name, "writes/s", Target::AtLeast(10.0))
}

pub fn read_rate(name: &str) -> Result<Vec<Row>> {
    compare(name, "reads/s", Target::AtLeast(20.0))
}

pub fn process_failover(name: &str) -> Result<Vec<Row>> {
    let site = site_of(name)?;
    let [hidra, etcd] = CONTENDERS.map(|contender| gaps(&*site, contender));
    let row = Row::new(name, "ms", site.platform(), hidra?);
    Ok(vec![row.against(vec![etcd?], Target::AtMost(1.0 / 100.0))])
}

pub fn styles(name: &str) -> Result<Vec<Row>> {
    let (site, styles) = (site_of(name)?, STYLES.map(|style| (style, Kind::Hidra(style))));
    let latencies = in_turn(styles, |&kind| measure(&*site, kind, "write-latency"))?;
    let gaps = styles.into_iter().map(|style| gaps(&*site, style)).collect::<Result<_>>()?;
    let row = |suffix, unit, mut all: Vec<Series>| {
        Row::new(&format!("{name}-{suffix}"), unit, site.platform(), all.remove(0)).showing(all)
    };
    Ok(vec![row("latency", "us", latencies.into()), row("failover", "ms", gaps)])
}
