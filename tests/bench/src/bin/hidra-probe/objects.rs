//! Many replicated objects, and slow operations.

use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result};
use hidra::Node;
use hidra_orb::{Call, Draft, Host, Options, Orb, Reference, Replicated, Start};

use crate::meter::Meter;
use crate::report;

hidra_orb::include_idl!("tally");

const IN_FLIGHT: usize = 64;
const SLOW_MS: u32 = 10;
/// As many as one replica has threads.
const SLOW_IN_FLIGHT: usize = 16;
/// The floors and commits of the last calls have been sent by then.
const SETTLING: Duration = Duration::from_secs(1);

type AsyncTally = <TallyRef as Reference>::Async;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a replica of each of so many objects
    Host {
        count: usize,
        #[arg(long)]
        create: bool,
        #[arg(long)]
        volatile: bool,
        /// Allow for the slow operations
        #[arg(long)]
        blocking: bool,
    },
    /// Print the writes a second to them all in turn, and then the frames that a second's idleness
    /// costs. On a line of input, write once to each, and print a line
    Calls { count: usize },
    /// Print the slow writes a second
    Slow {
        #[arg(long)]
        compatible: bool,
    },
}

struct Count(u64);

impl Replicated for Count {
    type Update = ();
    type Snapshot = u64;

    fn apply(&mut self, (): ()) {
        self.0 += 1;
    }

    fn snapshot(&self) -> u64 {
        self.0
    }

    fn restore(count: u64) -> Self {
        Self(count)
    }
}

impl Tally for Draft<Count> {
    fn add(&mut self) -> hidra_orb::Result<()> {
        self.checkpoint(());
        Ok(())
    }

    fn add_alone(&mut self, milliseconds: u32) -> hidra_orb::Result<()> {
        self.add_together(milliseconds)
    }

    fn add_together(&self, milliseconds: u32) -> hidra_orb::Result<()> {
        thread::sleep(Duration::from_millis(milliseconds.into()));
        self.checkpoint(());
        Ok(())
    }
}

impl Command {
    pub fn run(&self, meter: Meter) -> Result<()> {
        match *self {
            Self::Host { count, create, volatile, blocking } => {
                host(count, create, volatile, blocking)
            }
            Self::Calls { count } => call_all(&resolve(count)?, meter),
            Self::Slow { compatible } => {
                let add = if compatible { AsyncTally::add_together } else { AsyncTally::add_alone };
                let tally = resolve(1)?.remove(0);
                rate(meter, SLOW_IN_FLIGHT, std::iter::repeat_with(|| add(&tally, SLOW_MS)))
            }
        }
    }
}

fn name(number: usize) -> String {
    format!("tally-{number}")
}

fn host(count: usize, is_new: bool, is_volatile: bool, may_block: bool) -> Result<()> {
    let host = Host::open_with(Options::default().check_in(Duration::from_secs(30)))?;
    let start = || if is_new { Start::create(Count(0)) } else { Start::join() };
    let start = || if is_volatile { start().volatile() } else { start() };
    let start = || if may_block { start() } else { start().nonblocking() };
    let replicas =
        (0..count).map(|it| host.replicate_by_updates::<TallyRef, _>(&name(it), start()));
    let replicas = replicas.collect::<Result<Vec<_>, _>>()?;
    replicas.iter().try_for_each(|replica| replica.wait_until_current())?;
    println!("ready");
    Ok(replicas.iter().try_for_each(|replica| replica.wait())?)
}

fn resolve(count: usize) -> Result<Vec<AsyncTally>> {
    let orb = Orb::open()?;
    (0..count).map(|it| Ok(orb.resolve::<TallyRef>(&name(it))?.to_async())).collect()
}

fn call_all(objects: &[AsyncTally], meter: Meter) -> Result<()> {
    let once_each = || Vec::from_iter(objects.iter().map(|it| it.add())).into_iter();
    once_each().try_for_each(Call::wait)?;
    rate(meter, IN_FLIGHT, objects.iter().cycle().map(|it| it.add()))?;

    let node = Node::open()?;
    let frames = || node.counters().map(|it| it.data_frames_sent + it.data_frames_received);
    thread::sleep(SETTLING);
    let (before, began) = (frames()?, Instant::now());
    thread::sleep(SETTLING);
    report(&[(frames()? - before) as f64 / began.elapsed().as_secs_f64()])?;

    for _ in io::stdin().lines() {
        once_each().try_for_each(Call::wait)?;
        println!("answered");
    }
    Ok(())
}

fn rate(meter: Meter, in_flight: usize, mut calls: impl Iterator<Item = Call<()>>) -> Result<()> {
    meter.rate(&mut calls, in_flight, |it| it.next().context("no calls"), |_, it| Ok(it.wait()?))
}
