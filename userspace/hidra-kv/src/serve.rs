//! `hidra-kv serve`: runs one replica.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use hidra_kv::{Contents, StoreRef};
use hidra_orb::{Host, Options, Replica, Start, Style};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("new"))]
pub struct Args {
    /// Create the store, empty. Without this or --restore, it joins the store's replicas
    #[arg(long, group = "new")]
    create: bool,
    /// Create the store from a file that `hidractl save` wrote
    #[arg(long, group = "new", value_name = "FILE")]
    restore: Option<PathBuf>,
    /// The new store refuses writes while it has fewer replicas
    #[arg(long, value_name = "N", requires = "new", value_parser = clap::value_parser!(u8).range(1..))]
    min_replicas: Option<u8>,
    /// How the new store is replicated: coordinator-cohort, active, passive, asynchronous:MAX_LOSS or checked:K
    #[arg(long, requires = "new", value_parser = style)]
    style: Option<Style>,
    /// The others go on without this replica if it stands still for so long
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = humantime::parse_duration)]
    check_in: Duration,
}

pub fn run(name: &str, args: &Args) -> Result<()> {
    let start = match &args.restore {
        Some(path) => Start::restore(fs::read(path).with_context(|| path.display().to_string())?),
        None if args.create => Start::create(Contents::default()),
        None => Start::join(),
    };
    let start = start.min_replicas(args.min_replicas.unwrap_or(1).into());
    let start = start.style(args.style.unwrap_or_default());
    let host = Host::open_with(Options::default().check_in(args.check_in))?;
    let replica = host.replicate_by_updates::<StoreRef, _>(name, start)?;
    if !args.create && args.restore.is_none() {
        eprintln!("hidra-kv: joining {name:?}; the first replica of a new store needs --create");
    }
    replica.wait_until_current()?;
    println!("serving {name}");
    replica.wait().with_context(|| rescue(&replica))
}

fn style(text: &str) -> Result<Style, String> {
    text.parse().map_err(|error: hidra_orb::Error| error.message().into())
}

/// A replica that was replaced may have writes that no other has.
fn rescue(replica: &Replica) -> String {
    let path = format!("hidra-kv-{}.snapshot", std::process::id());
    let save = || anyhow::Ok(File::create_new(&path)?.write_all(&replica.snapshot()?)?);
    match save() {
        Ok(()) => format!("the replica has ended, and its contents are in {path}"),
        Err(error) => {
            format!("the replica has ended, and its contents could not be saved ({error})")
        }
    }
}
