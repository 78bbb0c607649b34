//! `hidra-kv serve`: runs one replica.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{mpsc, Arc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use hidra_kv::{Contents, Member, StoreRef};
use hidra_orb::hidra::Node;
use hidra_orb::{Host, Options, Replica, ReplicaRole, Start, Style, SNAPSHOT_MAGIC};
use nix::sys::signal::Signal::{SIGINT, SIGTERM, SIGXFSZ};

use crate::etcd::{self, Listeners};
use crate::settings::Settings;
use crate::Target;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("new"))]
pub struct Args {
    /// Create the store, empty, unless this node has its data. Without this or --restore, it joins the store's replicas
    #[arg(long, group = "new")]
    create: bool,
    /// Create the store from a file that `hidractl save` wrote, and move its stored data aside
    #[arg(long, group = "new", value_name = "FILE")]
    restore: Option<PathBuf>,
    /// A write to the new store needs so many replicas, on different nodes [default: as saved, or else half of them]
    #[arg(long, value_name = "N", requires = "new", value_parser = clap::value_parser!(u8).range(1..))]
    min_replicas: Option<u8>,
    /// How the new store is replicated: coordinator-cohort, active, passive, asynchronous:MAX_LOSS or checked:K
    #[arg(long, requires = "new", value_parser = style)]
    style: Option<Style>,
    /// This replica uses no disk, and a store that it creates is lost with its last replica
    #[arg(long)]
    volatile: bool,
    /// Where the data is kept [default: $HIDRA_DATA_DIR, or else /var/lib/hidra/objects for root and ~/.local/state/hidra/objects for others]
    #[arg(long, value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
    /// Answer reads without asking other replicas. One can be stale if this machine is frozen with its clock
    #[arg(long)]
    lease_reads: bool,
    /// The others go on without this replica if it stands still for so long
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = hidra_cli::duration)]
    check_in: Duration,
    /// From now on the store keeps so much history, unless a client compacts it [default: as it is, which is 4MiB until a replica has had --listen, and then 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = etcd::size)]
    history: Option<u64>,
    #[command(flatten)]
    etcd: etcd::Args,
}

impl Args {
    fn options(&self) -> Options {
        let options = Options::default().check_in(self.check_in).service();
        self.data_dir.iter().fold(options, Options::data_dir)
    }

    fn start(&self) -> Result<Start<Contents>> {
        let mut start = match &self.restore {
            Some(path) => {
                Start::restore(read_snapshot(path).with_context(|| path.display().to_string())?)
            }
            None if self.create => Start::create(Contents::default()),
            None => Start::join(),
        };
        if let Some(min_replicas) = self.min_replicas {
            start = start.min_replicas(min_replicas.into());
        }
        if let Some(style) = self.style {
            start = start.style(style);
        }
        if self.volatile {
            start = start.volatile();
        }
        Ok(if self.lease_reads { start.lease_reads() } else { start }.nonblocking())
    }
}

/// Serves until a signal asks it to stop, or the replica ends.
pub fn run(target: &Target, args: Args) -> Result<()> {
    let (start, is_joining) = (args.start()?, !args.create && args.restore.is_none());
    // Threads inherit the mask. With SIGXFSZ in it, a limit on a file's size acts as a full disk.
    (SIGTERM | SIGINT | SIGXFSZ).thread_block()?;
    // To report that it cannot write to stderr, the subscriber would write there, and panic.
    tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false).init();
    let listeners = Listeners::bind(&args.etcd)?;
    let host = Arc::new(Host::open_with(args.options())?);
    let node = Node::open()?.status()?;
    let urls = listeners.as_ref().map(Listeners::urls).unwrap_or_default();
    let member = Member { node: node.node, name: args.etcd.name()?, urls };
    let settings = Settings { target: target.clone(), member, history: args.history };

    let (ended, first_end) = mpsc::channel();
    let (signalled, serving) = (ended.clone(), host.clone());
    let gateway =
        listeners.map(|it| it.serve(target, &node, &args.etcd, ended.clone())).transpose()?;
    let await_gateway = move || gateway.iter().for_each(|it| it.await_connection());
    let await_signal = || Ok((SIGTERM | SIGINT).wait().map(drop)?);
    thread::Builder::new().spawn(move || signalled.send(await_signal()))?;
    thread::Builder::new()
        .spawn(move || ended.send(serve(&serving, settings, start, is_joining, await_gateway)))?;
    let outcome = first_end.recv()?;
    let flushed = host.close();
    outcome.and(flushed.context("the replica could not flush its files"))
}

/// It goes on if nobody reads what it prints.
fn serve(
    host: &Host,
    settings: Settings,
    start: Start<Contents>,
    is_joining: bool,
    await_gateway: impl FnOnce(),
) -> Result<()> {
    let name = &settings.target.store.clone();
    let replica = host.replicate_by_updates::<StoreRef, _>(name, start)?;
    if is_joining && replica.role() == ReplicaRole::Waiting {
        let hint = "the first replica of a new store needs --create";
        let _ = writeln!(io::stderr(), "hidra-kv: joining {name:?}; {hint}");
    }
    replica.wait_until_current()?;
    settings.publish()?;
    await_gateway();
    let _ = writeln!(io::stdout(), "serving {name}");
    replica.wait().with_context(|| rescue(&replica))
}

fn style(text: &str) -> Result<Style, String> {
    text.parse().map_err(|error: hidra_orb::Error| error.message().into())
}

/// A replica that was replaced may have writes that no other has.
fn rescue(replica: &Replica) -> String {
    let path = format!("hidra-kv-{}.snapshot", std::process::id());
    let save = || {
        let snapshot = replica.snapshot()?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        file.write_all(&snapshot)?;
        file.sync_all()?;
        anyhow::Ok(File::open(".")?.sync_all()?)
    };
    match save() {
        Ok(()) => format!("the replica has ended, and its contents are in {path}"),
        Err(error) => {
            format!("the replica has ended, and its contents could not be saved ({error})")
        }
    }
}

/// Reads no further than the start of a file that is no snapshot, since it may be a disk or endless.
fn read_snapshot(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    (&file).take(SNAPSHOT_MAGIC.len() as u64).read_to_end(&mut bytes)?;
    if bytes == SNAPSHOT_MAGIC {
        file.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}
