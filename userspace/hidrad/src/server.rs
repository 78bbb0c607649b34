//! The life of the daemon: its socket, its clients, and its goodbye.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use nix::sys::prctl;
use nix::sys::resource::{getrlimit, setrlimit, Resource};
use nix::sys::socket;
use sd_notify::NotifyState;

use crate::client::{self, ConnectionCounts};
use crate::node::Instance;
use crate::{reverts, sys};

/// How long to leave new clients waiting when descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves one node until a signal asks it to stop.
pub fn run(path: &Path) -> Result<()> {
    let stop = sys::block_stop_signals()?;
    // A core dump would hold the keys.
    prctl::set_dumpable(false)?;
    let daemon = Daemon::start(path)?;
    let node = daemon.node.clone();
    let watching = reverts::watch(move || node.handle_revert());
    note!("listening on {}", path.display());
    if let Err(error) = watching {
        note!(
            "it cannot notice a reverted virtual machine, since it cannot read /dev/kmsg: {error}"
        );
    }
    sd_notify::notify(false, &[NotifyState::Ready]).context("cannot tell systemd")?;

    stop.wait()?;
    drop(daemon);
    fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))
}

/// One node and its socket, served by threads of this process.
///
/// Dropping it has the node say goodbye, and then hangs up on all clients. The socket's file stays.
pub struct Daemon {
    node: Arc<Instance>,
    listener: Arc<UnixListener>,
    is_closed: Arc<AtomicBool>,
    /// It returns the connections that it has accepted.
    acceptor: Option<JoinHandle<Vec<Weak<UnixStream>>>>,
}

impl Daemon {
    /// Listens at `path` for a node that is down. It raises the process's limit on open files.
    pub fn start(path: &Path) -> Result<Self> {
        // A port takes up to seven descriptors, and the usual soft limit is 1024.
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

        let node = Instance::new()
            .map_err(|it| it.0)
            .context("cannot set up a node (it needs Linux 5.1)")?;
        let listener = listen(path).inspect_err(|_| node.close()).with_context(|| {
            let path = path.display();
            format!("cannot listen on {path} (choose another with HIDRA_SOCKET or --socket)")
        })?;
        let (listener, is_closed) = (Arc::new(listener), Arc::<AtomicBool>::default());
        let shared = (node.clone(), listener.clone(), is_closed.clone());
        let mut daemon = Self { node, listener, is_closed, acceptor: None };
        let (node, listener, is_closed) = shared;
        let acceptor = sys::spawn("hidrad-accept", move || accept(&listener, &is_closed, &node))?;
        daemon.acceptor = Some(acceptor);
        Ok(daemon)
    }

    /// Ends it with no goodbye, so that the other nodes exclude this one once its lease is over.
    pub fn crash(self) {
        self.node.mute();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // A client that was released first would be reported to the others as dead.
        self.node.close();
        self.is_closed.store(true, Ordering::SeqCst);
        // On Linux, this makes a waiting `accept` fail.
        let _ = socket::shutdown(self.listener.as_raw_fd(), socket::Shutdown::Both);
        let connections = self.acceptor.take().and_then(|it| it.join().ok()).unwrap_or_default();
        for connection in connections.iter().filter_map(Weak::upgrade) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }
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

fn accept(
    listener: &UnixListener,
    is_closed: &AtomicBool,
    node: &Arc<Instance>,
) -> Vec<Weak<UnixStream>> {
    let (counts, mut connections) = (Arc::new(ConnectionCounts::default()), Vec::<Weak<_>>::new());
    for connection in listener.incoming().take_while(|_| !is_closed.load(Ordering::SeqCst)) {
        match connection.map(Arc::new) {
            Ok(socket) => {
                connections.retain(|it| it.strong_count() > 0);
                connections.push(Arc::downgrade(&socket));
                client::serve(node, &counts, socket);
            }
            Err(error) => {
                note!("cannot accept a client: {error}; raise the limit on open files");
                thread::sleep(ACCEPT_PAUSE);
            }
        }
    }
    connections
}
