//! `hidra-kv` against etcd. Both run throughout a row, and one has a load at a time.

use std::path::Path;

use anyhow::{Context, Result};

use crate::daemons::Daemons;
use crate::guests::Guests;
use crate::row::{Platform, Row, Series, Target};
use crate::site::{Site, NODES};
use crate::stores::{Kind, Store};
use crate::turns::{in_turn, Turn};

const FAULTS: usize = 20;
const DEFAULTS: Kind = Kind::Hidra { new: "", each: "" };
const STYLES: [(&str, &str); 5] = [
    ("coordinator-cohort", ""),
    ("active", "--style active"),
    ("passive", "--style passive"),
    ("asynchronous:64", "--style asynchronous:64"),
    ("checked:1", "--style checked:1"),
];
/// It is on the disk that holds the build.
const DISK_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/bench");
const MANY_KEYS: &str = "--keys 100000 --value-bytes 1024";

/// A load, and how many client processes put it on.
type Load<'a> = (&'a str, usize);

fn site_of(name: &str) -> Result<Box<dyn Site>> {
    Ok(match name.ends_with("-native") {
        true => Box::new(Daemons::start(NODES.len())?),
        false => Box::new(Guests::boot(Guests::builder())?),
    })
}

/// The clients are on the leader's node, which is the best place with either store.
fn take_turn(site: &dyn Site, store: &Store, leader: usize, (load, clients): Load) -> Result<Turn> {
    let milliseconds = if site.platform() == Platform::Emulated { 1_500 } else { 500 };
    let script = format!("exec hidra-probe --turn {milliseconds} {}", store.client(leader, load));
    let mut probes =
        (0..clients).map(|_| site.spawn(leader, &script)).collect::<Result<Vec<_>>>()?;
    let turns = probes.iter_mut().map(|it| Turn::of(&mut **it)).collect::<Result<Vec<_>>>()?;
    turns.into_iter().reduce(Turn::plus).context("there is no client")
}

/// Compares the two under each load, after `preparation`.
fn compare<const N: usize>(
    site: &dyn Site,
    hidra: Kind,
    preparation: &str,
    loads: [(&str, Load, Option<Target>); N],
) -> Result<Vec<Row>> {
    let stores = [Store::start(site, hidra)?, Store::start(site, Kind::Etcd)?];
    let mut rows = Vec::new();
    for store in &stores {
        store.ask(store.leader()?, preparation)?;
    }
    for (name, load, target) in loads {
        let [hidra, etcd] = &stores;
        let contenders = [("hidra-kv", (hidra, hidra.leader()?)), ("etcd", (etcd, etcd.leader()?))];
        let [hidra, etcd] =
            in_turn(contenders, |&(store, leader)| take_turn(site, store, leader, load))?;
        let unit = match name {
            _ if name.contains("latency") => "us",
            _ if name.contains("read") => "reads/s",
            _ => "writes/s",
        };
        rows.push(Row { target, ..Row::new(name, unit, site.platform(), hidra).beside(etcd) });
    }
    stores.into_iter().try_for_each(Store::stop).map(|()| rows)
}

pub(super) fn one_load(
    name: &str,
    site: &dyn Site,
    kind: Kind,
    load: &str,
    target: Target,
) -> Result<Vec<Row>> {
    compare(site, kind, "fill", [(name, (load, 1), Some(target))])
}

pub fn write_latency(name: &str) -> Result<Vec<Row>> {
    let target = Target::AtMost(if name.ends_with("-native") { 1.0 / 2.0 } else { 1.0 / 4.0 });
    one_load(name, &*site_of(name)?, DEFAULTS, "write-latency", target)
}

pub fn write_rate(name: &str) -> Result<Vec<Row>> {
    one_load(name, &*site_of(name)?, DEFAULTS, "write-rate", Target::AtLeast(10.0))
}

pub fn write_rate_on_disk(name: &str) -> Result<Vec<Row>> {
    let site = Daemons::start_in(Path::new(DISK_FOLDER), NODES.len())?;
    one_load(name, &site, DEFAULTS, "write-rate", Target::AtLeast(3.0))
}

pub fn read_rate(name: &str) -> Result<Vec<Row>> {
    one_load(name, &*site_of(name)?, DEFAULTS, "read-rate", Target::AtLeast(10.0))
}

pub fn read_rate_on_lease(name: &str) -> Result<Vec<Row>> {
    let kind = Kind::Hidra { new: "", each: "--lease-reads" };
    one_load(name, &Daemons::start(NODES.len())?, kind, "read-rate", Target::AtLeast(20.0))
}

/// The two rates, natively, with the probe's `options` and so many clients.
fn rates(name: &str, size: usize, options: &str, clients: usize) -> Result<Vec<Row>> {
    let [write, read] = ["write-rate", "read-rate"].map(|it| (format!("{it}-{name}"), it));
    let loads = [&write, &read].map(|(_, load)| format!("{options} {load}"));
    let loads = [(&*write.0, (&*loads[0], clients), None), (&*read.0, (&*loads[1], clients), None)];
    compare(&Daemons::start(size)?, DEFAULTS, &format!("{options} fill"), loads)
}

pub fn many_keys(name: &str) -> Result<Vec<Row>> {
    rates(name, NODES.len(), MANY_KEYS, 1)
}

/// They have as many calls in flight together as the one client has in other rows.
pub fn many_clients(name: &str) -> Result<Vec<Row>> {
    rates(name, NODES.len(), "--in-flight 4", 16)
}

pub fn five_replicas(name: &str) -> Result<Vec<Row>> {
    rates(name, 5, "", 1)
}

pub(super) fn gaps(site: &dyn Site, label: &str, kind: Kind) -> Result<Series> {
    let mut store = Store::start(site, kind)?;
    let gaps = (0..FAULTS).map(|_| store.kill_leader_under_writes()).collect::<Result<Vec<_>>>()?;
    store.stop().map(|()| Series::new(label, gaps.concat()))
}

pub fn process_failover(name: &str) -> Result<Vec<Row>> {
    let site = site_of(name)?;
    let (hidra, etcd) = (gaps(&*site, "hidra-kv", DEFAULTS)?, gaps(&*site, "etcd", Kind::Etcd)?);
    let target = name.ends_with("-native").then_some(Target::AtMost(1.0 / 500.0));
    Ok(vec![Row { target, ..Row::new(name, "ms", site.platform(), hidra).beside(etcd) }])
}

pub fn styles(name: &str) -> Result<Vec<Row>> {
    let site = site_of(name)?;
    let styles = STYLES.map(|(style, new)| (style, Kind::Hidra { new, each: "" }));
    let latencies = in_turn(styles, |&kind| {
        let store = Store::start(&*site, kind)?;
        let turn = take_turn(&*site, &store, store.leader()?, ("write-latency", 1))?;
        store.stop().map(|()| turn)
    })?;
    let gaps = styles.into_iter().map(|(style, kind)| gaps(&*site, style, kind));
    let row = |suffix, unit, mut all: Vec<Series>| {
        Row::new(&format!("{name}-{suffix}"), unit, site.platform(), all.remove(0)).showing(all)
    };
    Ok(vec![
        row("latency", "us", latencies.into()),
        row("failover", "ms", gaps.collect::<Result<_>>()?),
    ])
}
