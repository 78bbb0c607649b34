//! `hidractl init`: writes a commented configuration file, and a key file beside it.

mod corosync;

use std::fmt::Display;
use std::fs;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use hidra::config::{self, Config, ConfigError, NodeAddress, Preset};
use hidra::keys::{KeyError, Keys};
use hidra::{Backend, NodeId, NodeSet, MAX_NODES};

use super::check;
use crate::draft::Draft;
use crate::output::say;
use crate::values::{duration, up_to_max_nodes, ConfigFile};

/// With the blank lines before it.
const MAX_ANSWER_BYTES: u64 = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's name
    #[arg(long, required_unless_present = "from")]
    name: Option<String>,
    /// Take the name and the nodes, with their ids, names, IP addresses and votes, from a corosync.conf, and ask for what is not given
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// The private NIC, which MAC addresses need
    #[arg(long)]
    interface: Option<String>,
    /// The timing: default, or fast
    #[arg(long, default_value = "default")]
    preset: Preset,
    /// The largest frame, in bytes
    #[arg(long, default_value_t = config::DEFAULT_MTU)]
    mtu: u32,
    /// Each node's address on a second link, in the same order: A,B,C
    #[arg(long, value_name = "ADDRESSES", value_delimiter = ',')]
    second_addresses: Vec<NodeAddress>,
    /// A node that only votes
    #[arg(long, value_name = "ID", value_parser = up_to_max_nodes())]
    witness: Vec<NodeId>,
    /// Have /dev/watchdog reset a node this long after it loses its lease
    #[arg(long, value_name = "TIME", value_parser = duration)]
    watchdog: Option<Duration>,
    /// Use no keys, so that anybody on the private network can read and forge frames
    #[arg(long)]
    insecure: bool,
    #[command(flatten)]
    file: ConfigFile,
    /// Replace the configuration file if it exists. A key file is always kept
    #[arg(long)]
    force: bool,
    /// The MAC address of each node (IP:port for the daemon), for the ids 1, 2, ... or in the order
    /// of the corosync.conf
    #[arg(required_unless_present = "from", value_name = "ADDRESS")]
    addresses: Vec<NodeAddress>,
}

/// What can be known of a cluster without its addresses.
struct Cluster {
    name: Option<String>,
    nodes: Vec<NodeSpec>,
    tie_breaker: NodeId,
}

struct NodeSpec {
    id: NodeId,
    votes: u8,
    /// What the operator knows the node by, if anything. It is one printable line.
    label: String,
    name: Option<String>,
    ip: Option<IpAddr>,
}

pub fn run(mut args: Args) -> Result<()> {
    let path = args.file.path.display();
    ensure!(
        args.force || args.file.path.symlink_metadata().is_err(),
        "{path} exists; edit it, or replace it with --force"
    );
    let cluster = match args.from.clone() {
        Some(file) => import(&file, &mut args)?,
        None => {
            let node = |id| NodeSpec { id, votes: 1, label: String::new(), name: None, ip: None };
            let nodes = (1..).take(args.addresses.len()).map(node).collect();
            Cluster { name: None, nodes, tie_breaker: 1 }
        }
    };
    create(&args, &cluster)
}

/// Reads a `corosync.conf`, and completes `args` from it and from the operator.
fn import(file: &Path, args: &mut Args) -> Result<Cluster> {
    let corosync::Import { cluster, remarks } =
        corosync::read(file).with_context(|| file.display().to_string())?;
    remarks.iter().for_each(|remark| note!("{remark}"));
    if args.name.is_none() && cluster.name.is_none() {
        args.name = Some(ask("The cluster's name")?);
    }
    if args.addresses.is_empty() {
        for NodeSpec { id, label, .. } in &cluster.nodes {
            args.addresses.push(ask(&format!("The private MAC address of node {id} ({label})"))?);
        }
        if args.interface.is_none() && args.addresses[0].backend() == Backend::Module {
            args.interface = Some(ask("The name of the private NIC")?);
        }
    }
    Ok(cluster)
}

/// Asks until the answer makes sense. Answers from a script get no second try.
fn ask<T: FromStr<Err: Display>>(question: &str) -> Result<T> {
    loop {
        let _ = write!(io::stderr(), "{question}: ");
        let (mut input, mut answer) = (io::stdin().lock().take(MAX_ANSWER_BYTES), String::new());
        while answer.trim().is_empty() {
            let length = input.read_line(&mut answer).context("cannot read the answer")?;
            ensure!(input.limit() > 0, "the answer is longer than {MAX_ANSWER_BYTES} bytes");
            ensure!(length > 0, "the input ended before an answer, and nothing was written");
        }
        match answer.trim().parse() {
            Ok(value) => return Ok(value),
            Err(error) if io::stdin().is_terminal() => note!("{error}"),
            Err(error) => bail!("{error}"),
        }
    }
}

fn create(args: &Args, cluster: &Cluster) -> Result<()> {
    let count = cluster.nodes.len();
    ensure!(count <= MAX_NODES as usize, "a cluster has at most {MAX_NODES} nodes");
    ensure!(args.addresses.len() == count, "give one address for each of the {count} nodes; add any further node to the file afterwards");
    ensure!(
        [0, count].contains(&args.second_addresses.len()),
        "--second-addresses needs one address for each of the {count} nodes"
    );
    let ids = NodeSet::from_iter(cluster.nodes.iter().map(|node| node.id));
    ensure!(
        args.witness.iter().all(|&id| ids.contains(id)),
        "--witness needs the id of a node: one of {ids}"
    );
    let text = render(args, cluster);
    let config = match text.parse::<Config>() {
        // A position in a file that was never written would only confuse.
        Err(ConfigError::Invalid { message, .. }) => bail!(message),
        parsed => parsed?,
    };
    ensure!(
        args.interface.is_some() || config.backend() != Backend::Module,
        "MAC addresses need an interface; name the private NIC with --interface"
    );
    let path = args.file.path.display();
    let key_file = config.key_file().map(|name| args.file.path.with_file_name(name));
    let outcome = match key_file {
        None => format!("Wrote {path}. Copy it"),
        Some(key_file) => {
            let name = key_file.display();
            let verb = provide_key(&key_file).with_context(|| format!("the key file {name}"))?;
            format!("Wrote {path}, and {verb} the secret {name}. Copy both with their modes")
        }
    };
    write(&args.file.path, &text, args.force)
        .with_context(|| format!("cannot write {path} (choose another place with --config)"))?;
    check::warnings(&config).iter().for_each(|warning| note!("warning: {warning}"));
    say(format_args!("{outcome} to every node, and run `hidractl up` on each."))
}

/// Makes a key file unless there is one, and says which it was.
fn provide_key(path: &Path) -> Result<&'static str> {
    match Keys::load(path) {
        Err(KeyError::Missing) => Keys::generate()?.create(path)?,
        loaded => return Ok(loaded.map(|_| "kept")?),
    }
    Ok("made")
}

fn write(path: &Path, text: &str, replace: bool) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut draft = Draft::of(path, 0o644)?;
    draft.file.write_all(text.as_bytes())?;
    draft.publish(replace).map(drop)
}

fn render(args: &Args, cluster: &Cluster) -> String {
    let quoted = |text: &str| toml::Value::from(text).to_string();
    let mut text = format!(
        include_str!("hidra.toml.in"),
        version = config::FILE_VERSION,
        name = quoted(args.name.as_deref().or(cluster.name.as_deref()).unwrap_or_default()),
        tie_breaker = cluster.tie_breaker,
        interface = match &args.interface {
            Some(interface) => format!("interface = {}", quoted(interface)),
            None => "#interface = \"eth1\"".into(),
        },
        keys = match args.insecure {
            true => "insecure = true".into(),
            false => format!("key_file = {}", quoted(config::DEFAULT_KEY_FILE)),
        },
        mtu = args.mtu,
        state_dir = config::DEFAULT_STATE_DIR,
        preset = args.preset.name(),
        heartbeat = args.preset.heartbeat(),
        lease = args.preset.lease(),
        unfenced = if args.watchdog.is_some() { "" } else { "#" },
        device = config::DEFAULT_WATCHDOG,
        timeout = args.watchdog.unwrap_or(Duration::from_secs(5)),
    );
    for (index, NodeSpec { id, votes, name, ip, .. }) in cluster.nodes.iter().enumerate() {
        text += &format!("\n[[node]]\nid = {id}\n");
        text.extend(name.as_ref().map(|name| format!("name = {}\n", quoted(name))));
        text.extend(ip.map(|ip| format!("ip = \"{ip}\"\n")));
        text += &format!("address = \"{}\"\n", args.addresses[index]);
        let second = args.second_addresses.get(index);
        text.extend(second.map(|second| format!("second_address = \"{second}\"\n")));
        text += &format!("votes = {votes}\n");
        text.extend(args.witness.contains(id).then_some("witness = true\n"));
    }
    text
}
