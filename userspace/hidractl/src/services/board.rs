//! The file in which a manager shows its status and what has happened, for any user to read.

use std::collections::VecDeque;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use anyhow::{Context, Result};
use hidra::BootTime;
use hidra_services_core::{ServiceStatus, State, Status};
use serde::{Deserialize, Serialize};

use super::{runtime_path, NO_MANAGER};
use crate::commands::objects::word;

const FILE: &str = "status.json";
const EVENTS: usize = 256;
/// It is written at least so often, which shows that the manager lives.
const PERIOD: Duration = Duration::from_secs(1);
const STALE_AFTER: Duration = Duration::from_secs(4);

#[derive(Default, Serialize, Deserialize)]
pub struct Board {
    written_ns: u64,
    /// It is out of date while the node has no lease.
    pub last_status: Option<Status>,
    has_lease: bool,
    pub events: VecDeque<ServiceEvent>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ServiceEvent {
    pub time_ns: u64,
    pub text: String,
}

fn now_ns() -> u64 {
    BootTime::now().since_boot().as_nanos() as u64
}

impl Board {
    /// There is none if no manager has run since the boot.
    pub fn read() -> Option<Self> {
        serde_json::from_slice(&fs::read(runtime_path(FILE)).ok()?).ok()
    }

    /// The present status, or why there is none.
    pub fn status() -> Result<Status> {
        let is_fresh = |it: &Self| it.written_ns > 0 && it.age() < STALE_AFTER;
        let board = Self::read().filter(is_fresh);
        let board = board.context(NO_MANAGER)?;
        board.last_status.filter(|_| board.has_lease).context("this node has no lease, so it runs no service and knows of none; see `hidractl status`")
    }

    /// Whether this node is meant to have services at all.
    pub fn is_expected() -> bool {
        Self::status().is_ok() || super::files::list().is_ok_and(|it| !it.0.is_empty())
    }

    fn age(&self) -> Duration {
        Duration::from_nanos(now_ns().saturating_sub(self.written_ns))
    }

    /// Logs what has happened, and keeps it for `hidractl history`.
    pub fn note(&mut self, text: String) {
        note!("{}", crate::output::printable(&text));
        self.events.drain(..(self.events.len() + 1).saturating_sub(EVENTS));
        self.events.push_back(ServiceEvent { time_ns: now_ns(), text });
        self.written_ns = 0;
    }

    /// A manager goes on even if it cannot be seen.
    pub fn show(&mut self, status: Option<Status>) {
        let is_same =
            self.has_lease == status.is_some() && (status.is_none() || self.last_status == status);
        if is_same && self.age() < PERIOD && self.written_ns > 0 {
            return;
        }
        self.has_lease = status.is_some();
        if let Some(new) = status {
            let old = self.last_status.take().unwrap_or_default();
            news(&old, &new).into_iter().for_each(|it| self.note(it));
            self.last_status = Some(new);
        }
        self.written_ns = now_ns();
        self.write().unwrap_or_else(|error| {
            note!("cannot write {}: {error:#}", runtime_path(FILE).display())
        });
    }

    /// The manager ends.
    pub fn withdraw(&mut self) -> Result<()> {
        self.written_ns = 0;
        self.write()
    }

    fn write(&self) -> Result<()> {
        let draft = runtime_path(FILE).with_extension("new");
        fs::write(&draft, serde_json::to_vec(self)?)?;
        fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
        Ok(fs::rename(draft, runtime_path(FILE))?)
    }
}

fn news(old: &Status, new: &Status) -> Vec<String> {
    let mut news = Vec::new();
    for it @ ServiceStatus { name, state, node, reason, .. } in &new.services {
        let before = old.services.iter().find(|it| it.name == *name);
        if let Some((error, node)) = it
            .error
            .as_ref()
            .zip(*node)
            .filter(|_| before.is_none_or(|old| old.restarts < it.restarts))
        {
            news.push(format!("service {name} was restarted on node {node}: {error}"));
        }
        for (node, cause) in it
            .failures
            .iter()
            .filter(|it| before.is_none_or(|old| !old.failures.contains_key(it.0)))
        {
            news.push(format!("service {name} has failed on node {node}: {cause}"));
        }
        if before.map_or(*state != State::Waiting, |old| (old.state, old.node) != (*state, *node)) {
            let place = node.map(|it| format!(" on node {it}")).unwrap_or_default();
            let why = if matches!(state, State::Starting | State::Stopping) {
                String::new()
            } else {
                format!(": {reason}")
            };
            news.push(format!("service {name} is {}{place}{why}", word(*state)));
        }
    }
    news
}
