//! `hidra-probe`: the benchmark's programs, which run on the nodes. A server prints a line once it
//! is ready, and a measurement prints its report as one line of JSON.

mod broadcast;
mod connections;
mod etcd;
mod meter;
mod objects;
mod store;
mod streams;
mod views;
mod web;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use crate::meter::Meter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Cli {
    /// How many milliseconds a measurement takes, after its warm-up
    #[arg(long, default_value_t = 500)]
    turn: u64,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Messages between two guests
    Stream(streams::Args),
    /// A client of `hidra-kv`
    Kv(store::Args),
    /// A client of one member of etcd
    Etcd {
        address: std::net::SocketAddr,
        #[command(flatten)]
        args: store::Args,
    },
    /// Many objects, and slow ones
    #[command(subcommand)]
    Objects(objects::Command),
    /// Flood a group of three, and count what is delivered
    Broadcast,
    /// Do a step of every view, and print the number of members once that is open
    Step,
    /// Time the view changes that a goodbye causes among the nodes of these namespaces
    Views(views::Args),
    /// Ask a web server for its name again and again, and print each change
    Web { address: std::net::SocketAddr },
}

fn main() -> Result<()> {
    let Cli { turn, command } = Cli::parse();
    let meter = Meter::new(Duration::from_millis(turn));
    match command {
        Command::Stream(args) => streams::run(&args, meter),
        Command::Kv(args) => args.run(store::Kv::connect()?, meter),
        Command::Etcd { address, args } => args.run(etcd::Etcd::connect(address)?, meter),
        Command::Objects(command) => command.run(meter),
        Command::Broadcast => broadcast::flood(meter),
        Command::Step => views::take_steps(),
        Command::Web { address } => web::follow(address),
        Command::Views(args) => views::time_goodbyes(&args),
    }
}

fn report(samples: &impl serde::Serialize) -> Result<()> {
    println!("{}", serde_json::to_string(samples)?);
    Ok(())
}
