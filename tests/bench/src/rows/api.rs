//! `hidra-kv` through etcd's API against etcd, natively, with one client for both.

use anyhow::Result;

use super::store::{gaps, one_load};
use crate::daemons::Daemons;
use crate::row::{Row, Series, Target};
use crate::site::{Site, NODES};
use crate::stores::{Kind, Store};

/// The row's name says which load.
fn under_load(name: &str, target: Target) -> Result<Vec<Row>> {
    one_load(
        name,
        &Daemons::start(NODES.len())?,
        Kind::Gateway,
        name.trim_start_matches("etcd-"),
        target,
    )
}

pub fn rate(name: &str) -> Result<Vec<Row>> {
    under_load(name, Target::AtLeast(2.0))
}

pub fn latency(name: &str) -> Result<Vec<Row>> {
    under_load(name, Target::AtMost(1.0))
}

pub fn failover(name: &str) -> Result<Vec<Row>> {
    let site = Daemons::start(NODES.len())?;
    let (hidra, etcd) = (gaps(&site, "hidra-kv", Kind::Gateway)?, gaps(&site, "etcd", Kind::Etcd)?);
    Ok(vec![Row::new(name, "ms", site.platform(), hidra)
        .against(vec![etcd], Target::AtMost(1.0 / 100.0))])
}

/// What each server has resident once a million keys are written. etcd's includes the file that it maps.
pub fn memory(name: &str) -> Result<Vec<Row>> {
    let site = Daemons::start(NODES.len())?;
    let measure = |label: &str, kind| {
        let store = Store::start(&site, kind)?;
        store.ask(store.leader()?, "--keys 1000000 --in-flight 512 fill")?;
        let resident = Series::new(label, store.memory("VmRSS")?);
        let own = Series::new(&format!("{label}, without files"), store.memory("RssAnon")?);
        store.stop().map(|()| (resident, own))
    };
    let (hidra, etcd) = (measure("hidra-kv", Kind::Gateway)?, measure("etcd", Kind::Etcd)?);
    let row =
        Row::new(name, "MiB", site.platform(), hidra.0).against(vec![etcd.0], Target::AtMost(1.0));
    Ok(vec![row.showing(vec![hidra.1, etcd.1])])
}
