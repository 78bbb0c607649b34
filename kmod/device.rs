// SPDX-License-Identifier: GPL-2.0-only

//! An open `/dev/hidra`.

use kernel::bindings::{self, POLLIN, POLLRDNORM};
use kernel::ioctl::_IOC_NR;
use kernel::mm::virt::VmaNew;
use kernel::prelude::*;
use kernel::sync::{new_mutex, Arc, Mutex, SetOnce};
use kernel::uaccess::UserSliceWriter;

use crate::errno::only_flags;
use crate::host::{List, NoMemory};
use crate::keys::Keys;
use crate::local::LocalNode;
use crate::membership::{Cursor, Owner};
use crate::port::Port;
use crate::sys::{self, FileOperations, Net, Poller, Signal};
use crate::time::Instant;
use crate::uapi::{self, Event};
use crate::user::{self, Call};

pub(crate) struct Descriptor {
    node: Arc<LocalNode>,
    /// The opener's namespace, which stays for as long as the descriptor does.
    net: Net,
    owner: Owner,
    cursor: Pin<KBox<Mutex<Cursor>>>,
    port: SetOnce<Port>,
    /// What concerns this descriptor alone. It is there before the port is, for a caller who adds
    /// the descriptor to an epoll set first.
    own_news: Arc<Signal>,
}

impl FileOperations for Descriptor {
    fn open() -> Result<Self> {
        let net = Net::current();
        let node = net.node()?;
        let cursor = node.inspect(|it, _| it.newest());
        let owner = LocalNode::new_owner();
        let cursor = KBox::pin_init(new_mutex!(cursor), GFP_KERNEL)?;
        let own_news = Arc::pin_init(Signal::new(), GFP_KERNEL)?;
        Ok(Self { node, net, owner, cursor, port: SetOnce::new(), own_news })
    }

    fn read(&self, output: &mut UserSliceWriter, may_block: bool) -> Result {
        if output.len() < size_of::<Event>() {
            return Err(EINVAL);
        }
        loop {
            let mark = self.node.news.mark();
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
        poller.watch(&self.node.news);
        poller.watch(&self.own_news);
        if let Some(port) = self.port.as_ref() {
            return port.poll();
        }
        let cursor = *self.cursor.lock();
        let ready = self.node.inspect(|it, now| it.peek(now, self.owner, cursor).is_some());
        if ready {
            POLLIN | POLLRDNORM
        } else {
            0
        }
    }

    fn mmap(&self, page_number: usize, area: &VmaNew) -> Result {
        match u32::try_from(page_number) {
            // On a shifted clock, a lease that has ended could seem live.
            _ if !sys::caller_shares_clock() => Err(EXDEV),
            Ok(uapi::MAP_LEASE_PAGE) => self.node.lease_page.map(area),
            Ok(uapi::MAP_PORT_PAGE) => self.port()?.map(area),
            _ => Err(EINVAL),
        }
    }

    fn ioctl(&self, command: u32, argument: u64, may_block: bool) -> Result {
        let (call, node, owner) = (Call { command, argument }, &self.node, self.owner);
        match _IOC_NR(command) {
            uapi::NR_VERSION => call.serve(|version| {
                *version = uapi::Version { abi: uapi::ABI_VERSION, backend: uapi::BACKEND_MODULE };
                Ok(())
            }),
            uapi::NR_UP => call.serve(|up| {
                require_admin().and_then(|()| LocalNode::up(node, &self.net, up, call))
            }),
            uapi::NR_DOWN => call.serve(|down: &mut uapi::Down| {
                require_admin()?;
                only_flags(down.flags, 0)?;
                node.down();
                Ok(())
            }),
            uapi::NR_STATUS => call.serve(|status| {
                node.status(status);
                Ok(())
            }),
            uapi::NR_COUNTERS => call.serve(|counters| {
                node.inspect(|it, now| it.counters(now, counters));
                node.tally.lock().add_to(counters);
                Ok(())
            }),
            uapi::NR_REWIND => call.serve(|rewind| {
                *self.cursor.lock() = node.inspect(|it, _| it.rewind(rewind))?;
                self.own_news.notify();
                Ok(())
            }),
            uapi::NR_STEP_REGISTER => call.serve(|request| {
                require_admin()?;
                Ok(node.inspect(|it, _| it.register(owner, sys::caller_pid(), request))?)
            }),
            // Owning the registration is the permission, so a program may drop its privileges.
            uapi::NR_STEP_COMPLETE => {
                call.serve(|request| Ok(node.command(|it, now| it.complete(now, owner, request))?))
            }
            uapi::NR_STEP_DROP => call
                .serve(|request| Ok(node.command(|it, now| it.unregister(now, owner, request))?)),
            uapi::NR_PORT_OPEN => call.serve(|request| self.open_port(request)),
            uapi::NR_PORT_CLOSE..=uapi::NR_GROUP_LEAVE => self.port()?.ioctl(call, may_block),
            uapi::NR_PORT_LIST => call.serve(|request: &mut uapi::PortList| {
                node.admit_caller()?;
                let list;
                (list, request.count) =
                    node.transport(|path, _| head(|| path.exchange.ports(), request.capacity))?;
                user::write_array(request.entries, request.capacity, &list).map(drop)
            }),
            uapi::NR_GROUP_LIST => call.serve(|request: &mut uapi::GroupList| {
                node.admit_caller()?;
                let uapi::GroupList { name, capacity, .. } = *request;
                let list;
                (list, request.count) =
                    node.transport(|path, _| head(|| path.exchange.members_of(name), capacity))?;
                user::write_array(request.entries, capacity, &list).map(drop)
            }),
            uapi::NR_LINK_LIST => call.serve(|request: &mut uapi::LinkList| {
                // The room comes first, since a spinlock guards the entries.
                let mut list = List::default();
                list.reserve(const { uapi::MAX_NODES * uapi::MAX_LINKS })?;
                node.inspect(|it, now| {
                    // Not `try_for_each`, whose symbol here is too long for objtool.
                    for entry in it.link_entries(now) {
                        list.push(entry)?;
                    }
                    Ok::<_, NoMemory>(())
                })?;
                request.count = user::write_array(request.entries, request.capacity, &list)?;
                Ok(())
            }),
            uapi::NR_SET_KEYS => call.serve(|request: &mut uapi::SetKeys| {
                require_admin()?;
                let keys = Keys::read(request.keys, request.key_count)?;
                node.command(|it, now| it.set_keys(now, request, &keys))?;
                // The transport has copies, and gives up a retired key when it next looks.
                node.readers.thread.notify();
                Ok(())
            }),
            uapi::NR_RECONFIGURE => {
                call.serve(|request| require_admin().and_then(|()| node.reconfigure(request)))
            }
            uapi::NR_FORCE_QUORUM => call.serve(|request| {
                require_admin()?;
                Ok(node.command(|it, now| it.force_quorum(now, request))?)
            }),
            _ => Err(ENOTTY),
        }
    }
}

impl Descriptor {
    fn port(&self) -> Result<&Port> {
        self.port.as_ref().ok_or(sys::error(bindings::ENOTCONN))
    }

    fn open_port(&self, request: &mut uapi::PortOpen) -> Result {
        if self.port().is_ok() {
            return Err(sys::error(bindings::EISCONN));
        }
        let port = Port::open(self.node.clone(), self.own_news.clone(), request)?;
        // If another thread was first, this port is dropped again.
        self.port.populate(port).then_some(()).ok_or(sys::error(bindings::EISCONN))?;
        self.own_news.notify();
        Ok(())
    }

    /// Gives the caller the next event, and says whether there was one.
    fn copy_event(&self, output: &mut UserSliceWriter) -> Result<bool> {
        let mut cursor = self.cursor.lock();
        let Some((event, next)) = self.node.inspect(|it, now| it.peek(now, self.owner, *cursor))
        else {
            return Ok(false);
        };
        output.write_slice(event.as_bytes())?;
        self.node.inspect(|it, _| it.consume(&event));
        *cursor = next;
        Ok(true)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.node.release(self.owner);
    }
}

/// The first `capacity` items, and how many there are in all.
fn head<I: Iterator>(items: impl Fn() -> I, capacity: u32) -> Result<(List<I::Item>, u32)> {
    let (mut list, count) = (List::default(), items().count() as u32);
    list.reserve(count.min(capacity) as usize)?;
    for item in items().take(capacity as usize) {
        list.push(item)?;
    }
    Ok((list, count))
}

fn require_admin() -> Result {
    sys::caller_is_admin().then_some(()).ok_or(EPERM)
}
