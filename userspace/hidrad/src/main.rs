//! `hidrad`: runs a HIDRA cluster node over UDP, without the kernel module.
//!
//! The protocols are `hidra_core`'s. `node` drives them as the module does, and `client` stands in
//! for `/dev/hidra`.

#![deny(unsafe_code)]

/// Writes a line on stderr. A node goes on even if its log is gone.
macro_rules! note {
    ($($argument:tt)*) => {{
        let line = format!("hidrad: {}\n", format_args!($($argument)*));
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

mod client;
mod local_cluster;
mod node;
mod server;
#[allow(unsafe_code)]
mod sys;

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
    match cli.local.map_or_else(|| server::run(&socket), local_cluster::run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            note!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
