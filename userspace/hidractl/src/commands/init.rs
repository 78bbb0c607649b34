//! `hidractl init`: writes a commented configuration file.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{bail, ensure, Context, Result};
use hidra::config::{self, Config, ConfigError, NodeAddress, Preset};
use hidra::{Backend, MAX_NODES};

use crate::output::say;
use crate::values::ConfigFile;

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
    #[command(flatten)]
    file: ConfigFile,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// The MAC address of each node (IP:port for the daemon). They get the ids 1, 2, ...
    #[arg(required = true, value_name = "ADDRESS")]
    addresses: Vec<NodeAddress>,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(args.addresses.len() <= MAX_NODES as usize, "a cluster has at most {MAX_NODES} nodes");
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
    write(&args.file.path, &text, args.force)
        .with_context(|| format!("cannot write {path} (choose another place with --config)"))?;
    say(format_args!("Wrote {path}. Copy it to every node, and run `hidractl up` on each."))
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
        mtu = args.mtu,
        state_dir = config::DEFAULT_STATE_DIR,
        preset = args.preset.name(),
        heartbeat = args.preset.heartbeat(),
        lease = args.preset.lease(),
    );
    for (address, id) in args.addresses.iter().zip(1..) {
        text += &format!("\n[[node]]\nid = {id}\naddress = \"{address}\"\nvotes = 1\n");
    }
    text
}
