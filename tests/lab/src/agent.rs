//! The host's end of the line to a guest's agent, shared by all of that guest's commands.

use std::collections::HashMap;
use std::io::{self, BufReader, Read};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crate::protocol::{self, Event, JobId, Request};

struct Route {
    events: Sender<(Instant, Event)>,
    stdin_taken: Sender<()>,
}

/// `None` once the guest is gone.
type Routes = Mutex<Option<HashMap<JobId, Route>>>;

pub(crate) struct Agent {
    requests: Sender<(JobId, Request)>,
    routes: Arc<Routes>,
    next_job: AtomicU64,
}

/// Sends one command's requests.
#[derive(Clone)]
pub(crate) struct Requests(JobId, Sender<(JobId, Request)>);

impl Requests {
    /// Never blocks. The loss of the guest shows on the receiving side.
    pub fn send(&self, request: Request) {
        let _ = self.1.send((self.0, request));
    }
}

/// One command's share of the line. The receivers disconnect when it or its guest has ended.
pub(crate) struct Job {
    pub requests: Requests,
    pub events: Receiver<(Instant, Event)>,
    pub stdin_taken: Receiver<()>,
}

impl Agent {
    /// Waits for the guest to boot.
    pub fn connect(mut stream: UnixStream, timeout: Duration) -> io::Result<Self> {
        stream.set_read_timeout(Some(timeout))?;
        stream.read_exact(&mut [0]).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => io::Error::other(format!("no answer in {timeout:?}")),
            _ => io::Error::other("it stopped"),
        })?;
        stream.set_read_timeout(None)?;
        Self::attach(stream)
    }

    /// For a guest that has booted before, and has no command running.
    pub fn attach(stream: UnixStream) -> io::Result<Self> {
        // A thread does the writing, so that a paused guest blocks no caller.
        let (requests, queue) = mpsc::channel();
        let writer = stream.try_clone()?;
        thread::spawn(move || {
            queue.iter().try_for_each(|request| protocol::send(&writer, &request))
        });

        let routes = Arc::new(Mutex::new(Some(HashMap::new())));
        let shared = Arc::clone(&routes);
        thread::spawn(move || route_events(stream, &shared));
        Ok(Self { requests, routes, next_job: AtomicU64::new(0) })
    }

    pub fn is_connected(&self) -> bool {
        self.routes.lock().unwrap().is_some()
    }

    pub fn new_job(&self) -> Job {
        let id = self.next_job.fetch_add(1, Ordering::Relaxed);
        let (event_sender, events) = mpsc::channel();
        let (taken_sender, stdin_taken) = mpsc::channel();
        if let Some(routes) = self.routes.lock().unwrap().as_mut() {
            routes.insert(id, Route { events: event_sender, stdin_taken: taken_sender });
        }
        Job { requests: Requests(id, self.requests.clone()), events, stdin_taken }
    }
}

fn route_events(stream: UnixStream, routes: &Routes) {
    let mut stream = BufReader::new(stream);
    while let Ok((id, event)) = protocol::receive::<(JobId, Event)>(&mut stream) {
        let arrived = Instant::now();
        let mut routes = routes.lock().unwrap();
        let Some(routes) = routes.as_mut() else { break };
        let Some(route) = routes.get(&id) else { continue };
        let is_last = matches!(event, Event::Exited(_) | Event::Spawned(Err(_)));
        // Nobody listens to a command whose handle was dropped.
        match event {
            Event::StdinTaken => _ = route.stdin_taken.send(()),
            event => _ = route.events.send((arrived, event)),
        }
        if is_last {
            routes.remove(&id);
        }
    }
    *routes.lock().unwrap() = None;
}
