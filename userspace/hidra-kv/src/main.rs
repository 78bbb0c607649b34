//! `hidra-kv`: runs a replica of the store, or calls it.

mod request;
mod serve;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use hidra_kv::StoreRef;
use hidra_orb::{Error, ErrorKind, Options, Orb};

use crate::request::{Answer, Request};

/// The exit status when the store says no.
const REFUSED: u8 = 3;

/// A replicated key-value store with locks
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The store's name
    #[arg(long, global = true, env = "HIDRA_KV", default_value = "kv")]
    store: String,
    /// Give up on a request after this
    #[arg(long, global = true, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a replica
    Serve(serve::Args),
    /// Make the requests on stdin, one a line, and print a line for each
    Batch,
    #[command(flatten)]
    Request(Request),
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Line {
    #[command(subcommand)]
    request: Request,
}

impl Cli {
    fn connect(&self) -> Result<StoreRef, Error> {
        let orb = Orb::open_with(Options::default().timeout(self.timeout));
        orb.map_err(|error| Error::refused(ErrorKind::Closed, error))?.resolve(&self.store)
    }

    fn run(&self) -> Result<ExitCode> {
        match &self.command {
            Command::Serve(args) => serve::run(&self.store, args)?,
            Command::Batch => self.run_batch()?,
            Command::Request(request) => match request.make(&self.connect()?)? {
                Answer::Done(None) => {}
                Answer::Done(Some(text)) => writeln!(io::stdout(), "{text}")?,
                Answer::Refused(reason) => {
                    eprintln!("hidra-kv: {reason}");
                    return Ok(REFUSED.into());
                }
            },
        }
        Ok(ExitCode::SUCCESS)
    }

    fn run_batch(&self) -> Result<()> {
        let (mut grammar, mut store) = (Line::command(), None);
        for line in io::stdin().lines() {
            let line = line?;
            let words = shlex::split(line.trim_start_matches('\u{feff}'));
            if words.as_ref().is_some_and(Vec::is_empty) {
                continue;
            }
            let request = words.ok_or("a quote is not closed".into()).and_then(|words| {
                let parsed = grammar.try_get_matches_from_mut(words);
                let parsed = parsed.and_then(|matches| Line::from_arg_matches(&matches));
                parsed.map_err(|error| {
                    error.kind().as_str().unwrap_or("that is no request").to_owned()
                })
            });
            let request = request
                .map_err(|cause| Error::refused(ErrorKind::BadValue, format!("{line:?}: {cause}")));
            let answer = request.and_then(|Line { request }| {
                let connected = store.take().map_or_else(|| self.connect(), Ok)?;
                let answer = request.make(&connected);
                // An ORB ends with its node's membership, and the next request opens another.
                let is_over = |error: &Error| matches!(error.kind(), ErrorKind::Closed);
                store = Some(connected).filter(|_| !answer.as_ref().is_err_and(is_over));
                answer
            });
            match answer {
                Ok(Answer::Done(None)) => writeln!(io::stdout(), "ok"),
                Ok(Answer::Done(Some(text))) => {
                    writeln!(io::stdout(), "ok {}", text.escape_debug())
                }
                Ok(Answer::Refused(reason)) => writeln!(io::stdout(), "no {reason}"),
                Err(error) => {
                    writeln!(io::stdout(), "error {}", error.to_string().replace('\n', " "))
                }
            }?;
        }
        Ok(())
    }
}

fn main() -> ExitCode {
    Cli::parse().run().unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "hidra-kv: error: {error:#}");
        ExitCode::FAILURE
    })
}
