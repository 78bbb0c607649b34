//! `hidractl keygen`: makes the key file, or takes it through a rotation.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hidra::config::{ConfigError, DEFAULT_KEY_FILE};
use hidra::keys::{KeyError, Keys};
use serde_json::json;

use crate::output::Format;
use crate::values::ConfigFile;

#[derive(clap::Args)]
pub struct Args {
    /// Add a new key after the present one
    #[arg(long, conflicts_with = "retire")]
    rotate: bool,
    /// Drop the older of the two keys
    #[arg(long)]
    retire: bool,
    #[command(flatten)]
    config: ConfigFile,
    /// The key file [default: the configuration's, or else hidra.key beside it]
    #[arg(value_name = "FILE")]
    key_file: Option<PathBuf>,
}

pub fn run(args: &Args, format: Format) -> Result<()> {
    let path = args.key_file.clone().map_or_else(|| configured(&args.config), Ok)?;
    let name = path.display();
    let keys = write(args, &path).with_context(|| format!("the key file {name}"))?;
    format.print(&json!({ "key_file": name.to_string(), "key_count": keys.count() }), || {
        let spread = "Copy it to every node with its mode, and run `hidractl reload` on each";
        if args.rotate {
            format!("Added a key to {name}. {spread}. Then run `hidractl keygen --retire`.")
        } else if args.retire {
            format!("Dropped the older key from {name}. {spread}.")
        } else {
            format!("Wrote {name}. Copy it to every node with its mode, and keep it secret.")
        }
    })
}

fn configured(file: &ConfigFile) -> Result<PathBuf> {
    match file.load() {
        Err(error) if matches!(error.downcast_ref(), Some(ConfigError::Missing)) => {
            Ok(file.path.with_file_name(DEFAULT_KEY_FILE))
        }
        config => config?.key_file().map(Path::to_owned).with_context(|| {
            let path = file.path.display();
            format!("{path} says `insecure = true`; remove that line, or name a key file")
        }),
    }
}

fn write(args: &Args, path: &Path) -> Result<Keys, KeyError> {
    if !args.rotate && !args.retire {
        let keys = Keys::generate()?;
        return keys.create(path).map(|()| keys);
    }
    let mut keys = Keys::load(path)?;
    if args.rotate { keys.rotate() } else { keys.retire() }?;
    keys.replace(path).map(|()| keys)
}
