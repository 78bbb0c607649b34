//! The detached process that owns the guests between commands.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};
use std::sync::Arc;
use std::time::Duration;
use std::{slice, thread};

use anyhow::{Context, Result};
use clap::ValueEnum;
use hidra_lab::{protocol, Activity, Backend, Error, Lab, Preset, Process};

use crate::directory::Directory;
use crate::order::{Order, Reply};

const PROBE_INTERVAL: Duration = Duration::from_millis(200);

/// As in a shell.
const NOT_FOUND: i32 = 127;

#[derive(clap::Args)]
pub struct Plan {
    /// How many guests to boot
    guests: usize,
    /// The cluster's timing
    #[arg(long, value_enum, default_value = "default")]
    preset: Preset,
    /// Only boot: load no module and form no cluster
    #[arg(long)]
    bare: bool,
    /// Each guest's memory
    #[arg(long, value_name = "MIB", default_value_t = 256)]
    memory: u32,
    /// Each guest's processors
    #[arg(long, default_value_t = 1)]
    cpus: u32,
    /// The MTU of the NICs and of the cluster, up to 9000
    #[arg(long)]
    mtu: Option<u16>,
    /// Give each guest a second NIC, on a second switch
    #[arg(long)]
    two_links: bool,
    /// Give each guest a hardware watchdog, and fence with it
    #[arg(long)]
    watchdog: bool,
    /// Run User-Mode Linux in place of QEMU, which is much quicker
    #[arg(long)]
    native: bool,
    /// Show native guests this Debian tree as /debian
    #[arg(long, value_name = "FOLDER", requires = "native", value_parser = existing)]
    tree: Option<PathBuf>,
}

/// The supervisor runs in another folder.
fn existing(path: &str) -> io::Result<PathBuf> {
    std::fs::canonicalize(path)
}

impl Plan {
    /// The command line that parses back to this.
    pub fn arguments(&self) -> Vec<String> {
        let mut words = vec![
            self.guests.to_string(),
            format!("--memory={}", self.memory),
            format!("--cpus={}", self.cpus),
        ];
        words.extend(
            self.preset.to_possible_value().map(|preset| format!("--preset={}", preset.get_name())),
        );
        words.extend(self.mtu.map(|mtu| format!("--mtu={mtu}")));
        words.extend(self.bare.then(|| "--bare".into()));
        words.extend(self.two_links.then(|| "--two-links".into()));
        words.extend(self.watchdog.then(|| "--watchdog".into()));
        words.extend(self.native.then(|| "--native".into()));
        words.extend(self.tree.as_ref().map(|tree| format!("--tree={}", tree.display())));
        words
    }

    fn boot(&self, directory: &Directory) -> hidra_lab::Result<Lab> {
        let mut builder = Lab::builder()
            .backend(if self.native { Backend::Native } else { Backend::Emulated })
            .nodes(self.guests)
            .preset(self.preset)
            .memory_mib(self.memory)
            .cpus(self.cpus);
        if let Some(mtu) = self.mtu {
            builder = builder.mtu(mtu);
        }
        if self.bare {
            builder = builder.bare();
        }
        if self.two_links {
            builder = builder.two_links();
        }
        if self.watchdog {
            builder = builder.watchdog();
        }
        if let Some(tree) = &self.tree {
            builder = builder.tree(tree);
        }
        builder.directory(&directory.path).boot()
    }
}

/// Boots a lab, tells `up` how that went, and serves orders until told to end.
pub fn run(directory: &Directory, plan: &Plan) -> Result<()> {
    let started = start(directory, plan);
    let outcome = started.as_ref().map(drop).map_err(|error| format!("{error:#}"));
    // This fails if `up` was interrupted, and then nobody wants the lab.
    protocol::send(io::stdout(), &outcome)?;
    io::stdout().flush()?;
    let (lab, listener, _lock) = started?;

    let lab = Arc::new(lab);
    let (end, ended) = mpsc::channel();
    let shared = Arc::clone(&lab);
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (lab, end) = (Arc::clone(&shared), end.clone());
            thread::spawn(move || serve(&lab, &client, &end));
        }
    });
    ended.recv()?;
    lab.nodes().try_for_each(|node| lab.kill(node))?;
    Ok(())
}

fn start(directory: &Directory, plan: &Plan) -> Result<(Lab, UnixListener, impl Sized)> {
    nix::unistd::setsid()?;
    let lock =
        directory.try_lock()?.context("a lab is already up; end it with `scripts/lab down`")?;
    let listener = directory.listen()?;
    Ok((plan.boot(directory)?, listener, lock))
}

fn serve(lab: &Lab, client: &UnixStream, end: &Sender<()>) {
    let last = match carry_out(lab, client, end) {
        Ok(status) => Reply::Activity(Activity::Exited(status)),
        Err(error) => Reply::Failed(format!("{error:#}")),
    };
    // The client may have left.
    let _ = protocol::send(client, &last);
    let _ = client.shutdown(Shutdown::Both);
}

fn carry_out(lab: &Lab, client: &UnixStream, end: &Sender<()>) -> Result<i32> {
    let print =
        |text: String| protocol::send(client, &Reply::Activity(Activity::Stdout(text.into())));
    match protocol::receive(client)? {
        Order::Run(node, argv, terminal) => match lab.spawn_on(node, &argv, terminal) {
            Err(error @ Error::Spawn { .. }) => {
                let message = Activity::Stderr(format!("error: {error}\n").into());
                protocol::send(client, &Reply::Activity(message))?;
                return Ok(NOT_FOUND);
            }
            spawned => return relay(spawned?, client),
        },
        Order::Put { node, bytes, destination, mode } => {
            lab.put(node, &bytes, &destination, mode)?;
            print(destination + "\n")?;
        }
        Order::Kill(node) => lab.kill(node)?,
        Order::Start(node) => lab.start(node)?,
        Order::Pause(node) => lab.pause(node)?,
        Order::Resume(node) => lab.resume(node)?,
        Order::AddRule { link, from, to, rule } => {
            for &link in link.as_ref().map_or(lab.links(), slice::from_ref) {
                lab.switch_of(link)?.add_rule(from, to, rule)?;
            }
        }
        Order::Unplug(node, link) => lab.unplug(node, link)?,
        Order::Plug(node, link) => lab.plug(node, link)?,
        Order::StallDisk(node) => lab.stall_disk(node)?,
        Order::Heal => lab.heal()?,
        Order::Capture(link, Some(path)) => lab.switch_of(link)?.capture(path)?,
        Order::Capture(link, None) => lab.switch_of(link)?.stop_capture()?,
        Order::Status => print(status(lab)?)?,
        Order::Console(node) => print(lab.console(node)?)?,
        Order::Down => end.send(())?,
    }
    Ok(0)
}

/// Joins a command to a client. If the client leaves, the command is dropped and so killed.
fn relay(mut process: Process, client: &UnixStream) -> Result<i32> {
    if let Some(mut stdin) = process.stdin.take() {
        let mut input = client.try_clone()?;
        thread::spawn(move || io::copy(&mut input, &mut stdin));
    }
    loop {
        match process.next_activity(PROBE_INTERVAL)? {
            Some(Activity::Exited(status)) => return Ok(status),
            activity => protocol::send(client, &activity.map_or(Reply::Probe, Reply::Activity))?,
        }
    }
}

fn status(lab: &Lab) -> Result<String> {
    let mut table = String::from("GUEST  STATE    FRAMES SENT  DROPPED  KERNEL WARNINGS\n");
    let warnings = lab.kernel_warnings()?;
    for node in lab.nodes() {
        let (mut sent, mut dropped) = (0, 0);
        for to in lab.nodes().filter(|&to| to != node) {
            for switch in lab.switches() {
                let counters = switch.counters(node, to)?;
                sent += counters.sent;
                dropped += counters.dropped;
            }
        }
        let warnings = warnings.iter().filter(|warning| warning.node == node).count();
        writeln!(
            table,
            "{node:<5}  {:<7}  {sent:>11}  {dropped:>7}  {warnings:>15}",
            lab.state(node)?
        )?;
    }
    Ok(table)
}
