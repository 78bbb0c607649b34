//! `hidra-traffic ping` and `echo`: one message at a time, there and back.

use std::time::Instant;

use anyhow::{bail, Result};
use hidra::{Address, Delivery, Inbox, NodeId, Port, PortOptions, Wait};

use crate::message::{RandomBytes, Stream};
use crate::SharedArgs;

#[derive(clap::Args)]
pub struct Args {
    /// The node where `echo` runs
    node: NodeId,
    #[command(flatten)]
    shared: SharedArgs,
    /// How many round trips to time
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
}

pub fn echo(shared: &SharedArgs) -> Result<()> {
    let (port, mut inbox) = (shared.listen()?, Inbox::default());
    println!("{}", serde_json::json!({ "address": port.address() }));
    loop {
        for delivery in port.receive(&mut inbox, Wait::Forever)? {
            if let Delivery::Message { from, bytes } = delivery {
                match port.send(from, bytes, Wait::Forever) {
                    Err(error) if crate::is_absence(&error) => {}
                    sent => sent?,
                }
            }
        }
    }
}

pub fn ping(Args { node, shared, count }: &Args) -> Result<()> {
    let (port, mut inbox) = (Port::open(PortOptions::default())?, Inbox::default());
    let (stream, random) =
        (Stream::new(port.address(), *node, shared.sizes), RandomBytes::new(shared.sizes));
    let to = Address::service(*node, shared.service);
    let (mut message, mut times) = (Vec::new(), Vec::new());
    for number in 0..=*count {
        message.clear();
        stream.compose(number, &random, &mut message);
        let start = Instant::now();
        port.send(to, &message, Wait::Forever)?;
        let answers = port.receive(&mut inbox, Wait::Forever)?;
        times.push(start.elapsed());
        match Vec::from_iter(answers)[..] {
            [Delivery::Message { bytes, .. }] => stream.check(number, bytes)?,
            ref others => bail!("message {number} was answered with {others:?}"),
        }
    }
    port.close()?;

    // The first trip also opened the way in both directions.
    let times = &mut times[1..];
    times.sort();
    let percentile = |percent: usize| times[(times.len() - 1) * percent / 100].as_nanos() as u64;
    let report = serde_json::json!({
        "round_trips": times.len(),
        "least_ns": percentile(0),
        "median_ns": percentile(50),
        "p99_ns": percentile(99),
        "most_ns": percentile(100),
    });
    println!("{report}");
    Ok(())
}
