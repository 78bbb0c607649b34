//! `hidra-probe`: the benchmark's programs, which run on the nodes. A server prints a line once it
//! is ready, and a measurement prints its samples as one line of JSON.

mod broadcast;
mod connections;
mod etcd;
mod meter;
mod objects;
mod store;
mod streams;
mod views;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Messages between two guests
    Stream(streams::Args),
    /// A client of `hidra-kv`
    #[command(subcommand)]
    Kv(store::Load),
    /// A client of one member of etcd
    Etcd {
        address: std::net::SocketAddr,
        #[command(subcommand)]
        load: store::Load,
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
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Stream(args) => streams::run(&args),
        Command::Kv(load) => load.run(&mut store::Kv::connect()?),
        Command::Etcd { address, load } => load.run(&mut etcd::Etcd::connect(address)?),
        Command::Objects(command) => command.run(),
        Command::Broadcast => broadcast::flood(),
        Command::Step => views::take_steps(),
        Command::Views(args) => views::time_goodbyes(&args),
    }
}

fn report(samples: &impl serde::Serialize) -> Result<()> {
    println!("{}", serde_json::to_string(samples)?);
    Ok(())
}
