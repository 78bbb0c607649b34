// SPDX-License-Identifier: GPL-2.0-only

//! An open `/dev/hidra`.

use core::ops::DerefMut;

use kernel::bindings::{POLLIN, POLLOUT, POLLRDNORM, POLLWRNORM};
use kernel::mm::virt::VmaNew;
use kernel::prelude::*;
use kernel::sync::{new_mutex, Arc, Mutex, SetOnce};
use kernel::uaccess::UserSliceWriter;

use crate::driver::{self, Descriptor, Keys, Nodes, Platform, Port};
use crate::errno::Errno;
use crate::lifecycle::Instance;
use crate::local::LocalNode;
use crate::membership::{Cursor, Owner};
use crate::sys::{self, FileOperations, Net, Poller, SharedPage, Signal};
use crate::time::{Instant, Span};
use crate::transport::Caller;
use crate::uapi::{self, Event};
use crate::user::Ioctl;
use crate::waiters::PortHandle;

pub(crate) struct OpenFile {
    instance: Arc<Instance>,
    /// The opener's namespace, which stays for as long as the descriptor does.
    net: Net,
    owner: Owner,
    cursor: Pin<KBox<Mutex<Cursor>>>,
    port: SetOnce<OwnedPort>,
    receiving: Pin<KBox<Mutex<()>>>,
    /// What concerns this descriptor alone. It is there before the port is, for a caller who adds
    /// the descriptor to an epoll set first.
    changed: Arc<Signal>,
}

struct OwnedPort(Port<LocalNode>, Arc<LocalNode>);

impl Drop for OwnedPort {
    fn drop(&mut self) {
        self.0.release(&self.1);
    }
}

impl FileOperations for OpenFile {
    fn open() -> Result<Self> {
        let net = Net::current();
        let instance = net.value::<Instance>()?;
        let cursor = instance.node.driver().inspect(|it, _| it.newest());
        Ok(Self {
            cursor: KBox::pin_init(new_mutex!(cursor), GFP_KERNEL)?,
            receiving: KBox::pin_init(new_mutex!(()), GFP_KERNEL)?,
            changed: Arc::pin_init(Signal::new(), GFP_KERNEL)?,
            instance,
            net,
            owner: LocalNode::new_owner(),
            port: SetOnce::new(),
        })
    }

    fn read(&self, output: &mut UserSliceWriter, may_block: bool) -> Result {
        if output.len() < size_of::<Event>() {
            return Err(EINVAL);
        }
        loop {
            let mark = self.node().events.mark();
            if self.copy_event(output)? {
                break;
            } else if !may_block {
                return Err(EAGAIN);
            } else if current!().signal_pending() {
                return Err(ERESTARTSYS);
            }
            mark.wait(Instant::NEVER);
        }
        // An event that does not fit, or faults, stays for the next read.
        while self.copy_event(output) == Ok(true) {}
        Ok(())
    }

    fn poll<'a>(&'a self, poller: &Poller<'a>) -> u32 {
        poller.watch(&self.node().events);
        poller.watch(&self.changed);
        let (readable, writable) = match self.port() {
            Some(port) => {
                port.state(self.node()).map_or((false, false), |it| (it.readable, it.writable))
            }
            None => (self.next_event(*self.cursor.lock()).is_some(), false),
        };
        let bits = |bits, set| if set { bits } else { 0 };
        bits(POLLIN | POLLRDNORM, readable) | bits(POLLOUT | POLLWRNORM, writable)
    }

    fn mmap(&self, page_number: usize, area: &VmaNew) -> Result {
        match u32::try_from(page_number) {
            // On a shifted clock, a lease that has ended could seem live.
            _ if !sys::caller_shares_clock() => Err(EXDEV),
            Ok(uapi::MAP_LEASE_PAGE) => self.node().lease_page.map(area),
            Ok(uapi::MAP_PORT_PAGE) => self.port().ok_or(Errno::NoPort)?.owner().page.map(area),
            _ => Err(EINVAL),
        }
    }

    fn ioctl(&self, command: u32, argument: u64, may_block: bool) -> Result {
        driver::answer(self, &mut Ioctl { command, argument, may_block })
    }
}

impl Descriptor<Ioctl> for OpenFile {
    type Platform = LocalNode;

    const BACKEND: u32 = uapi::BACKEND_MODULE;

    fn node(&self) -> &LocalNode {
        &self.instance.node
    }

    fn owner(&self) -> Owner {
        self.owner
    }

    fn up(&self, call: &mut Ioctl, up: &uapi::Up, nodes: &Nodes, keys: &Keys) -> Result {
        self.instance.up(&self.net, *call, up, nodes, keys)
    }

    fn down(&self) {
        self.instance.down();
    }

    fn reconfigure(&self, nodes: &Nodes, propose: impl FnOnce() -> Result<(), Errno>) -> Result {
        self.instance.reconfigure(nodes, propose)
    }

    fn status(&self, status: &mut uapi::Status) {
        self.node().status(status);
    }

    fn seek(&self, cursor: Cursor) -> Result {
        *self.cursor.lock() = cursor;
        self.changed.notify();
        Ok(())
    }

    fn port(&self) -> Option<&Port<LocalNode>> {
        self.port.as_ref().map(|it| &it.0)
    }

    fn open_port(&self, request: &mut uapi::PortOpen, caller: Caller) -> Result {
        let page = Arc::new(SharedPage::new()?, GFP_KERNEL)?;
        let handle = PortHandle { changed: self.changed.clone(), page };
        let port = Port::open(self.node(), request, caller, handle)?;
        // If another thread was first, this port is dropped again.
        if !self.port.populate(OwnedPort(port, self.instance.node.clone())) {
            return Err(Errno::HAS_PORT.into());
        }
        self.changed.notify();
        Ok(())
    }

    fn receiving(&self) -> impl DerefMut<Target = ()> {
        self.receiving.lock()
    }

    /// The caller waits here, and repeats `attempt` for as long as it would block.
    fn blocking<T>(
        &self,
        call: &mut Ioctl,
        timeout_ns: &mut u64,
        mut attempt: impl FnMut(&mut Ioctl) -> Result<T, Errno>,
    ) -> Result<T> {
        let (readers, now) = (&self.node().data_readers, sys::now());
        // `FOREVER` saturates to `NEVER`.
        let deadline = if call.may_block { now.plus(Span(*timeout_ns)) } else { Instant::ZERO };
        readers.enter(now);
        loop {
            let mark = self.changed.mark();
            let outcome = attempt(call);
            self.read_sockets();
            match outcome {
                Err(Errno::WouldBlock) if now < deadline => {}
                outcome => return Ok(outcome?),
            }
            // Frames that are for other ports end no wait.
            while mark.is_current() {
                self.check_wait(deadline, timeout_ns)?;
                mark.wait_in_pool(&readers.programs, deadline);
                self.read_sockets();
            }
            // A busy port may change for ever and give this caller nothing.
            if let Err(error) = self.check_wait(deadline, timeout_ns) {
                let last_error =
                    |errno: Errno| if errno == Errno::WouldBlock { error } else { errno.into() };
                return attempt(call).map_err(last_error);
            }
            readers.enter(sys::now());
        }
    }
}

impl OpenFile {
    /// Takes in the frames that were left to this caller.
    fn read_sockets(&self) {
        if self.node().data_readers.leave() {
            self.node().driver().receive_data();
        }
    }

    /// Fails if a wait has to end, for a signal or because its time is over.
    fn check_wait(&self, deadline: Instant, timeout_ns: &mut u64) -> Result {
        let left = (deadline != Instant::NEVER).then(|| deadline.since(sys::now()).0);
        if left == Some(0) {
            return Err(Errno::WouldBlock.into());
        } else if current!().signal_pending() {
            // If no handler runs, as after a stop, the call starts again with what is left.
            *timeout_ns = left.unwrap_or(*timeout_ns);
            return Err(ERESTARTNOHAND);
        }
        Ok(())
    }

    fn next_event(&self, cursor: Cursor) -> Option<(Event, Cursor)> {
        self.node().driver().inspect(|it, now| it.peek(now, self.owner, cursor))
    }

    /// Gives the caller the next event, and says whether there was one.
    fn copy_event(&self, output: &mut UserSliceWriter) -> Result<bool> {
        let mut cursor = self.cursor.lock();
        let Some((event, next)) = self.next_event(*cursor) else { return Ok(false) };
        output.write_slice(event.as_bytes())?;
        self.node().driver().inspect(|it, _| it.consume(&event));
        *cursor = next;
        Ok(true)
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.node().driver().release(self.owner);
    }
}
