//! `hidrad`: runs a HIDRA cluster node over UDP, without the kernel module.

#![forbid(unsafe_code)]

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// Runs a HIDRA cluster node over UDP, without the kernel module. `hidractl up` configures it.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// Where programs connect [default: $HIDRA_SOCKET, or else /run/hidra/hidrad.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Run a whole cluster of N nodes on loopback, and leave nothing behind
    #[arg(long, value_name = "N", conflicts_with = "socket")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(hidra::MAX_NODES)))]
    local: Option<u32>,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    // A daemon that had lost a thread could keep its lease and serve nobody.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort()
    }));

    let named = std::env::var_os(hidra_socket::PATH_VARIABLE).filter(|path| !path.is_empty());
    let socket = cli.socket.or(named.map(Into::into)).unwrap_or(hidra_socket::DEFAULT_PATH.into());
    match cli.local.map_or_else(|| hidrad::run(&socket), hidrad::run_local_cluster) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "hidrad: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
