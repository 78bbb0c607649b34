//! `hidra-kv`: runs a replica of the store, or calls it.

mod batch;
mod request;
mod script;
mod serve;
mod words;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use hidra_kv::StoreRef;
use hidra_orb::{Error, ErrorKind, Options, Orb};

use crate::request::{Answer, Request, REFUSED};

const AFTER_HELP: &str =
    "A key or value may be any text, even `-h`. For a request's help, run `hidra-kv help REQUEST`.";

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A replicated key-value store with locks
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
struct Cli {
    /// The store's name
    #[arg(long, global = true, env = "HIDRA_KV", default_value = "kv")]
    store: String,
    /// Give up on a request after this
    #[arg(long, global = true, value_name = "TIME", default_value = "30s", value_parser = hidra_cli::duration)]
    timeout: Duration,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a replica
    Serve(serve::Args),
    /// Make the requests on stdin, quoted as in a shell, and print a line for each
    Batch,
    #[command(flatten)]
    Request(Request),
}

impl Cli {
    fn connect(&self) -> Result<StoreRef, Error> {
        let orb = Orb::open_with(Options::default().timeout(self.timeout));
        orb.map_err(|error| Error::refused(ErrorKind::Closed, error))?.resolve(&self.store)
    }

    fn run(&self) -> Result<ExitCode> {
        match &self.command {
            Command::Serve(args) => serve::run(&self.store, args)?,
            Command::Batch => return batch::run(|| self.connect()),
            Command::Request(request) => match request.make(&self.connect()?)? {
                Answer::Done(None) => {}
                Answer::Done(Some(text)) => writeln!(io::stdout(), "{text}")
                    .context("the request was done, but its answer is lost")?,
                Answer::Refused(reason) => {
                    let _ = writeln!(io::stderr(), "hidra-kv: {reason}");
                    return Ok(REFUSED.into());
                }
            },
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn main() -> ExitCode {
    let (mut grammar, words) = (Cli::command(), Vec::from_iter(std::env::args_os()));
    let cli = match words::parse(&mut grammar, &words).and_then(|it| Cli::from_arg_matches(&it)) {
        Ok(cli) => cli,
        Err(error) => return hidra_cli::report(&error, &grammar, &words),
    };
    cli.run().unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "hidra-kv: error: {error:#}");
        ExitCode::FAILURE
    })
}
