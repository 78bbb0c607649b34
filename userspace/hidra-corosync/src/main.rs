//! `hidra-corosync`: takes Corosync's place behind its client libraries.

#![deny(unsafe_code)]

mod backlog;
mod cluster;
mod connector;
mod fields;
mod services;
mod serving;
mod settings;
#[allow(unsafe_code)]
mod sys;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Serves Corosync's client libraries on this HIDRA node, for Pacemaker, DLM and the like.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The cluster's configuration, for the nodes' names and IP addresses
    #[arg(long, value_name = "FILE", env = "HIDRA_CONFIG", default_value = hidra::config::DEFAULT_PATH)]
    config: PathBuf,
    /// The folder with corosync.conf and uidgid.d, for the users that they admit
    #[arg(long, value_name = "FOLDER", default_value = "/etc/corosync")]
    corosync_dir: PathBuf,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    // A daemon that had lost a thread could stay in the ring and serve nobody.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort()
    }));
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
    match serving::run(cli.config, cli.corosync_dir) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "hidra-corosync: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
