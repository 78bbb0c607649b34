//! Corosync's five services. They turn requests and the daemon's events into responses and events, and do no I/O.

mod cfg;
mod cmap;
mod cpg;
mod handles;
mod keys;
mod quorum;
#[cfg(test)]
mod tests;
mod votequorum;

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::rc::Rc;
use std::time::Duration;

use hidra::Link;
use hidra_cli::corosync_conf::Access;
use hidra_corosync_core::{Charter, Daemon, Event, NodeId};
use tracing::{info, warn};

use self::cfg::Cfg;
use self::cmap::Cmap;
use self::cpg::Cpg;
use self::quorum::Quorum;
use self::votequorum::Votequorum;
use crate::fields::{Reader, Writer};
use crate::settings::Settings;
use crate::sys::{ClientId, Lane};

pub const NAMES: [&CStr; 5] = [c"cpg", c"quorum", c"votequorum", c"cmap", c"cfg"];
pub const CPG: usize = 0;
const QUORUM: usize = 1;
const VOTEQUORUM: usize = 2;
const CMAP: usize = 3;

/// What is to be sent, in order.
#[derive(Default)]
pub struct Outbox(Vec<(ClientId, Lane, Rc<Vec<u8>>)>);

pub enum Ending {
    Requested,
    Killed { by: NodeId, reason: String },
}

/// What a service may use for one request.
struct Call<'a> {
    client: ClientId,
    kind: u32,
    fields: Reader<'a>,
    daemon: &'a mut Daemon,
    settings: &'a Settings,
    outbox: &'a mut Outbox,
}

pub struct Services {
    pub outbox: Outbox,
    pub ending: Option<Ending>,
    settings: Settings,
    load: Box<dyn Fn() -> anyhow::Result<Settings>>,
    wants_reload: bool,
    /// Those of the charter when the settings were last read.
    votes: BTreeMap<NodeId, u8>,
    /// The one that cmap's keys are of, unless they are out of date.
    published: Option<Charter>,
    cpg: Cpg,
    quorum: Quorum,
    votequorum: Votequorum,
    cmap: Cmap,
    cfg: Cfg,
}

impl Outbox {
    pub fn take(&mut self) -> Vec<(ClientId, Lane, Rc<Vec<u8>>)> {
        std::mem::take(&mut self.0)
    }

    fn respond(&mut self, client: ClientId, response: Writer) {
        self.0.push((client, Lane::Response, response.finish().into()));
    }

    fn notify(&mut self, clients: impl IntoIterator<Item = ClientId>, event: Writer) {
        let bytes = Rc::new(event.finish());
        self.0.extend(clients.into_iter().map(|it| (it, Lane::Event, bytes.clone())));
    }
}

impl Services {
    pub fn new(
        daemon: &Daemon,
        settings: Settings,
        load: Box<dyn Fn() -> anyhow::Result<Settings>>,
    ) -> Self {
        let mut services = Self {
            outbox: Outbox::default(),
            ending: None,
            settings,
            load,
            wants_reload: false,
            votes: daemon.charter().votes.clone(),
            published: None,
            cpg: Cpg::new(daemon),
            quorum: Quorum::default(),
            votequorum: Votequorum::new(daemon.node()),
            cmap: Cmap::default(),
            cfg: Cfg::default(),
        };
        services.settle(daemon);
        services
    }

    pub fn handle_opened(&mut self, client: ClientId) {
        if client.service == CPG {
            self.cpg.handle_opened(client);
        }
    }

    pub fn handle_request(
        &mut self,
        daemon: &mut Daemon,
        links: &dyn Fn() -> Vec<Link>,
        client: ClientId,
        bytes: &[u8],
    ) {
        let response = Reader::open(bytes).and_then(|(kind, fields)| {
            let call = Call {
                client,
                kind,
                fields,
                daemon,
                settings: &self.settings,
                outbox: &mut self.outbox,
            };
            match client.service {
                CPG => self.cpg.handle_request(call),
                QUORUM => self.quorum.handle_request(call).map(Some),
                VOTEQUORUM => self.votequorum.handle_request(call).map(Some),
                CMAP => self.cmap.handle_request(call).map(Some),
                _ => self.cfg.handle_request(call, links, &*self.load),
            }
        });
        if let Some(response) = response.transpose() {
            self.outbox.respond(client, response.unwrap_or_else(Writer::failure));
        }
    }

    pub fn handle_closed(&mut self, daemon: &mut Daemon, client: ClientId) {
        self.cpg.handle_closed(daemon, client);
        self.quorum.handle_closed(client);
        self.votequorum.handle_closed(client);
        self.cmap.handle_closed(client);
        self.cfg.handle_closed(client);
    }

    pub fn handle_event(&mut self, event: Event) {
        self.cpg.handle_event(event, &mut self.outbox);
        match event {
            Event::Message { .. } | Event::Group { .. } => return,
            Event::Ring { ring, left, joined } => {
                info!(
                    "ring {} has the nodes {:?}; {left:?} left, and {joined:?} joined",
                    ring.number, ring.members
                );
                self.published = None;
            }
            Event::Quorum { is_quorate: true, .. } => info!("it has a quorum"),
            Event::Quorum { is_quorate: false, .. } => warn!("it has no quorum"),
            Event::Kill { by, reason } => {
                self.ending =
                    Some(Ending::Killed { by, reason: String::from_utf8_lossy(reason).into() });
            }
            Event::Reload => self.wants_reload = true,
        }
        self.quorum.handle_event(event, &mut self.outbox);
        self.votequorum.handle_event(event, &mut self.outbox);
    }

    /// Ends a turn, and says when the next is due at the latest.
    pub fn settle(&mut self, daemon: &Daemon) -> Option<Duration> {
        if std::mem::take(&mut self.wants_reload) || self.votes != daemon.charter().votes {
            self.votes = daemon.charter().votes.clone();
            self.reload();
        }
        if self.published.as_ref() != Some(daemon.charter()) {
            self.published = Some(daemon.charter().clone());
            self.cmap.publish(
                keys::describe(daemon, &self.settings, &self.votequorum.known),
                &mut self.outbox,
            );
        }
        let (is_agreed, deadline) = self.cfg.count_answers(&mut self.outbox);
        if is_agreed {
            self.ending.get_or_insert(Ending::Requested);
        }
        deadline
    }

    /// Who is admitted, if that may have changed.
    pub fn take_access(&mut self) -> Option<Access> {
        self.cmap.take_access()
    }

    fn reload(&mut self) {
        match (self.load)() {
            Ok(settings) => (self.settings, self.published) = (settings, None),
            Err(error) => warn!("it goes on with the settings that it has: {error:#}"),
        }
    }
}
