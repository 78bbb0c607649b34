//! libcfg: the nodes' addresses and links, and ending daemons.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use hidra::Link;
use hidra_corosync_core::Request;
use nix::libc::{AF_INET, AF_INET6};
use serde_bytes::Bytes;
use tracing::warn;

use super::{Call, Outbox};
use crate::fields::{Error, Result, Writer};
use crate::settings::Settings;
use crate::sys::ClientId;

/// How long clients have to say whether the daemon may end.
const ANSWER_TIME: Duration = Duration::from_secs(5);
const REGARDLESS: u32 = 1;
const IMMEDIATE: u32 = 2;
const STATUS_VERSION: u32 = 1;
const MAX_LINKS: u32 = 8;
const HOST_BYTES: usize = 256;
const ADDRESS_BYTES: usize = 32;

mod request {
    pub const RING_STATUS: u32 = 0;
    pub const ENABLE_RING: u32 = 1;
    pub const KILL: u32 = 2;
    pub const SHUT_DOWN: u32 = 3;
    pub const ANSWER: u32 = 4;
    pub const ADDRESSES: u32 = 5;
    pub const LOCAL_NODE: u32 = 6;
    pub const RELOAD: u32 = 7;
    pub const REOPEN_LOGS: u32 = 8;
    pub const NODE_STATUS: u32 = 9;
    pub const TRACK: u32 = 10;
    pub const STOP_TRACKING: u32 = 11;
}

mod response {
    pub const TRACK: u32 = 2;
    pub const STOP_TRACKING: u32 = 3;
    pub const KILL: u32 = 8;
    pub const SHUT_DOWN: u32 = 9;
    pub const QUESTION: u32 = 10;
    pub const ADDRESSES: u32 = 11;
    pub const LOCAL_NODE: u32 = 12;
    pub const ANSWER: u32 = 13;
    pub const RELOAD: u32 = 14;
    pub const REOPEN_LOGS: u32 = 15;
    pub const NODE_STATUS: u32 = 16;
}

/// A client's wish that the daemon end, on which the others are asked.
struct Shutdown {
    client: ClientId,
    flags: u32,
    awaited: BTreeSet<ClientId>,
    is_opposed: bool,
    deadline: Instant,
}

#[derive(Default)]
pub struct Cfg {
    trackers: BTreeSet<ClientId>,
    shutdown: Option<Shutdown>,
}

impl Cfg {
    pub(super) fn handle_request(
        &mut self,
        mut call: Call,
        links: &dyn Fn() -> Vec<Link>,
        load: &dyn Fn() -> anyhow::Result<Settings>,
    ) -> Result<Option<Writer>> {
        Ok(Some(match call.kind {
            // The library reads the count of these two even if they fail.
            request::RING_STATUS => Writer::failure(Error::NotSupported).count(0),
            request::ADDRESSES => {
                addresses(call).unwrap_or_else(|it| Writer::failure(it).packed_u32s([0, 0]))
            }
            request::ENABLE_RING => return Err(Error::NotSupported),
            request::KILL => {
                let (node, reason) = (call.fields.u32()?, Bytes::new(call.fields.text()?));
                call.daemon.ring().members.get(&node).ok_or(Error::NotExist)?;
                call.daemon.request(Request::Kill { node, reason });
                Writer::new(response::KILL)
            }
            request::SHUT_DOWN => return self.ask(call).map(|()| None),
            request::ANSWER => {
                let shutdown = self.shutdown.as_mut().ok_or(Error::Access)?;
                let is_no = call.fields.u32()? == 0;
                shutdown.is_opposed |= shutdown.awaited.remove(&call.client) && is_no;
                Writer::new(response::ANSWER)
            }
            request::LOCAL_NODE => Writer::new(response::LOCAL_NODE).u32(call.daemon.node()),
            request::RELOAD => {
                load()
                    .inspect_err(|it| warn!("nothing is reloaded: {it:#}"))
                    .or(Err(Error::InvalidParameter))?;
                call.daemon.request(Request::Reload);
                Writer::new(response::RELOAD)
            }
            // The log is not a file.
            request::REOPEN_LOGS => Writer::new(response::REOPEN_LOGS),
            request::NODE_STATUS => node_status(call, &links())?,
            request::TRACK => {
                if let (true, Some(shutdown)) =
                    (self.trackers.insert(call.client), &mut self.shutdown)
                {
                    shutdown.awaited.insert(call.client);
                    call.outbox
                        .notify([call.client], Writer::new(response::QUESTION).u32(shutdown.flags));
                }
                Writer::new(response::TRACK)
            }
            request::STOP_TRACKING => {
                self.handle_closed(call.client);
                Writer::new(response::STOP_TRACKING)
            }
            _ => return Err(Error::InvalidParameter),
        }))
    }

    pub fn handle_closed(&mut self, client: ClientId) {
        self.trackers.remove(&client);
        self.shutdown.take_if(|it| it.client == client);
        self.shutdown.iter_mut().for_each(|it| _ = it.awaited.remove(&client));
    }

    /// Says whether the daemon is to end, and when to ask again. Silence counts as a no.
    pub fn count_answers(&mut self, outbox: &mut Outbox) -> (bool, Option<Duration>) {
        let left =
            self.shutdown.as_ref().map(|it| it.deadline.saturating_duration_since(Instant::now()));
        let Some(shutdown) =
            self.shutdown.take_if(|it| it.awaited.is_empty() || left == Some(Duration::ZERO))
        else {
            return (false, left);
        };
        let is_agreed =
            shutdown.flags == REGARDLESS || (shutdown.awaited.is_empty() && !shutdown.is_opposed);
        let response =
            if is_agreed { Writer::new(response::SHUT_DOWN) } else { Writer::failure(Error::Busy) };
        outbox.respond(shutdown.client, response);
        (is_agreed, None)
    }

    fn ask(&mut self, mut call: Call) -> Result<()> {
        let (client, flags) = (call.client, call.fields.u32()?);
        if self.shutdown.is_some() && flags != IMMEDIATE {
            return Err(Error::Exist);
        }
        let asked = self.trackers.iter().filter(|&&it| it != client && flags != IMMEDIATE);
        let awaited = BTreeSet::from_iter(asked.copied());
        call.outbox.notify(awaited.clone(), Writer::new(response::QUESTION).u32(flags));
        self.shutdown = Some(Shutdown {
            client,
            flags,
            awaited,
            is_opposed: false,
            deadline: Instant::now() + ANSWER_TIME,
        });
        Ok(())
    }
}

fn addresses(mut call: Call) -> Result<Writer> {
    let node = Some(call.fields.u32()?).filter(|&it| it != 0).unwrap_or(call.daemon.node());
    let (family, bytes) = match call
        .settings
        .hosts()
        .get(&node)
        .and_then(|it| it.ip_address())
        .ok_or(Error::NotExist)?
    {
        IpAddr::V4(ip) => (AF_INET, ip.octets().to_vec()),
        IpAddr::V6(ip) => (AF_INET6, ip.octets().to_vec()),
    };
    Ok(Writer::new(response::ADDRESSES)
        .packed_u32s([family as u32, 1])
        .array(&bytes, ADDRESS_BYTES))
}

/// It shows HIDRA's own links, and so on the module MAC addresses.
fn node_status(mut call: Call, links: &[Link]) -> Result<Writer> {
    let (id, version, hosts) = (call.fields.u32()?, call.fields.u32()?, call.settings.hosts());
    let (own, other) =
        hosts.get(&call.daemon.node()).zip(hosts.get(&id)).ok_or(Error::FailedOperation)?;
    if version != STATUS_VERSION {
        return Err(Error::NotSupported);
    }
    let works = |link| {
        own.id == id
            || links.iter().any(|it| (it.node, it.link) == (id, link) && it.inbound && it.outbound)
    };
    let is_reachable = (1..=MAX_LINKS).any(works);
    let response = Writer::new(response::NODE_STATUS)
        .packed_u32s([version, id])
        .array(&[is_reachable.into()], 8);
    Ok((1..=MAX_LINKS).fold(response, |response, link| {
        let ends = [own, other].map(|it| {
            [Some(it.address), it.second_address].get(link as usize - 1).copied().flatten()
        });
        let is_enabled = ends[0].is_some();
        let flags = [is_enabled.into(), (is_enabled && works(link)).into()];
        let response = response.array(&flags, 4).packed_u32s([call.settings.config.mtu()]);
        let texts = ends.map(|it| it.map(|it| it.to_string()).unwrap_or_default());
        texts.iter().fold(response, |response, it| response.array(it.as_bytes(), HOST_BYTES))
    }))
}
