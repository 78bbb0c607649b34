//! Replicated objects with three replicas each, on `hidrad`.

use std::time::Instant;

use anyhow::{ensure, Result};

use crate::daemons::Daemons;
use crate::row::{Platform, Row, Series};
use crate::site::{Program, Site, NODES};
use crate::turns::{in_turn, Turn};

/// How many objects there are, and how they are kept.
const CASES: [(usize, &str); 4] =
    [(100, ""), (100, "--blocking"), (10_000, ""), (10_000, "--volatile")];

fn host(site: &dyn Site, count: usize, options: &str) -> Result<Vec<Box<dyn Program>>> {
    let host = |node| {
        let create = if node == 1 { "--create" } else { "" };
        site.serve(node, &format!("hidra-probe objects host {count} {create} {options}"))
    };
    NODES.into_iter().map(host).collect()
}

pub fn compatible(name: &str) -> Result<Vec<Row>> {
    let site = Daemons::start(NODES.len())?;
    let _hosts = host(&site, 1, "--blocking")?;
    let contenders = [("compatible", "objects slow --compatible"), ("conflicting", "objects slow")];
    let [compatible, conflicting] = in_turn(contenders, |it| site.probe(2, it))?;
    Ok(vec![Row::new(name, "writes/s", Platform::Native, compatible).beside(conflicting)])
}

/// Recovery lasts from the death of all objects' serializer until each has answered a write.
pub fn many(name: &str) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (count, options) in CASES {
        let site = Daemons::start(NODES.len())?;
        let mut hosts = host(&site, count, options)?;
        let mut client =
            site.spawn(3, &format!("exec hidra-probe --turn 2000 objects calls {count}"))?;
        let (rates, idle_frames) = (vec![Turn::of(&mut *client)?.figure], client.samples()?);
        ensure!(idle_frames == [0.0], "{count} idle objects cost {idle_frames:?} frames a second");
        let watch = "touch idle; sleep 1; find . -path '*.objects*' -newer idle | wc -l";
        let changed = site.spawn(1, watch)?.next_line()?.text;
        ensure!(changed == "0", "{count} idle objects changed {changed} files in a second");
        let killed = Instant::now();
        hosts.remove(0).kill()?;
        client.write_line()?;
        let recovery = vec![(client.next_line()?.arrived - killed).as_secs_f64() * 1e3];
        let kept = options.replace("--", "-");
        for (suffix, unit, samples) in [
            ("calls", "writes/s", rates),
            ("idle", "frames/s", idle_frames),
            ("recovery", "ms", recovery),
        ] {
            let (name, series) =
                (format!("{name}-{count}{kept}-{suffix}"), Series::new("HIDRA", samples));
            rows.push(Row::new(&name, unit, Platform::Native, series));
        }
    }
    Ok(rows)
}
