//! The life of the daemon: its socket, its clients, and its goodbye.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use nix::sys::prctl;
use nix::sys::resource::{getrlimit, setrlimit, Resource};
use sd_notify::NotifyState;

use crate::client::{self, Census};
use crate::node::LocalNode;
use crate::sys;

/// How long to leave new clients waiting when descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves one node until a signal asks it to stop.
pub fn run(path: &Path) -> Result<()> {
    let stop = sys::block_stop_signals()?;
    // A core dump would hold the keys.
    prctl::set_dumpable(false)?;
    // A port takes up to six descriptors, and the usual soft limit is 1024.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

    let node = LocalNode::new().context("cannot set up a node (it needs Linux 5.1)")?;
    let listener = listen(path).with_context(|| {
        let path = path.display();
        format!("cannot listen on {path} (choose another with HIDRA_SOCKET or --socket)")
    })?;
    let served = node.clone();
    sys::spawn("hidrad-accept", move || accept(&listener, &served))?;
    note!("listening on {}", path.display());
    sd_notify::notify(false, &[NotifyState::Ready]).context("cannot tell systemd")?;

    stop.wait()?;
    // No client is released: that would tell the others that its process is dead.
    node.retire();
    fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))
}

fn listen(path: &Path) -> Result<UnixListener> {
    if let Ok(existing) = path.symlink_metadata() {
        ensure!(existing.file_type().is_socket(), "it exists, and is not a socket");
        match UnixStream::connect(path) {
            Ok(_) => bail!("a running program listens there"),
            // A daemon that was killed has left it.
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path)?,
            Err(error) => return Err(error.into()),
        }
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let listener = UnixListener::bind(path)?;
    // As on the module, anybody may read, and each other request has its own permission.
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}

fn accept(listener: &UnixListener, node: &Arc<LocalNode>) {
    let census = Arc::new(Census::default());
    for connection in listener.incoming() {
        match connection {
            Ok(socket) => client::welcome(node, &census, socket),
            Err(error) => {
                note!("cannot accept a client: {error}; raise the limit on open files");
                thread::sleep(ACCEPT_PAUSE);
            }
        }
    }
}
