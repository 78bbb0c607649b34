//! Messages from guest 1 to guest 2.

use anyhow::Result;
use hidra_lab::{Builder, Lab, Rule};

use crate::guests::{Guests, MEMORY_MIB};
use crate::row::{Platform::Emulated, Row, Target};
use crate::site::{in_turn, Site};

const SMALL: usize = 64;
const LARGE: usize = 64 << 10;
const BATCH: usize = hidra::MAX_BATCH;

/// Two guests on which HIDRA, TCP and TIPC are all up.
fn boot(builder: Builder) -> Result<Guests> {
    let guests = Guests::boot(builder.nodes(2))?;
    let enable = "modprobe tipc; tipc bearer enable media eth device eth0";
    guests.0.on_each(|node| guests.0.sh(node, enable))?;
    Ok(guests)
}

fn round_trips(guests: &Guests, protocol: &str) -> Result<Vec<f64>> {
    let echo = guests.serve(2, &format!("hidra-probe stream echo {protocol} {SMALL}"))?;
    let samples = guests.probe(1, &format!("stream ping {protocol} {SMALL}"))?;
    echo.kill().map(|()| samples)
}

/// The bytes a second, over `unit`.
fn stream(
    guests: &Guests,
    (protocol, bytes, batch): (&str, usize, usize),
    unit: f64,
) -> Result<Vec<f64>> {
    let mut sink = guests.serve(2, &format!("hidra-probe stream sink {protocol} {bytes}"))?;
    let source = format!("exec hidra-probe stream source {protocol} {bytes} {batch}");
    let source = guests.spawn(1, &source)?;
    let samples = sink.samples()?;
    source.kill().and(sink.kill())?;
    Ok(samples.into_iter().map(|rate| rate / unit).collect())
}

fn megabytes(guests: &Guests, protocol: &str) -> Result<Vec<f64>> {
    stream(guests, (protocol, LARGE, 1), 1e6)
}

pub fn round_trip(name: &str) -> Result<Vec<Row>> {
    let guests = boot(Guests::builder())?;
    let contenders = [("HIDRA", "hidra"), ("TCP", "tcp"), ("TIPC", "tipc"), ("raw socket", "raw")];
    let [hidra, tcp, tipc, raw] = in_turn(contenders, |it| round_trips(&guests, it))?;
    let row = Row::new(name, "us", Emulated, hidra).against(vec![tcp, tipc], Target::AtMost(1.1));
    Ok(vec![row.showing(vec![raw])])
}

/// Each is given a batch of messages at a time, which a socket takes through `sendmmsg`.
pub fn small_messages(name: &str) -> Result<Vec<Row>> {
    let guests = boot(Guests::builder())?;
    let contenders = [
        ("HIDRA", ("hidra", SMALL, BATCH)),
        ("TCP", ("tcp", SMALL, BATCH)),
        ("TIPC", ("tipc", SMALL, BATCH)),
        ("HIDRA, a call for each", ("hidra", SMALL, 1)),
        ("TCP, a call for each", ("tcp", SMALL, 1)),
        ("TCP, a batch as one write", ("tcp", SMALL * BATCH, 1)),
    ];
    let [hidra, tcp, tipc, others @ ..] =
        in_turn(contenders, |&it| stream(&guests, it, SMALL as f64))?;
    let row = Row::new(name, "messages/s", Emulated, hidra);
    Ok(vec![row.against(vec![tcp, tipc], Target::AtLeast(2.0)).showing(others.into())])
}

pub fn bulk(name: &str) -> Result<Vec<Row>> {
    let guests = boot(Guests::builder())?;
    let contenders = [("HIDRA", "hidra"), ("TIPC", "tipc"), ("TCP", "tcp")];
    let [hidra, tipc, tcp] = in_turn(contenders, |it| megabytes(&guests, it))?;
    let row = Row::new(name, "MB/s", Emulated, hidra).against(vec![tipc], Target::AtLeast(1.5));
    Ok(vec![row.showing(vec![tcp])])
}

pub fn loss(name: &str) -> Result<Vec<Row>> {
    let guests = boot(Guests::builder())?;
    let contenders = [
        ("HIDRA, 1% lost", ("hidra", 1.0)),
        ("HIDRA, none lost", ("hidra", 0.0)),
        ("TIPC, 1% lost", ("tipc", 1.0)),
        ("TCP, 1% lost", ("tcp", 1.0)),
    ];
    let [lossy, clean, others @ ..] = in_turn(contenders, |&(protocol, percent)| {
        guests.0.switch().add_rule_everywhere(Rule::loss(percent))?;
        megabytes(&guests, protocol)
    })?;
    Ok(vec![Row::new(name, "MB/s", Emulated, lossy).beside(clean).showing(others.into())])
}

/// Keys are chosen when a cluster is made, so there are two. The one that waits is nearly idle.
pub fn encryption(name: &str) -> Result<Vec<Row>> {
    let (keyed, plain) = (boot(Lab::builder().memory_mib(MEMORY_MIB))?, boot(Guests::builder())?);
    let row = |suffix, unit, measure: fn(&Guests, &str) -> Result<Vec<f64>>| {
        let contenders = [("with a key", &keyed), ("without", &plain)];
        let [keyed, plain] = in_turn(contenders, |guests| measure(guests, "hidra"))?;
        anyhow::Ok(Row::new(&format!("{name}-{suffix}"), unit, Emulated, keyed).beside(plain))
    };
    Ok(vec![row("round-trip", "us", round_trips)?, row("bulk", "MB/s", megabytes)?])
}
