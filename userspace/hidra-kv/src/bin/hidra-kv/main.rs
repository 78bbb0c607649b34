//! `hidra-kv`: runs a replica of the store, or calls it.

mod batch;
mod etcd;
mod import;
mod output;
mod ranges;
mod request;
mod script;
mod serve;
mod settings;
mod with_lock;
mod words;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::error::ErrorKind::MissingRequiredArgument;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use hidra_kv::StoreRef;
use hidra_orb::{Error, ErrorKind, Options, Orb};

use crate::output::Format;
use crate::request::Request;

const AFTER_HELP: &str =
    "A key or value may be any text, even `-h`. For a request's help, run `hidra-kv help REQUEST`.";

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A replicated key-value store with locks, which speaks etcd's API
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
struct Cli {
    #[command(flatten)]
    target: Target,
    /// Print JSON, one object on each line
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

/// The store that a command is about.
#[derive(Clone, clap::Args)]
struct Target {
    /// The store's name
    #[arg(long, global = true, env = "HIDRA_KV", default_value = "kv")]
    store: String,
    /// Give up on a request after this
    #[arg(long, global = true, value_name = "TIME", default_value = "30s", value_parser = hidra_cli::duration)]
    timeout: Duration,
}

#[derive(Subcommand)]
enum Command {
    /// Run a replica, and with --listen serve etcd's API
    Serve(Box<serve::Args>),
    /// Make the requests on stdin, quoted as in a shell, and print a line for each
    Batch,
    #[command(flatten)]
    Request(Request),
    /// Print the keys that begin with a prefix, and their values
    List(ranges::ListArgs),
    /// Print each change of a key as it happens
    Watch(ranges::WatchArgs),
    /// Wait for a lock, and hold it while a command runs
    WithLock(with_lock::Args),
    /// Copy a running etcd's keys and leases into an empty store
    Import(import::Args),
}

impl Target {
    fn options(&self) -> Options {
        Options::default().timeout(self.timeout)
    }

    fn connect(&self) -> Result<StoreRef, Error> {
        let orb = Orb::open_with(self.options());
        orb.map_err(|error| Error::refused(ErrorKind::Closed, error))?.resolve(&self.store)
    }
}

impl Cli {
    /// With a value on stdin, `put a --json` has two readings, and either could store the wrong value.
    fn read(grammar: &mut clap::Command, words: &[OsString]) -> clap::error::Result<Self> {
        let is_marked = words.iter().nth_back(1).is_some_and(|it| it == "--");
        let put = Self::put_from_stdin(words);
        // Nobody means `--ttl=5s` as a value, even if they have forgotten to give one.
        let has_ttl = |it: &Self| {
            matches!(it.command, Command::Request(Request::Put { ttl_ms: Some(_), .. }))
        };
        let is_likely = put.as_ref().is_some_and(|it| has_ttl(it) || request::stdin_has_value());
        match (words::parse(grammar, words), put) {
            (_, Some(put)) if is_marked && is_likely => Ok(put),
            (Ok(_), _) if is_likely => Err(words::ambiguous()),
            (Err(error), Some(put)) if error.kind() == MissingRequiredArgument => Ok(put),
            (matches, _) => Self::from_arg_matches(&matches?),
        }
    }

    /// The line as a `put` that has no value among its words.
    fn put_from_stdin(words: &[OsString]) -> Option<Self> {
        let put = |put: clap::Command| put.mut_arg("value", |value| value.required(false));
        let matches = Self::command().mut_subcommand("put", put).try_get_matches_from(words);
        let cli = Self::from_arg_matches(&matches.ok()?).ok()?;
        matches!(cli.command, Command::Request(Request::Put { value: None, .. })).then_some(cli)
    }

    fn run(self) -> Result<ExitCode> {
        let (target, format) = (&self.target, if self.json { Format::Json } else { Format::Text });
        match self.command {
            Command::Serve(args) => serve::run(target, *args)?,
            Command::Batch => return batch::run(|| target.connect(), format),
            Command::Request(request) => return format.report(request.make(&target.connect()?)?),
            Command::List(args) => args.run(target, format)?,
            Command::Watch(args) => args.run(target, format)?,
            Command::WithLock(args) => return args.run(target, format),
            Command::Import(args) => args.run(target, format)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn main() -> ExitCode {
    let (mut grammar, words) = (Cli::command(), Vec::from_iter(std::env::args_os()));
    let cli = match Cli::read(&mut grammar, &words) {
        Ok(cli) => cli,
        Err(error) => return hidra_cli::report(&error, &grammar, &words),
    };
    cli.run().unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "hidra-kv: error: {error:#}");
        ExitCode::FAILURE
    })
}
