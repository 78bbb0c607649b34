//! From the moment that the switch cuts a node off, until a program on another has its new view.

use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use hidra_lab::Preset;

use crate::corosync;
use crate::guests::Guests;
use crate::row::{Platform, Row, Series, Target};
use crate::site::{Program, Site, NODES};

const FAULTS: usize = 20;
/// It is never cut off. The others are the master and a slave.
const WITNESS: usize = 2;
const VICTIMS: [usize; 2] = [1, 3];
const LOADED_TIME: Duration = Duration::from_secs(600);
/// knet refuses a token below 400 ms, and udpu one below this.
const FASTEST_TOTEM: &str = "transport: udpu\ntoken: 130\ntoken_coefficient: 0";

pub fn by_default(name: &str) -> Result<Vec<Row>> {
    compare(name, &Guests::boot(Guests::builder())?, "", 1.0 / 30.0)
}

pub fn fast(name: &str) -> Result<Vec<Row>> {
    compare(name, &boot_fast()?, FASTEST_TOTEM, 1.0 / 3.0)
}

/// The `fast` preset's figure counts only on a host that passes this.
pub fn fast_under_load(name: &str) -> Result<Vec<Row>> {
    let lateness = Series::new("a node's worst lateness", run_under_load(&boot_fast()?)?);
    Ok(vec![Row::new(name, "ms", Platform::Emulated, lateness)])
}

fn boot_fast() -> Result<Guests> {
    Guests::boot(Guests::builder().preset(Preset::Fast))
}

fn compare(name: &str, guests: &Guests, totem: &str, target: f64) -> Result<Vec<Row>> {
    let hidra = Series::new("HIDRA", suffer(guests, "exec hidra-probe step")?);
    guests.0.on_each(|node| guests.0.sh(node, "hidractl down"))?;
    let _daemons = corosync::start(guests, totem, "")?;
    let corosync = Series::new("Corosync", suffer(guests, "exec cpg")?);
    let row = Row::new(name, "ms", Platform::Emulated, hidra);
    Ok(vec![row.against(vec![corosync], Target::AtMost(target))])
}

/// `watcher` prints the number of members, at first and after each change.
fn suffer(guests: &Guests, watcher: &str) -> Result<Vec<f64>> {
    let watchers = NODES.map(|node| guests.spawn(node, watcher));
    let mut watchers = watchers.into_iter().collect::<Result<Vec<_>>>()?;
    let (witness, switch) = (&mut *watchers[WITNESS - 1], guests.0.switch());
    await_members(witness, 3, None)?;
    let mut times = Vec::new();
    for (fault, victim) in VICTIMS.into_iter().cycle().take(FAULTS).enumerate() {
        // The faults fall at all phases of the heartbeat.
        std::thread::sleep(Duration::from_millis(1000 + 37 * fault as u64));
        let (rest, cut) =
            (Vec::from_iter(NODES.into_iter().filter(|&it| it != victim)), Instant::now());
        switch.partition(&[&[victim], &rest])?;
        let noticed = await_members(witness, 2, Some(cut))?;
        times.push((noticed - cut).as_secs_f64() * 1e3);
        switch.heal();
        await_members(witness, 3, Some(noticed))?;
    }
    Ok(times)
}

fn await_members(
    watcher: &mut dyn Program,
    count: usize,
    since: Option<Instant>,
) -> Result<Instant> {
    loop {
        let line = watcher.next_line()?;
        if line.text == count.to_string() && Some(line.arrived) >= since {
            return Ok(line.arrived);
        }
    }
}

/// Each guest spins, and floods the next. Returns each node's worst lateness, unless a view changed.
fn run_under_load(guests: &Guests) -> Result<Vec<f64>> {
    let counter = |node, name: &str| {
        let stats: serde_json::Value = guests.0.sh(node, "exec hidractl stats --json")?.parse()?;
        anyhow::Ok(serde_json::from_value::<u64>(stats[name].clone())?)
    };
    let counters = |name| NODES.into_iter().map(|it| counter(it, name)).collect::<Result<Vec<_>>>();
    let (views, mut load) = (counters("views")?, Vec::new());
    for node in NODES {
        load.push(guests.serve(node, "hidra-traffic receive --sizes 0..64KiB")?);
    }
    for node in NODES {
        let next = node % NODES.len() + 1;
        load.push(guests.spawn(node, &format!("exec hidra-traffic send --sizes 0..64KiB {next}"))?);
        load.push(guests.spawn(node, "while :; do :; done")?);
    }
    println!("Loading the guests for {LOADED_TIME:?}");
    std::thread::sleep(LOADED_TIME);
    let (later, lateness) = (counters("views")?, counters("worst_lateness_ns")?);
    ensure!(later == views, "a node was excluded under load; the worst lateness: {lateness:?} ns");
    load.into_iter().try_for_each(Program::kill)?;
    Ok(lateness.into_iter().map(|nanoseconds| nanoseconds as f64 / 1e6).collect())
}
