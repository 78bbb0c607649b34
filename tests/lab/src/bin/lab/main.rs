//! The lab's command line. `scripts/lab` builds and runs it.

/// Like `println!`, but a closed pipe ends the demo with no panic.
macro_rules! say {
    ($($argument:tt)*) => { std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($argument)*)))? };
}

mod client;
mod counting;
mod demo;
mod directory;
mod order;
mod serving;
mod supervisor;
mod terminal;

use std::ffi::OsString;
use std::fs;
use std::io::{self, IsTerminal};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use hidra_lab::{Link, Rule};

use directory::Directory;
use order::Order;
use supervisor::Plan;

/// Runs a HIDRA cluster in guests, numbered from 1.
#[derive(Parser)]
#[command(name = "lab", bin_name = "scripts/lab")]
struct Arguments {
    /// Where this lab keeps its disks, logs and socket
    #[arg(long, env = "HIDRA_LAB_DIR", default_value = "target/lab/run")]
    directory: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Boot guests, and return when they have formed a cluster
    Up(Plan),
    /// Run a command in a guest, and exit with its status
    Exec {
        /// Leave standard input unread
        #[arg(short, long)]
        no_stdin: bool,
        guest: usize,
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Open a shell in a guest
    Shell { guest: usize },
    /// Copy a file into a guest, and print where it went
    Put {
        guest: usize,
        file: PathBuf,
        /// A file, or a folder if it ends in a slash
        #[arg(default_value = "/tmp/")]
        destination: String,
    },
    /// Cut a guest's power
    Kill { guest: usize },
    /// Boot a stopped guest from its disk, and bring its node up
    Start { guest: usize },
    /// Halt a guest while its clock runs on
    Pause { guest: usize },
    /// Let a paused guest continue
    Resume { guest: usize },
    /// Drop all frames in one direction
    Cut(Frames),
    /// Drop a share of the frames in one direction
    Drop {
        #[command(flatten)]
        frames: Frames,
        percent: f64,
    },
    /// Delay the frames in one direction
    Delay {
        #[command(flatten)]
        frames: Frames,
        milliseconds: u64,
    },
    /// Remove a NIC from a guest
    Unplug { guest: usize, link: Link },
    /// Put a NIC back
    Plug { guest: usize, link: Link },
    /// Hold every read and write of a guest's disk
    Stall { guest: usize },
    /// Undo every cut, drop, delay, unplug and stall
    Heal,
    /// Record all frames in a pcap file
    Capture {
        #[arg(required_unless_present = "stop")]
        file: Option<PathBuf>,
        /// End the recording
        #[arg(long, conflicts_with = "file")]
        stop: bool,
        /// The link whose switch records
        #[arg(long, default_value = "1")]
        link: Link,
    },
    /// Show each guest's state and frame counts
    Status,
    /// Print a guest's console, over all its boots
    Console { guest: usize },
    /// End the lab, and leave nothing running
    Down,
    /// Show a failover on three guests of its own, and end them
    Demo,
    #[command(hide = true)]
    Supervise(Plan),
}

/// The frames that a fault strikes.
#[derive(clap::Args)]
struct Frames {
    from: usize,
    to: usize,
    /// Only on this link
    #[arg(long)]
    link: Option<Link>,
    /// Only frames larger than this, counting the Ethernet header
    #[arg(long, value_name = "BYTES", default_value_t = 0)]
    above: usize,
}

impl Frames {
    fn strike(self, rule: Rule) -> Order {
        let Self { from, to, link, above } = self;
        Order::AddRule { link, from, to, rule: rule.above(above) }
    }
}

fn main() -> ExitCode {
    run(Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("error: {}", format!("{error:#}").trim_end());
        ExitCode::FAILURE
    })
}

fn run(arguments: Arguments) -> Result<ExitCode> {
    let directory = Directory::open(&arguments.directory)?;
    let success = |()| ExitCode::SUCCESS;
    let order = match arguments.command {
        Command::Up(plan) => return client::up(&directory, &plan).map(success),
        Command::Supervise(plan) => return supervisor::run(&directory, &plan).map(success),
        Command::Demo => return demo::run(&directory).map(success),
        Command::Down => return client::down(&directory).map(success),
        Command::Exec { no_stdin, guest, command } => {
            // Reading a terminal would swallow typing, and stop a background job.
            let with_stdin = !no_stdin && !io::stdin().is_terminal();
            return client::give(&directory, &Order::Run(guest, command, None), with_stdin);
        }
        Command::Shell { guest } => {
            let _raw_mode = terminal::RawMode::enter()?;
            let order = Order::Run(guest, vec!["sh".into()], Some(terminal::size()));
            return client::give(&directory, &order, true);
        }
        Command::Put { guest, file, destination } => put(guest, file, destination)?,
        Command::Kill { guest } => Order::Kill(guest),
        Command::Start { guest } => Order::Start(guest),
        Command::Pause { guest } => Order::Pause(guest),
        Command::Resume { guest } => Order::Resume(guest),
        Command::Cut(frames) => frames.strike(Rule::cut()),
        Command::Drop { frames, percent } => frames.strike(Rule::loss(percent)),
        Command::Delay { frames, milliseconds } => {
            frames.strike(Rule::delay(Duration::from_millis(milliseconds), Duration::ZERO))
        }
        Command::Unplug { guest, link } => Order::Unplug(guest, link),
        Command::Plug { guest, link } => Order::Plug(guest, link),
        Command::Stall { guest } => Order::StallDisk(guest),
        Command::Heal => Order::Heal,
        Command::Capture { file, link, .. } => {
            Order::Capture(link, file.map(path::absolute).transpose()?)
        }
        Command::Status => Order::Status,
        Command::Console { guest } => Order::Console(guest),
    };
    client::give(&directory, &order, false)
}

/// Reads the file here, since the supervisor sees the toolchain's /usr and not the user's.
fn put(node: usize, file: PathBuf, mut destination: String) -> Result<Order> {
    let bytes = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let mode = fs::metadata(&file)?.permissions().mode();
    if destination.ends_with('/') {
        destination += &file.file_name().unwrap_or_default().to_string_lossy();
    }
    if !destination.starts_with('/') {
        destination.insert_str(0, "/tmp/");
    }
    Ok(Order::Put { node, bytes, destination, mode })
}
