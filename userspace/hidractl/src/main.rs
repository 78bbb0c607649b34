//! `hidractl`: configures, runs and inspects a HIDRA cluster node.

#[macro_use]
mod output;
mod advice;
mod charter;
mod commands;
mod describe;
mod draft;
mod exporter;
mod services;
mod timeline;
mod values;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::*;
use crate::output::Format;

/// Configures, runs and inspects a HIDRA cluster node. With no command, shows its status.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Write a configuration file and a key file, to be copied to every node
    Init(init::Args),
    /// Make the key file, or rotate its keys
    Keygen(keygen::Args),
    /// Validate the configuration file and the key file
    Check(check::Args),
    /// Start this node
    Up(up::Args),
    /// Stop this node's services and elected commands, say goodbye and stop the node
    Down(down::Args),
    /// Apply the key file and the configuration file to the running cluster
    Reload(reload::Args),
    /// Go on without a majority that is lost for good. This can split the cluster
    ForceQuorum(force_quorum::Args),
    /// Show this node's view of the cluster
    Status,
    /// Show who hears whom, with round trips, loss and frame sizes
    Links,
    /// Print events as they happen
    Watch(watch::Args),
    /// Show this node's counters
    Stats,
    /// Show why each view changed, and how long each step took
    History(history::Args),
    /// Show members, links, steps, services and objects, and keep them up to date
    Top(top::Args),
    /// Print or serve metrics for Prometheus
    Metrics(metrics::Args),
    /// Check the kernel, module, NICs, frame size, keys, timing, services and objects, and say what to do
    Doctor(doctor::Args),
    /// Wait until this node is in an open view
    Wait(wait::Args),
    /// Run a command at one step of every reconfiguration
    Step(step::Args),
    /// Measure the round trip to a node
    Ping(ping::Args),
    /// List this node's ports
    Ports,
    /// List the members of all groups in the cluster
    Groups,
    /// Send to a group in one order, or listen to it
    #[command(subcommand)]
    Broadcast(broadcast::Command),
    /// Run a command on exactly one node, and on another when that fails
    Elect(elect::Args),
    /// Show and control the services, which fail over with their addresses, disks and units
    Service(service::Args),
    /// Move all services off a node, and keep them off
    Drain(service::DrainArgs),
    /// List the named objects and their replicas, or look at one
    Objects(objects::Args),
    /// Call an operation of an object
    Call(call::Args),
    /// Write a replicated object's state to a file
    Save(save::Args),
    /// Have an object go on without replicas that are lost for good. This can lose writes
    DropReplicas(drop_replicas::Args),
    /// Print a shell's script for completing these commands
    Completions { shell: clap_complete::Shell },
}

fn run(cli: Cli) -> Result<ExitCode> {
    let format = if cli.json { Format::Json } else { Format::Text };
    match cli.command.unwrap_or(Command::Status) {
        Command::Init(args) => init::run(args)?,
        Command::Keygen(args) => keygen::run(&args, format)?,
        Command::Check(args) => check::run(&args, format)?,
        Command::Up(args) => up::run(args, format)?,
        Command::Down(args) => down::run(&args, format)?,
        Command::Reload(args) => reload::run(&args, format)?,
        Command::ForceQuorum(args) => force_quorum::run(&args, format)?,
        Command::Status => status::run(format)?,
        Command::Links => links::run(format)?,
        Command::Watch(args) => watch::run(&args, format)?,
        Command::Stats => stats::run(format)?,
        Command::History(args) => history::run(&args, format)?,
        Command::Top(args) => top::run(&args, format)?,
        Command::Metrics(args) => metrics::run(args)?,
        Command::Doctor(args) => return doctor::run(&args, format),
        Command::Wait(args) => wait::run(&args, format)?,
        Command::Step(args) => step::run(&args)?,
        Command::Ping(args) => ping::run(&args, format)?,
        Command::Ports => ports::run(format)?,
        Command::Groups => groups::run(format)?,
        Command::Broadcast(command) => broadcast::run(&command, format)?,
        Command::Elect(args) => return elect::run(&args),
        Command::Service(args) => return service::run(args, format),
        Command::Drain(args) => service::drain(&args, format)?,
        Command::Objects(args) => objects::run(&args, format)?,
        Command::Call(args) => return call::run(&args, format),
        Command::Save(args) => save::run(&args, format)?,
        Command::DropReplicas(args) => drop_replicas::run(&args, format)?,
        Command::Completions { shell } => {
            // The generator would panic at a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "hidractl", &mut script);
            output::say(String::from_utf8(script)?)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    let words = Vec::from_iter(std::env::args_os());
    let cli = match Cli::try_parse_from(&words) {
        Ok(cli) => cli,
        Err(error) => return hidra_cli::report(&error, &Cli::command(), &words),
    };
    match run(cli) {
        Ok(code) => code,
        Err(error) if error.is::<output::ReaderGone>() => ExitCode::SUCCESS,
        Err(error) => {
            note!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
