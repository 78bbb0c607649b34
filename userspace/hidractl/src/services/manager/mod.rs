//! `hidractl service manager`: the process that drives a node's manager.

mod session;
mod state;

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result};
use hidra::{Endpoint, Error, Node};
use hidra_cli::Signals;
use hidra_services_core::Files;
use nix::sys::signal::Signal;

use self::session::Session;
use self::state::Store;
use super::board::Board;
use super::control::{self, Answer, Request};
use super::files::Configuration;
use super::{records, runtime_path};

/// It takes a turn at least so often.
const PERIOD: Duration = Duration::from_millis(100);
/// A client writes its request as soon as it has connected.
const REQUEST_PATIENCE: Duration = Duration::from_millis(200);

/// What lasts from one port to the next.
struct Host {
    endpoint: Endpoint,
    configuration: Configuration,
    /// Why that is not what the files say.
    file_error: Option<String>,
    store: Store,
    board: Board,
    holders: Vec<Child>,
}

pub fn run() -> Result<()> {
    let (signals, endpoint) = (Signals::catch(&[Signal::SIGHUP])?, Endpoint::find()?);
    let (_lock, listener) = listen()?;
    let store = Store::open()?;
    let configuration =
        Configuration::parse(store.stored.files.clone()).context("the last good files")?;
    let (board, holders) = (Board::read().unwrap_or_default(), Vec::new());
    let mut host = Host { endpoint, configuration, file_error: None, store, board, holders };
    sd_notify::notify(true, &[sd_notify::NotifyState::Ready]).context("cannot tell systemd")?;
    let outcome = host.serve(&signals, &listener);
    outcome.and(host.board.withdraw())
}

fn listen() -> Result<(File, UnixListener)> {
    let folder = records::folder();
    let failure =
        || format!("cannot write in {}; the manager runs as root", runtime_path("").display());
    fs::create_dir_all(runtime_path("")).with_context(failure)?;
    fs::set_permissions(runtime_path(""), Permissions::from_mode(0o755)).with_context(failure)?;
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).with_context(failure)?;
    let lock = records::lock(File::create(folder.join("lock"))?)?
        .context("this node has a manager already")?;
    let _ = fs::remove_file(control::path());
    let listener = UnixListener::bind(control::path())?;
    listener.set_nonblocking(true)?;
    Ok((lock, listener))
}

fn accept(listener: &UnixListener) -> Option<(UnixStream, Result<Request, String>)> {
    let (stream, _) = listener.accept().ok()?;
    let text =
        stream.set_read_timeout(Some(REQUEST_PATIENCE)).and_then(|()| io::read_to_string(&stream));
    let request = text.ok().and_then(|it| serde_json::from_str(&it).ok());
    Some((stream, request.ok_or("the manager did not get the request; try again".into())))
}

fn answer(mut stream: &UnixStream, answer: Answer) {
    let _ = stream.write_all(&serde_json::to_vec(&answer).expect("it is text"));
}

impl Host {
    /// Ends only on a signal, or for what a new port would not mend.
    fn serve(&mut self, signals: &Signals, listener: &UnixListener) -> Result<()> {
        let (mut session, mut must_load): (Option<Session>, _) = (None, true);
        loop {
            self.holders.retain_mut(|it| matches!(it.try_wait(), Ok(None)));
            session =
                session.map_or_else(|| Session::open(self, &mut must_load), |it| Ok(Some(it)))?;
            while let Some((stream, request)) = accept(listener) {
                match (&mut session, request) {
                    (Some(session), Ok(request)) => session.handle(self, stream, request),
                    (None, _) => answer(
                        &stream,
                        Err("this node is in no view; see `hidractl status`".into()),
                    ),
                    (_, Err(cause)) => answer(&stream, Err(cause)),
                }
            }
            let nap = match session
                .as_mut()
                .map(|it| it.take_turn(self, std::mem::take(&mut must_load)))
            {
                Some(Ok(Some(nap))) => nap,
                Some(Err(error)) if !error.is::<Error>() => return Err(error),
                ended => {
                    if let Some(Err(error)) = ended {
                        self.board.note(format!("the service manager has lost its port: {error}"));
                    }
                    session = None;
                    self.board.show(None);
                    PERIOD
                }
            };
            let inputs = session.iter().flat_map(Session::inputs).chain([listener.as_fd()]);
            let caught = signals.sleep_on(inputs, Some(nap.min(PERIOD)))?;
            must_load |= !caught.others.is_empty();
            if caught.stop {
                return Ok(());
            }
        }
    }

    /// Bad files change nothing.
    fn load(&mut self, node: &Node) -> Result<Files> {
        match Configuration::load(Some(&node.status()?)) {
            Ok(configuration) => (self.configuration, self.file_error) = (configuration, None),
            Err(error) => {
                self.board.note(format!("the last good files of services still count: {error:#}"));
                self.file_error = Some(format!("{error:#}"));
            }
        }
        Ok(self.files())
    }

    fn files(&self) -> Files {
        self.configuration.for_manager(self.file_error.clone())
    }
}
