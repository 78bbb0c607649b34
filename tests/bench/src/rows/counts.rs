//! What one operation costs in events, which do not drift with the host as times do. The native guests'
//! kernel counts them, as `kernel/instrument` has it do.

use anyhow::Result;

use super::transport::{self, BATCH, LARGE, SMALL};
use crate::daemons::Daemons;
use crate::guests::Guests;
use crate::row::{Platform, Row, Series};
use crate::site::Site;
use crate::stores::{Kind, Store};
use crate::turns::Turn;

/// Long enough that starting the programs counts for nothing.
const TURN_MS: u32 = 3_000;
const COUNTERS: [&str; 4] = ["system_calls", "wake_ups", "allocations", "bytes"];

/// The sums over some kernels, for each operation of a turn.
fn count(site: &dyn Site, kernels: usize, turn: impl FnOnce() -> Result<Turn>) -> Result<[f64; 4]> {
    let files = COUNTERS.map(|it| format!("counted_{it}")).join(" ");
    let script = format!("cd /sys/module/kernel/parameters; exec cat {files}");
    let read = || {
        let mut sums = [0.0; 4];
        for node in 1..=kernels {
            let mut cat = site.spawn(node, &script)?;
            for sum in &mut sums {
                *sum += cat.next_line()?.text.parse::<f64>()?;
            }
        }
        anyhow::Ok(sums)
    };
    let (before, Turn { operations, .. }, after) = (read()?, turn()?, read()?);
    Ok(std::array::from_fn(|place| (after[place] - before[place]) / operations))
}

fn row(name: &str, unit: &str, [hidra, tipc]: [Option<f64>; 2]) -> Row {
    let series = |label, count: Option<f64>| Series::new(label, count.into_iter().collect());
    let row = Row::new(&format!("{name}-{unit}"), unit, Platform::Native, series("HIDRA", hidra));
    Row { peer: tipc.map(|_| series("TIPC, packets", tipc)), ..row }
}

/// Both ends together. Allocations are those of `kmalloc`, which leaves out the frames' own.
pub fn of_transport(name: &str) -> Result<Vec<Row>> {
    let (guests, mut rows) = (transport::boot("-native", Guests::builder())?, Vec::new());
    for (load, bytes, batch) in [("round-trip", 0, 0), ("small", SMALL, BATCH), ("bulk", LARGE, 1)]
    {
        let [hidra, tipc] = ["hidra", "tipc-packets"].map(|protocol| {
            count(&guests, guests.size(), || match batch {
                0 => transport::round_trips(&guests, protocol, TURN_MS),
                _ => transport::stream(&guests, (protocol, bytes, batch), bytes, TURN_MS),
            })
        });
        let (name, both) = (format!("{name}-{load}"), [hidra?, tipc?]);
        for (place, unit) in ["system-calls", "wake-ups", "allocations"].into_iter().enumerate() {
            rows.push(row(&name, unit, both.map(|it| Some(it[place]))));
        }
        let copies = both.map(|[.., copied]| Some(copied / LARGE as f64));
        rows.extend((bytes == LARGE).then(|| row(&name, "copies", copies)));
    }
    Ok(rows)
}

/// Three `hidrad`s, their replicas and the client together.
pub fn of_store(name: &str) -> Result<Vec<Row>> {
    let guests = Guests::boot(Guests::natively(Guests::builder())?.nodes(1).bare())?;
    let (site, mut rows) = (Daemons::start_within(guests, 3)?, Vec::new());
    let store = Store::start(&site, Kind::Hidra { new: "", each: "" })?;
    let leader = store.leader()?;
    for load in ["write-latency", "write-rate", "read-rate"] {
        let probe = format!("--turn {TURN_MS} {}", store.client(leader, load));
        let [calls, wake_ups, ..] = count(&site, 1, || site.probe(leader, &probe))?;
        rows.push(row(&format!("{name}-{load}"), "system-calls", [Some(calls), None]));
        rows.push(row(&format!("{name}-{load}"), "wake-ups", [Some(wake_ups), None]));
    }
    Ok(rows)
}
