//! `hidra-traffic`: sends and verifies numbered, checksummed messages, and times them.

mod message;
mod receive;
mod round_trip;
mod send;
mod sizes;
mod verifier;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use hidra::{Error, Port, PortOptions};

use crate::sizes::Sizes;

/// How soon `--persist` tries again.
const RETRY: Duration = Duration::from_millis(50);

/// Sends and verifies numbered, checksummed messages, and times them. Reports are lines of JSON
#[derive(Parser)]
enum Command {
    /// Verify every stream that arrives. Each line of input asks for a report, and its end stops
    Receive(receive::Args),
    /// Send streams to `receive`, and report each as it ends
    Send(send::Args),
    /// Return every message to its sender
    Echo(SharedArgs),
    /// Time round trips to `echo`
    Ping(round_trip::Args),
}

/// What both ends must agree on.
#[derive(clap::Args)]
struct SharedArgs {
    /// The service number of the receiving port
    #[arg(long, default_value_t = 100)]
    service: u16,
    /// A size such as 64KiB, or a range such as 0..4MiB in which small ones are the most common
    #[arg(long, default_value = "64")]
    sizes: Sizes,
}

impl SharedArgs {
    fn listen(&self) -> hidra::Result<Port> {
        Port::open(PortOptions::default().service(self.service))
    }
}

/// Whether an error only means that one end is gone, or not yet there.
fn is_absence(error: &Error) -> bool {
    matches!(error, Error::NotMember | Error::Fenced | Error::Unreachable(_) | Error::PortClosed(_))
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Receive(args) => receive::run(&args),
        Command::Send(args) => send::run(&args),
        Command::Echo(shared) => round_trip::echo(&shared),
        Command::Ping(args) => round_trip::ping(&args),
    };
    outcome.map_or_else(|error| fail(&error), |()| ExitCode::SUCCESS)
}

/// Ends the program, from any thread.
fn fail(error: &anyhow::Error) -> ! {
    eprintln!("hidra-traffic: {error:#}");
    std::process::exit(1)
}
