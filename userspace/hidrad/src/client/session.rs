//! What a connection owns. To the driver it is an open descriptor.

use std::cell::{Cell, OnceCell};
use std::ops::DerefMut;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use hidra_core::errno::Errno as Refusal;
use hidra_core::membership::{Cursor, Owner};
use hidra_core::transport::Caller;
use hidra_driver::{Descriptor, Keys, Nodes, Platform, Port};
use hidra_socket::{NR_MAP, NR_READ, NR_RINGS};
use hidra_uapi as uapi;
use nix::errno::Errno;

use super::call::Call;
use crate::error::Result;
use crate::node::{Instance, LocalNode, Mailbox, PortHandle, Readiness};

/// Dropping it reports its owner's death.
pub struct Session {
    instance: Arc<Instance>,
    owner: Owner,
    readiness: Arc<Readiness>,
    port: OnceCell<Port<LocalNode>>,
    /// The client's end of the socket that wakes the daemon, until it has asked for that.
    waker: Cell<Option<OwnedFd>>,
}

impl Session {
    pub fn open(instance: Arc<Instance>) -> nix::Result<Self> {
        let readiness = Arc::new(Readiness::new()?);
        let owner = instance.readers.add(readiness.clone());
        Ok(Self { instance, owner, readiness, port: OnceCell::new(), waker: Cell::new(None) })
    }

    /// Answers a request, after all that the client has put in its ring before.
    pub fn answer(&self, call: &mut Call) -> Result {
        let (node, mailbox) = (&self.instance.node, self.port().map(|it| &it.owner().0));
        mailbox.inspect(|it| it.begin_request(node));
        let outcome = self.dispatch(call);
        mailbox.inspect(|it| it.end_request(node, call.addresses()));
        // So other ports of this node show what the request has done, by the time that it ends.
        node.mailboxes.serve_due(node);
        outcome
    }

    /// Two requests stand for the `read` and the `mmap` of a device. Nearly all others are its ioctls.
    fn dispatch(&self, call: &mut Call) -> Result {
        match call.number {
            NR_READ => call.serve_plain(|event, _| {
                *event = self.instance.readers.read(self.owner)?;
                Ok(())
            }),
            NR_MAP => call.serve_plain(|number: &mut u32, call| {
                call.returned = Some(match *number {
                    uapi::MAP_LEASE_PAGE => self.instance.node.lease_page.share()?,
                    uapi::MAP_PORT_PAGE => {
                        self.port().ok_or(Refusal::NoPort)?.owner().0.page.share()?
                    }
                    _ => return Err(Errno::EINVAL.into()),
                });
                Ok(())
            }),
            NR_RINGS => call.serve_plain(|part: &mut u32, call| {
                let port = self.port().ok_or(Refusal::NoPort)?;
                call.returned = Some(match *part {
                    0 => {
                        let [file, waker] = port.owner().0.open_rings(port.number())?;
                        self.waker.set(Some(waker));
                        file
                    }
                    _ => self.waker.take().ok_or(Errno::EINVAL)?,
                });
                Ok(())
            }),
            _ => hidra_driver::answer(self, call),
        }
    }
}

impl<'a> Descriptor<Call<'a>> for Session {
    type Platform = LocalNode;

    const BACKEND: u32 = uapi::BACKEND_DAEMON;

    fn node(&self) -> &LocalNode {
        &self.instance.node
    }

    fn owner(&self) -> Owner {
        self.owner
    }

    fn up(&self, call: &mut Call<'a>, up: &uapi::Up, nodes: &Nodes, keys: &Keys) -> Result {
        self.instance.up(up, nodes, keys, call.received.take().ok_or(Errno::EBADF)?.into())
    }

    fn down(&self) {
        self.instance.down();
    }

    fn reconfigure(&self, nodes: &Nodes, propose: impl FnOnce() -> Result<(), Refusal>) -> Result {
        self.instance.reconfigure(nodes, propose)
    }

    fn seek(&self, cursor: Cursor) -> Result {
        Ok(self.instance.readers.seek(self.owner, cursor)?)
    }

    fn port(&self) -> Option<&Port<LocalNode>> {
        self.port.get()
    }

    fn open_port(&self, request: &mut uapi::PortOpen, caller: Caller) -> Result {
        let handle = PortHandle(Mailbox::new(self.node(), self.readiness.clone())?);
        let port = Port::open(self.node(), request, caller, handle)?;
        self.instance.readers.remove(self.owner);
        // Until now, an event could overwrite what the descriptor showed of the port.
        self.port.get_or_init(|| port).refresh(self.node());
        Ok(())
    }

    /// A connection's requests come one at a time, so there is nothing to lock.
    fn receiving(&self) -> impl DerefMut<Target = ()> {
        Box::new(())
    }

    /// The client waits, on a descriptor that it is given. No other request on this port can have come
    /// between, so that descriptor is ready if anything has changed.
    fn blocking<T>(
        &self,
        call: &mut Call<'a>,
        timeout_ns: &mut u64,
        mut attempt: impl FnMut(&mut Call<'a>) -> Result<T, Refusal>,
    ) -> Result<T> {
        let outcome = attempt(call);
        if matches!(outcome, Err(Refusal::WouldBlock)) && *timeout_ns != 0 {
            call.returned = Some(self.readiness.waiter()?);
        }
        Ok(outcome?)
    }

    /// The client waits on the descriptor that it has. It has to read its ring first.
    fn blocking_receive(
        &self,
        call: &mut Call<'a>,
        _: &mut u64,
        mut attempt: impl FnMut(&mut Call<'a>) -> Result<(), Refusal>,
    ) -> Result {
        if self.port().is_some_and(|port| port.owner().0.vet(self.node())) {
            return Err(Refusal::WouldBlock.into());
        }
        Ok(attempt(call)?)
    }
}

/// What the client polls.
impl AsFd for Session {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.readiness.as_fd()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let Instance { node, readers, .. } = &*self.instance;
        readers.remove(self.owner);
        node.driver().release(self.owner);
        if let Some(port) = self.port.get() {
            port.owner().0.begin_request(node);
            port.owner().0.close();
            port.release(node);
            node.mailboxes.serve_due(node);
        }
    }
}
