//! `hidractl ping`: measures the round trip to a node through the transport.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{bail, Result};
use hidra::{Address, Error, Inbox, NodeId, Port, PortOptions, Wait};
use serde_json::json;

use crate::output::{stream, Format};
use crate::values::{duration, up_to_max_nodes};

#[derive(clap::Args)]
pub struct Args {
    /// The node's id
    #[arg(value_parser = up_to_max_nodes())]
    node: NodeId,
    /// How many round trips to make
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    count: u32,
    /// The pause between them
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = duration)]
    interval: Duration,
    /// Fail if one takes longer
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    timeout: Duration,
}

pub fn run(args: &Args, format: Format) -> Result<()> {
    let port = Port::open(PortOptions::default())?;
    let backend = port.backend();
    let mut inbox = Inbox::default();
    let mut times = Vec::new();
    for _ in 0..args.count {
        if !times.is_empty() {
            thread::sleep(args.interval);
        }
        let time = round_trip(&port, &mut inbox, args)?;
        if format == Format::Text {
            stream(format_args!("node {}: {}", args.node, micros(time)))?;
        }
        times.push(time);
    }
    port.close()?;

    let nanos: Vec<_> = times.iter().map(|time| time.as_nanos() as u64).collect();
    times.sort();
    let [min, median, max] = [0, times.len() / 2, times.len() - 1].map(|at| micros(times[at]));
    format.print(&json!({ "backend": backend, "node": args.node, "round_trips_ns": nanos }), || {
        format!("min {min}, median {median}, max {max}, through the {backend}")
    })
}

/// Nothing is ever open at port 0, and only the node itself can say so.
fn round_trip(port: &Port, inbox: &mut Inbox, args: &Args) -> Result<Duration> {
    let start = Instant::now();
    let time = match port.watch(Address::service(args.node, 0), Wait::For(args.timeout)) {
        Ok(()) | Err(Error::PortClosed(_)) => start.elapsed(),
        Err(Error::TimedOut) => bail!(
            "node {} did not answer within {:?}; check the network between the two nodes",
            args.node,
            args.timeout
        ),
        Err(error) => return Err(error.into()),
    };
    // While word of the refusal lay unread, the next would come without a round trip.
    match port.receive(inbox, Wait::Never) {
        Ok(_) | Err(Error::TimedOut) => Ok(time),
        Err(error) => Err(error.into()),
    }
}

fn micros(time: Duration) -> String {
    format!("{:.1} us", time.as_secs_f64() * 1e6)
}
