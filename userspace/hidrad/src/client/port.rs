//! A connection that has become a port.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use hidra_core::errno::Errno as Refusal;
use hidra_core::time::Instant;
use hidra_core::transport::{self, Exchange, Shared};
use hidra_uapi as uapi;
use nix::errno::Errno;
use nix::Result;

use super::{Call, Peer};
use crate::node::{refused, Beacon, LocalNode, PortLine};
use crate::sys::SharedPage;

type Transport = Exchange<Arc<PortLine>>;

pub struct Port {
    node: Arc<LocalNode>,
    number: u32,
    line: Arc<PortLine>,
}

impl Port {
    pub fn open(
        node: Arc<LocalNode>,
        peer: &Peer,
        beacon: Arc<Beacon>,
        request: &mut uapi::PortOpen,
    ) -> Result<Self> {
        peer.require_port_user(&node)?;
        let line = Arc::new(PortLine { beacon, page: SharedPage::new()? });
        node.transport(|path, now| path.exchange.open(now, request, peer.caller, line.clone()))
            .map_err(refused)?;
        Ok(Self { node, number: request.address.port, line })
    }

    pub fn share_page(&self) -> Result<OwnedFd> {
        self.line.page.share()
    }

    /// Brings the beacon and the page up to date.
    pub fn refresh(mut self: &Self) {
        self.with(|_, _| ());
    }

    pub fn answer(mut self: &Self, call: &mut Call) -> Result<()> {
        let port = self.number;
        match call.number {
            uapi::NR_PORT_SEND => call.serve(|request: &mut uapi::PortSend, call| {
                let messages = call.read_array(request.count, uapi::MAX_BATCH as usize)?;
                let sent = transport::send(&mut self, call, port, &messages).map_err(refused);
                request.sent = self.or_ticket(sent, request.timeout_ns, call)?;
                Ok(())
            }),
            uapi::NR_PORT_WATCH => call.serve(|request: &mut uapi::PortWatch, call| {
                let watched = self.attempt(|it, now| it.watch(now, port, request));
                self.or_ticket(watched, request.timeout_ns, call)
            }),
            uapi::NR_PORT_RECEIVE => call.serve(|request, call| {
                transport::receive(&mut self, call, port, request).map_err(refused)
            }),
            uapi::NR_PORT_CLOSE => {
                call.serve(|request, _| self.attempt(|it, now| it.close(now, port, request)))
            }
            uapi::NR_PORT_CHECK_IN => call.serve(|request, _| {
                self.attempt(|it, now| it.check_in(now, port, request).map(drop))
            }),
            uapi::NR_GROUP_JOIN => {
                call.serve(|request, _| self.attempt(|it, now| it.join(now, port, request)))
            }
            uapi::NR_GROUP_LEAVE => {
                call.serve(|request, _| self.attempt(|it, now| it.leave(now, port, request)))
            }
            _ => Err(Errno::ENOTTY),
        }
    }

    fn attempt(
        mut self: &Self,
        request: impl FnOnce(&mut Transport, Instant) -> std::result::Result<(), Refusal>,
    ) -> Result<()> {
        self.with(request).map_err(refused)
    }

    /// Gives a client that must wait, and will, something to wait on. No other request on this
    /// port can have come between, so the beacon is writable if anything has changed.
    fn or_ticket<T>(&self, outcome: Result<T>, timeout_ns: u64, call: &mut Call) -> Result<T> {
        if matches!(outcome, Err(Errno::EAGAIN)) && timeout_ns != 0 {
            call.returned = Some(self.line.beacon.ticket()?);
        }
        outcome
    }
}

impl Shared for &Port {
    type Token = Arc<PortLine>;

    fn with<R>(&mut self, action: impl FnOnce(&mut Transport, Instant) -> R) -> R {
        self.node.transport(|path, now| {
            let outcome = action(&mut path.exchange, now);
            // What the owner did itself is no news, but the beacon and the page must show it.
            if let Some(state) = path.exchange.state(self.number) {
                self.line.report(state);
            }
            outcome
        })
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.node.transport(|path, _| {
            // A mapping can outlast the connection.
            self.line.page.publish([0]);
            path.exchange.release(self.number);
        });
    }
}
