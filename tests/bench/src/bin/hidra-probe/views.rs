//! Programs that take part in view changes.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use hidra::config::Config;
use hidra::UpOptions;
use hidra::{BootTime, Event, EventKind, Node, Outcome, StepFlags, Wait};
use nix::sched::{setns, CloneFlags};

use crate::report;

const GOODBYES: usize = 5;
/// What a cluster sends whether or not its view changes.
const ROUTINE_FRAMES: [&str; 5] = ["ping", "lease", "echo", "probe", "answer"];

#[derive(clap::Args)]
pub struct Args {
    /// The nodes' configuration
    config: PathBuf,
    /// The state file of the last node, which is the one that leaves
    state: PathBuf,
    /// Their network namespaces
    namespaces: Vec<PathBuf>,
}

pub fn take_steps() -> Result<()> {
    let node = Node::open()?;
    node.register_step(10, Duration::from_secs(10), StepFlags::empty())?;
    println!("{}", node.status()?.members.len());
    let mut size = 0;
    while let Some(event) = node.next_event(Wait::Forever)? {
        match event.kind {
            EventKind::RunStep { registration, view, members, .. } => {
                node.complete_step(registration, view, Outcome::Done)?;
                size = members.len();
            }
            EventKind::Open { .. } => println!("{size}"),
            _ => {}
        }
    }
    Ok(())
}

/// Prints the milliseconds from each goodbye until all have opened the next view, and the frames.
pub fn time_goodbyes(Args { config, state, namespaces }: &Args) -> Result<()> {
    let open = |path: &PathBuf| {
        setns(File::open(path)?, CloneFlags::CLONE_NEWNET)?;
        anyhow::Ok(Node::open()?)
    };
    let nodes = namespaces.iter().map(open).collect::<Result<Vec<_>>>()?;
    let (leaver, others) = nodes.split_last().context("there is no node")?;
    let mut options = UpOptions::default();
    options.state = Some(state.clone());
    let (mut times, mut frames) = (Vec::new(), Vec::new());
    for _ in 0..GOODBYES {
        let before = frames_sent(others)?;
        leaver.down()?;
        let left = next(leaver, |kind| matches!(kind, EventKind::Down { .. }))?;
        times.push((await_view(others)? - left).as_secs_f64() * 1e3);
        frames.push(frames_sent(others)? - before);
        leaver.up(&Config::load(config)?, &options)?;
        await_view(&nodes)?;
    }
    report(&times).and_then(|()| report(&frames))
}

/// When the last of `nodes` opened a view of just them.
fn await_view(nodes: &[Node]) -> Result<Duration> {
    let opened = |node| {
        let is_theirs = |kind| match kind {
            EventKind::View { members, .. } => members.len() == nodes.len(),
            _ => false,
        };
        next(node, is_theirs)?;
        next(node, |kind| matches!(kind, EventKind::Open { .. }))
    };
    nodes.iter().map(opened).try_fold(Duration::ZERO, |last, time| Ok(last.max(time?)))
}

/// The time of the next event that `is_wanted`.
fn next(node: &Node, is_wanted: impl Fn(EventKind) -> bool) -> Result<Duration> {
    loop {
        let Event { time, kind } = node.next_event(Wait::Forever)?.context("there is no event")?;
        if is_wanted(kind) {
            return Ok(BootTime::since_boot(time));
        }
    }
}

fn frames_sent(nodes: &[Node]) -> Result<u64> {
    let of_node = |node: &Node| {
        let sent = node.counters()?.sent.into_iter();
        Ok(sent.filter(|(kind, _)| !ROUTINE_FRAMES.contains(kind)).map(|it| it.1).sum::<u64>())
    };
    nodes.iter().map(of_node).sum()
}
