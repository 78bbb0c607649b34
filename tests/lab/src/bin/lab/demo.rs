//! A first look at HIDRA: a cluster forms, loses its master, and gets it back. Then it serves a
//! replicated object and a web page, each through another loss.

use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use hidra_lab::{Backend, Lab, Process};
use serde::Deserialize;

use crate::directory::Directory;
use crate::{counting, serving};

pub const PATIENCE: Duration = Duration::from_secs(90);

const MASTER: usize = 1;
const SURVIVORS: [usize; 2] = [2, 3];

/// What the survivors register, as (node, step, what its command prints).
const STEPS: [(usize, u32, &str); 5] = [
    (2, 10, "stop taking requests"),
    (3, 10, "stop taking requests"),
    (2, 20, "take over from node $HIDRA_LEFT"),
    (2, 30, "serve with nodes $HIDRA_MEMBERS"),
    (3, 30, "serve with nodes $HIDRA_MEMBERS"),
];

/// The part of `hidractl watch --json` that the demo follows.
#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Event {
    View {
        view: u32,
        members: Vec<usize>,
    },
    Open {
        view: u32,
    },
    #[serde(other)]
    Other,
}

/// The part of `hidractl status --json` that it reads.
#[derive(Deserialize)]
struct Status {
    incarnation: u32,
    lease_ns: u64,
}

/// The first view that opened without the old master, and when the host heard of it.
struct Failover {
    view: u32,
    committed: Instant,
    opened: Instant,
}

pub fn run(directory: &Directory) -> Result<()> {
    let directory = Directory::open(&directory.path.join("demo"))?;
    let _lock = directory.try_lock()?.context("another demo is running; wait for it to end")?;

    say!("\n[1/7] Booting three QEMU guests. Your own kernel is not touched.");
    let lab = Lab::builder().backend(Backend::Emulated).bare().directory(&directory.path).boot()?;
    say!("      They run Linux {}.", lab.sh(1, "uname -r")?.trim());

    say!("\n[2/7] Loading hidra.ko on each, and bringing it up on a NIC that has no IP address.");
    lab.form_cluster()?;
    show(&lab, 2, "hidractl status")?;
    let before = status(&lab, MASTER)?;

    say!(
        "\n[3/7] Registering commands to run, in cluster-wide order, at each change of members.\n"
    );
    let mut steps = STEPS.iter().map(|step| register(&lab, step)).collect::<Result<Vec<_>>>()?;

    say!("\n[4/7] Cutting the power of node {MASTER}, the master.\n");
    fail_over(&lab, &mut steps, Duration::from_nanos(before.lease_ns))?;
    show(&lab, 3, "hidractl status")?;

    say!("\n[5/7] Booting node {MASTER} again from its disk.");
    lab.power_on(MASTER)?;
    lab.join(MASTER)?;
    lab.on_each(|node| lab.wait_for_members(node, 3, PATIENCE))?;
    show(&lab, 3, "hidractl status")?;
    let (old, new) = (before.incarnation, status(&lab, MASTER)?.incarnation);
    ensure!(new > old, "node {MASTER} came back with incarnation {new}, after {old}");
    say!("\n      Node {MASTER} is back as incarnation {new}, so nobody mistakes it for incarnation {old}.");

    say!("\n[6/7] Counting through an object with a replica on each node.\n");
    counting::run(&lab)?;

    say!("\n[7/7] Keeping a web server on one node, with its address.\n");
    serving::run(&lab)?;

    lab.finish()?;
    say!("\nThe guests are gone, and no kernel logged a warning.");
    say!("For a cluster to play with, run `scripts/lab up 3`, and see docs/lab.md.");
    Ok(())
}

/// Kills the master, and prints what follows against the host's clock.
fn fail_over(lab: &Lab, steps: &mut [Process], lease: Duration) -> Result<()> {
    let watch = |node| start(lab, node, "hidractl watch --json", "watching");
    let mut watches = SURVIVORS.into_iter().map(watch).collect::<Result<Vec<_>>>()?;
    let killed = Instant::now();
    lab.kill(MASTER)?;

    let [first, second] = [await_failover(&mut watches[0])?, await_failover(&mut watches[1])?];
    let view = first.view.max(second.view);
    let (committed, opened) =
        (first.committed.min(second.committed), first.opened.max(second.opened));
    let mut timeline = vec![
        (killed, format!("node {MASTER}  loses power")),
        (committed, format!("its lease has run out: view {view} is agreed without it")),
    ];
    for (process, (node, step, _)) in steps.iter_mut().zip(STEPS) {
        let line = loop {
            let line = process.next_line(PATIENCE)?;
            if let Some(text) = line.text.strip_prefix(&format!("{view} ")) {
                break (line.arrived, format!("node {node}  step {step}: {text}"));
            }
        };
        timeline.push(line);
    }
    timeline.push((opened, format!("view {view} is open on both survivors")));
    timeline.sort_by_key(|&(when, _)| when);

    let elapsed = |when: Instant| when.saturating_duration_since(killed).as_millis();
    for (when, what) in timeline {
        say!("      {:>5} ms  {what}", elapsed(when));
    }
    let (agreed, open) = (elapsed(committed), elapsed(opened));
    say!("\n      Failover time: {agreed} ms to the new view, and {open} ms until all steps were done.");
    say!(
        "      (Emulated guests, timed by the host's clock. The lease is {} ms.)",
        lease.as_millis()
    );
    Ok(())
}

fn await_failover(watch: &mut Process) -> Result<Failover> {
    let mut without_master = None;
    loop {
        let line = watch.next_line(PATIENCE)?;
        match (serde_json::from_str(&line.text)?, without_master) {
            (Event::View { view, members }, _) if members == SURVIVORS => {
                without_master = Some((view, line.arrived));
            }
            (Event::Open { view }, Some((awaited, committed))) if view == awaited => {
                return Ok(Failover { view, committed, opened: line.arrived });
            }
            _ => {}
        }
    }
}

fn register(lab: &Lab, &(node, step, text): &(usize, u32, &str)) -> Result<Process> {
    say!("      node{node}# hidractl step {step} -- sh -c 'echo {text}' &");
    // The view's number lets the timeline leave out any view that a stalled host caused.
    let command = format!("hidractl step {step} -- sh -c 'echo $HIDRA_VIEW {text}'");
    start(lab, node, &command, "registered")
}

/// Starts a command, and waits for it to say that it is `ready`.
fn start(lab: &Lab, node: usize, command: &str, ready: &str) -> Result<Process> {
    let mut process = lab.spawn(node, &["sh", "-c", &format!("exec {command} 2>&1")])?;
    let first = process.next_line(PATIENCE)?.text;
    ensure!(first.contains(ready), "`{command}` on guest {node} said: {first}");
    Ok(process)
}

pub fn show(lab: &Lab, node: usize, command: &str) -> Result<()> {
    say!("\n      node{node}# {command}");
    for line in lab.sh(node, command)?.lines() {
        say!("{}", format!("      {line}").trim_end());
    }
    Ok(())
}

fn status(lab: &Lab, node: usize) -> Result<Status> {
    Ok(serde_json::from_str(&lab.sh(node, "hidractl status --json")?)?)
}
