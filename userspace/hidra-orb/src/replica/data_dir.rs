//! Where a host stores its replicas: in `DATA_DIR/CLUSTER/NODE/OBJECT`.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, PathBuf};
use std::sync::Arc;
use std::{env, io};

use hidra::{Endpoint, Status};
use percent_encoding::{utf8_percent_encode, AsciiSet, NON_ALPHANUMERIC};

use super::disk::{Disk, FOLDER_MODE};
use crate::{Error, ErrorKind, Options, Result};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub enum DataDir {
    Lasting(PathBuf),
    /// That of a throw-away cluster, which must not be made again once the cluster has removed it.
    Temporary(PathBuf),
    Unknown,
}

impl DataDir {
    pub fn find(options: &Options) -> hidra::Result<Self> {
        let variable = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        if let Some(chosen) = options.data_dir.clone().or_else(|| variable("HIDRA_DATA_DIR")) {
            return Ok(path::absolute(chosen).map_or(Self::Unknown, Self::Lasting));
        }
        if let Endpoint::Socket(socket) =
            options.endpoint.clone().map_or_else(Endpoint::find, Ok)?
        {
            let beside = path::absolute(socket.with_extension("objects"));
            if let Some(folder) = beside.ok().filter(|it| it.is_dir()) {
                return Ok(Self::Temporary(folder));
            }
        }
        let state = match nix::unistd::geteuid().is_root() {
            true => Some("/var/lib".into()),
            false => {
                variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")))
            }
        };
        Ok(state.map_or(Self::Unknown, |it: PathBuf| Self::Lasting(it.join("hidra/objects"))))
    }

    /// Makes the folder of this node's replicas.
    pub fn open(&self, node: &Status) -> Result<Arc<Disk>> {
        const ADVICE: &str =
            "choose another data folder, such as by HIDRA_DATA_DIR, or make the object volatile";
        let (Self::Lasting(base) | Self::Temporary(base)) = self else {
            return Err(Error::refused(
                ErrorKind::Other,
                format!("there is no folder for replicas; {ADVICE}"),
            ));
        };
        let folder = base.join(file_name(&node.cluster)).join(node.node.to_string());
        let open = || {
            if let Self::Temporary(_) = self {
                base.metadata()?;
            }
            DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(&folder)?;
            // One that this user cannot read is not one that it has made.
            folder
                .ancestors()
                .filter_map(|it| File::open(it).ok())
                .take_while(|it| it.sync_all().is_ok())
                .for_each(drop);
            Disk::open(folder.clone())
        };
        open().map_err(|error: io::Error| {
            let message =
                format!("cannot store replicas in {}: {error}; {ADVICE}", folder.display());
            Error::refused(ErrorKind::Other, message)
        })
    }
}

/// A name may have slashes and dots.
pub fn file_name(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).collect()
}
