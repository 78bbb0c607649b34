//! Replicated objects with three replicas each, on `hidrad`.

use std::time::Instant;

use anyhow::{ensure, Result};

use crate::native::Native;
use crate::row::{Platform, Row, Series};
use crate::site::{in_turn, Program, Site, NODES};

const COUNTS: [usize; 2] = [100, 10_000];

fn host(site: &dyn Site, count: usize) -> Result<Vec<Box<dyn Program>>> {
    let host = |node| {
        let create = if node == 1 { "--create" } else { "" };
        site.serve(node, &format!("hidra-probe objects host {count} {create}"))
    };
    NODES.into_iter().map(host).collect()
}

pub fn compatible(name: &str) -> Result<Vec<Row>> {
    let site = Native::start()?;
    let _hosts = host(&site, 1)?;
    let contenders = [("compatible", "objects slow --compatible"), ("conflicting", "objects slow")];
    let [compatible, conflicting] = in_turn(contenders, |it| site.probe(2, it))?;
    Ok(vec![Row::new(name, "writes/s", Platform::Native, compatible).beside(conflicting)])
}

/// Recovery lasts from the death of all objects' serializer until each has answered a write.
pub fn many(name: &str) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for count in COUNTS {
        let site = Native::start()?;
        let mut hosts = host(&site, count)?;
        let mut client = site.spawn(3, &format!("exec hidra-probe objects calls {count}"))?;
        let (rates, idle_frames) = (client.samples()?, client.samples()?);
        ensure!(idle_frames == [0.0], "{count} idle objects cost {idle_frames:?} frames a second");
        let watch = "touch idle; sleep 1; find *.objects -newer idle | wc -l";
        let changed = site.spawn(1, watch)?.next_line()?.text;
        ensure!(changed == "0", "{count} idle objects changed {changed} files in a second");
        let killed = Instant::now();
        hosts.remove(0).kill()?;
        client.write_line()?;
        let recovery = vec![(client.next_line()?.arrived - killed).as_secs_f64() * 1e3];
        for (suffix, unit, samples) in [
            ("calls", "writes/s", rates),
            ("idle", "frames/s", idle_frames),
            ("recovery", "ms", recovery),
        ] {
            let (name, series) =
                (format!("{name}-{count}-{suffix}"), Series::new("HIDRA", samples));
            rows.push(Row::new(&name, unit, Platform::Native, series));
        }
    }
    Ok(rows)
}
