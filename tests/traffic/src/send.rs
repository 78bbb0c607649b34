//! `hidra-traffic send`: sends streams as fast as they are taken, each from a port of its own.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use hidra::{Address, Error, Message, NodeId, Port, PortOptions, Wait, MAX_BATCH};
use serde::Serialize;

use crate::message::{RandomBytes, Stream};
use crate::{fail, is_absence, SharedArgs, RETRY};

/// A batch ends with the message that takes it past this.
const BATCH_BYTES: usize = 128 << 10;
/// How often a sender that is held back looks whether it should stop.
const GLANCE: Wait = Wait::For(Duration::from_secs(1));
/// The message that `--sabotage` damages.
const VICTIM: u64 = 7;

static IS_STOPPING: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct Args {
    /// The nodes to send to. Name one twice for two streams
    #[arg(required = true)]
    nodes: Vec<NodeId>,
    #[command(flatten)]
    shared: SharedArgs,
    /// The messages of each stream [default: until the input ends]
    #[arg(long)]
    count: Option<u64>,
    /// Begin a new stream whenever an end of one is gone
    #[arg(long)]
    persist: bool,
    /// Pause for so many milliseconds after each message
    #[arg(long, default_value_t = 0)]
    interval: u64,
    /// Spoil one message, to see the receiver notice
    #[arg(long)]
    sabotage: Option<Sabotage>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Sabotage {
    Lose,
    Repeat,
    Damage,
}

/// What the node accepted of one stream.
#[derive(Serialize)]
struct Report {
    from: Address,
    to: NodeId,
    messages: u64,
    bytes: u64,
    /// Whether it ended because an end was gone, so that its last messages may be lost.
    cut: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let random = &RandomBytes::new(args.shared.sizes);
    thread::scope(|scope| {
        for &node in &args.nodes {
            scope.spawn(move || {
                let sent = send_to(node, args, random);
                sent.with_context(|| format!("to node {node}")).unwrap_or_else(|it| fail(&it))
            });
        }
        if args.count.is_none() {
            io::stdin().lines().for_each(drop);
            IS_STOPPING.store(true, Ordering::Relaxed);
        }
    });
    Ok(())
}

fn send_to(node: NodeId, args: &Args, random: &RandomBytes) -> hidra::Result<()> {
    while !IS_STOPPING.load(Ordering::Relaxed) {
        match send_stream(node, args, random) {
            Err(error) if args.persist && is_absence(&error) => thread::sleep(RETRY),
            outcome => return outcome,
        }
    }
    Ok(())
}

fn send_stream(to: NodeId, args: &Args, random: &RandomBytes) -> hidra::Result<()> {
    let port = Port::open(PortOptions::default())?;
    let mut report = Report { from: port.address(), to, messages: 0, bytes: 0, cut: false };
    let outcome = pour(&port, args, random, &mut report).and_then(|()| port.close());
    report.cut = outcome.is_err();
    if report.messages > 0 {
        println!("{}", serde_json::json!(report));
    }
    outcome
}

fn pour(port: &Port, args: &Args, random: &RandomBytes, report: &mut Report) -> hidra::Result<()> {
    let stream = Stream::new(report.from, report.to, args.shared.sizes);
    let to = Address::service(report.to, args.shared.service);
    let count = args.count.unwrap_or(u64::MAX);
    let (mut buffer, mut spans) = (Vec::new(), Vec::new());
    let batch_size = if args.interval == 0 { MAX_BATCH } else { 1 };
    while report.messages < count {
        buffer.clear();
        spans.clear();
        for number in (report.messages..count).take(batch_size) {
            let start = buffer.len();
            match args.sabotage.filter(|_| number == VICTIM) {
                None => stream.compose(number, random, &mut buffer),
                Some(sabotage) => sabotage.compose(stream, random, &mut buffer),
            }
            spans.push(start..buffer.len());
            if buffer.len() >= BATCH_BYTES {
                break;
            }
        }

        let batch = Vec::from_iter(spans.iter().map(|it| Message::new(to, &buffer[it.clone()])));
        let mut done = 0;
        while done < batch.len() {
            if IS_STOPPING.load(Ordering::Relaxed) {
                return Ok(());
            }
            let sent = match port.send_many(&batch[done..], GLANCE) {
                Err(Error::TimedOut) => 0,
                sent => sent?,
            };
            report.messages += sent as u64;
            report.bytes += spans[done..][..sent].iter().map(|it| it.len() as u64).sum::<u64>();
            done += sent;
        }
        thread::sleep(Duration::from_millis(args.interval));
    }
    Ok(())
}

impl Sabotage {
    /// Appends what goes in place of the victim.
    fn compose(self, stream: Stream, random: &RandomBytes, buffer: &mut Vec<u8>) {
        match self {
            Self::Lose => stream.compose(VICTIM + 1, random, buffer),
            Self::Repeat => stream.compose(VICTIM - 1, random, buffer),
            Self::Damage => {
                stream.compose(VICTIM, random, buffer);
                if let Some(last) = buffer.last_mut() {
                    *last ^= 1;
                }
            }
        }
    }
}
