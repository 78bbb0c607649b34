//! `hidractl init`: writes a commented configuration file, and a key file beside it.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use hidra::config::{self, Config, ConfigError, NodeAddress, Preset};
use hidra::keys::{KeyError, Keys};
use hidra::{Backend, NodeId, MAX_NODES};

use super::check;
use crate::output::say;
use crate::values::{duration, up_to_max_nodes, ConfigFile};

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's name
    #[arg(long)]
    name: String,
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
    /// The MAC address of each node (IP:port for the daemon). They get the ids 1, 2, ...
    #[arg(required = true, value_name = "ADDRESS")]
    addresses: Vec<NodeAddress>,
}

pub fn run(args: &Args) -> Result<()> {
    let count = args.addresses.len();
    ensure!(count <= MAX_NODES as usize, "a cluster has at most {MAX_NODES} nodes");
    ensure!(
        [0, count].contains(&args.second_addresses.len()),
        "--second-addresses needs one address for each of the {count} nodes"
    );
    ensure!(
        args.witness.iter().all(|&id| id as usize <= count),
        "--witness needs the id of a node, from 1 to {count}"
    );
    let text = render(args);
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
    ensure!(
        args.force || args.file.path.symlink_metadata().is_err(),
        "{path} exists; edit it, or replace it with --force"
    );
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

/// The file appears whole or not at all.
fn write(path: &Path, text: &str, replace: bool) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let directory = path.parent().ok_or(ErrorKind::IsADirectory)?;
    fs::create_dir_all(directory)?;
    let readable = Permissions::from_mode(0o644);
    let mut draft = tempfile::Builder::new().permissions(readable).tempfile_in(directory)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    if replace { draft.persist(&path) } else { draft.persist_noclobber(&path) }?;
    fs::File::open(directory)?.sync_all()
}

fn render(args: &Args) -> String {
    let quoted = |text: &str| toml::Value::from(text).to_string();
    let mut text = format!(
        include_str!("init.toml.in"),
        version = config::FILE_VERSION,
        name = quoted(&args.name),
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
    for (index, address) in args.addresses.iter().enumerate() {
        let id = index as NodeId + 1;
        text += &format!("\n[[node]]\nid = {id}\naddress = \"{address}\"\n");
        let second = args.second_addresses.get(index);
        text.extend(second.map(|second| format!("second_address = \"{second}\"\n")));
        text += "votes = 1\n";
        text.extend(args.witness.contains(&id).then_some("witness = true\n"));
    }
    text
}
