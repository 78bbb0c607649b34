//! Answering the requests of `hidra.h`, and checking who may make each.

use core::ops::DerefMut;

use super::arguments::{read_batch, write_list, Call, Keys, Nodes};
use super::platform::{Platform, Waiter};
use super::port::Port;
use crate::errno::{only_flags, Errno};
use crate::host::{List, NoMemory};
use crate::membership::{Cursor, Owner};
use crate::transport::{self, Caller, Shared};
use crate::uapi;

type Outcome<C, T = ()> = Result<T, <C as Call>::Error>;

/// A program's open handle on a node, with the parts of its requests that differ among platforms.
pub trait Descriptor<C: Call> {
    /// The node's platform.
    type Platform: Platform;

    /// What `Version` reports, as a `BACKEND_*`.
    const BACKEND: u32;

    /// The node.
    fn node(&self) -> &Self::Platform;

    /// The name under which it registers steps.
    fn owner(&self) -> Owner;

    /// Opens the sockets and the state file, and starts the node and its threads.
    fn up(&self, call: &mut C, up: &uapi::Up, nodes: &Nodes, keys: &Keys) -> Outcome<C>;

    /// Stops the node, and waits for its threads.
    fn down(&self);

    /// Checks the addresses of `nodes`, and takes them up if `propose` succeeds.
    fn reconfigure(&self, nodes: &Nodes, propose: impl FnOnce() -> Result<(), Errno>)
        -> Outcome<C>;

    /// Answers `Status`.
    fn status(&self, status: &mut uapi::Status) {
        self.node().driver().status(status);
    }

    /// Has it read events from `cursor` on.
    fn seek(&self, cursor: Cursor) -> Outcome<C>;

    /// Its port, once it has one.
    fn port(&self) -> Option<&Port<Self::Platform>>;

    /// Opens a [`Port`] and keeps it.
    fn open_port(&self, request: &mut uapi::PortOpen, caller: Caller) -> Outcome<C>;

    /// Is held while deliveries are copied out, so that they leave in order.
    fn receiving(&self) -> impl DerefMut<Target = ()>;

    /// Makes an `attempt` on its port, and sees to it that the caller waits if that would block.
    fn blocking<T>(
        &self,
        call: &mut C,
        timeout_ns: &mut u64,
        attempt: impl FnMut(&mut C) -> Result<T, Errno>,
    ) -> Outcome<C, T>;

    /// The same for `PortReceive`, whose caller waits for the port to be readable.
    fn blocking_receive(
        &self,
        call: &mut C,
        timeout_ns: &mut u64,
        attempt: impl FnMut(&mut C) -> Result<(), Errno>,
    ) -> Outcome<C> {
        self.blocking(call, timeout_ns, attempt)
    }
}

/// Answers one request.
pub fn answer<C: Call, D: Descriptor<C>>(descriptor: &D, call: &mut C) -> Outcome<C> {
    let (node, owner) = (descriptor.node(), descriptor.owner());
    let driver = node.driver();
    match call.number() {
        uapi::NR_VERSION => call.serve(|version, _| {
            *version = uapi::Version { abi: uapi::ABI_VERSION, backend: D::BACKEND };
            Ok(())
        }),
        uapi::NR_STATUS => call.serve(|status, _| {
            descriptor.status(status);
            Ok(())
        }),
        uapi::NR_COUNTERS => call.serve(|counters, _| {
            driver.inspect(|it, now| it.counters(now, counters));
            node.summary().stats.add_to(counters);
            Ok(())
        }),
        uapi::NR_LINK_LIST => call.serve(|request, call| Ok(list_links(node, call, request)?)),
        uapi::NR_REWIND => {
            call.serve(|request, _| descriptor.seek(driver.inspect(|it, _| it.rewind(request))?))
        }

        uapi::NR_UP => call.serve(|up: &mut uapi::Up, call| {
            require_admin(call)?;
            let mut nodes = Nodes::read(call, up.nodes, up.node_count)?;
            let keys = Keys::read(call, up.keys, up.key_count)?;
            nodes.read_second_link(call, up.second_link)?;
            descriptor.up(call, up, &nodes, &keys)
        }),
        uapi::NR_DOWN => call.serve(|down: &mut uapi::Down, call| {
            require_admin(call)?;
            only_flags(down.flags, 0)?;
            descriptor.down();
            Ok(())
        }),
        uapi::NR_SET_KEYS => call.serve(|request: &mut uapi::SetKeys, call| {
            require_admin(call)?;
            let keys = Keys::read(call, request.keys, request.key_count)?;
            driver.command(|it, now| it.set_keys(now, request, &keys))?;
            // The transport has copies, and gives up a retired key when it next looks.
            node.wake(Waiter::Transport);
            Ok(())
        }),
        uapi::NR_RECONFIGURE => call.serve(|request: &mut uapi::Reconfigure, call| {
            require_admin(call)?;
            request.node = 0;
            let mut nodes = Nodes::read(call, request.nodes, request.node_count)?;
            nodes.read_second_link(call, request.second_link)?;
            descriptor.reconfigure(&nodes, || {
                driver.command(|it, now| it.reconfigure(now, request, &nodes.entries))
            })
        }),
        uapi::NR_FORCE_QUORUM => call.serve(|request, call| {
            require_admin(call)?;
            Ok(driver.command(|it, now| it.force_quorum(now, request))?)
        }),

        uapi::NR_STEP_REGISTER => call.serve(|request, call| {
            require_admin(call)?;
            let pid = call.caller().pid;
            Ok(driver.inspect(|it, _| it.register(owner, pid, request))?)
        }),
        // Owning the registration is the permission, so a program may drop its privileges.
        uapi::NR_STEP_COMPLETE => {
            call.serve(|request, _| Ok(driver.command(|it, now| it.complete(now, owner, request))?))
        }
        uapi::NR_STEP_DROP => call
            .serve(|request, _| Ok(driver.command(|it, now| it.unregister(now, owner, request))?)),

        uapi::NR_PORT_LIST => call.serve(|request: &mut uapi::PortList, call| {
            require_port_user(node, call)?;
            let (list, count) = driver.transport(|it, _| head(|| it.ports(), request.capacity))?;
            request.count = count;
            Ok(write_list(call, request.entries, request.capacity, &list)?)
        }),
        uapi::NR_GROUP_LIST => call.serve(|request: &mut uapi::GroupList, call| {
            require_port_user(node, call)?;
            let uapi::GroupList { name, capacity, .. } = *request;
            let (list, count) = driver.transport(|it, _| head(|| it.members_of(name), capacity))?;
            request.count = count;
            Ok(write_list(call, request.entries, capacity, &list)?)
        }),
        uapi::NR_PORT_OPEN => call.serve(|request, call| {
            if descriptor.port().is_some() {
                return Err(Errno::HAS_PORT.into());
            }
            require_port_user(node, call)?;
            descriptor.open_port(request, call.caller())
        }),
        uapi::NR_PORT_CLOSE..=uapi::NR_GROUP_LEAVE | uapi::NR_PORT_EXCHANGE => {
            answer_on_port(descriptor, call)
        }
        _ => Err(Errno::UnknownRequest.into()),
    }
}

fn answer_on_port<C: Call>(descriptor: &impl Descriptor<C>, call: &mut C) -> Outcome<C> {
    let (node, port) = (descriptor.node(), descriptor.port().ok_or(Errno::NoPort)?);
    let (mut access, number) = (port.on(node), port.number);
    match call.number() {
        uapi::NR_PORT_SEND => call.serve(|request, call| send(descriptor, port, call, request)),
        uapi::NR_PORT_RECEIVE => {
            call.serve(|request, call| receive(descriptor, port, call, request))
        }
        uapi::NR_PORT_EXCHANGE => call.serve(|request: &mut uapi::PortExchange, call| {
            (request.receive.count, request.receive.length) = (0, 0);
            if request.send.count > 0 {
                send(descriptor, port, call, &mut request.send)?;
                if request.send.sent < request.send.count {
                    return Ok(());
                }
                request.send.count = 0;
            }
            receive(descriptor, port, call, &mut request.receive)
        }),
        uapi::NR_PORT_WATCH => call.serve(|request: &mut uapi::PortWatch, call| {
            let asked = *request;
            let watch = |_: &mut C| access.with(|it, now| it.watch(now, number, &asked));
            descriptor.blocking(call, &mut request.timeout_ns, watch)
        }),
        uapi::NR_PORT_CHECK_IN => call.serve(|request, _| Ok(port.check_in(node, request)?)),
        uapi::NR_PORT_CLOSE => {
            call.serve(|request, _| Ok(access.with(|it, now| it.close(now, number, request))?))
        }
        uapi::NR_GROUP_JOIN => {
            call.serve(|request, _| Ok(access.with(|it, now| it.join(now, number, request))?))
        }
        uapi::NR_GROUP_LEAVE => {
            call.serve(|request, _| Ok(access.with(|it, now| it.leave(now, number, request))?))
        }
        _ => Err(Errno::UnknownRequest.into()),
    }
}

fn send<C: Call, D: Descriptor<C>>(
    descriptor: &D,
    port: &Port<D::Platform>,
    call: &mut C,
    request: &mut uapi::PortSend,
) -> Outcome<C> {
    request.sent = 0;
    let (mut access, messages) = (port.on(descriptor.node()), read_batch(call, request)?);
    let attempt = |call: &mut C| transport::send(&mut access, call, port.number, &messages);
    request.sent = descriptor.blocking(call, &mut request.timeout_ns, attempt)?;
    Ok(())
}

fn receive<C: Call, D: Descriptor<C>>(
    descriptor: &D,
    port: &Port<D::Platform>,
    call: &mut C,
    request: &mut uapi::PortReceive,
) -> Outcome<C> {
    let (mut access, mut timeout_ns) = (port.on(descriptor.node()), request.timeout_ns);
    let outcome = descriptor.blocking_receive(call, &mut timeout_ns, |call| {
        let _turn = descriptor.receiving();
        transport::receive(&mut access, call, port.number, request)
    });
    request.timeout_ns = timeout_ns;
    outcome
}

fn list_links(
    node: &impl Platform,
    call: &mut impl Call,
    request: &mut uapi::LinkList,
) -> Result<(), Errno> {
    // The room comes first, since nothing may be allocated under the membership's lock.
    let mut list = List::default();
    list.reserve(const { uapi::MAX_NODES * uapi::MAX_LINKS })?;
    node.driver().inspect(|it, now| {
        // Not `try_for_each`, whose symbol here is too long for objtool.
        for entry in it.link_entries(now) {
            list.push(entry)?;
        }
        Ok::<_, NoMemory>(())
    })?;
    write_list(call, request.entries, request.capacity, &list)?;
    request.count = list.len() as u32;
    Ok(())
}

/// The first `capacity` items, and how many there are in all.
fn head<I: Iterator>(items: impl Fn() -> I, capacity: u32) -> Result<(List<I::Item>, u32), Errno> {
    let (mut list, count) = (List::default(), items().count() as u32);
    list.reserve(count.min(capacity) as usize)?;
    for item in items().take(capacity as usize) {
        list.push(item)?;
    }
    Ok((list, count))
}

fn require_admin(call: &impl Call) -> Result<(), Errno> {
    call.is_admin().then_some(()).ok_or(Errno::NotPermitted)
}

fn require_port_user(node: &impl Platform, call: &impl Call) -> Result<(), Errno> {
    let gid = node.summary().port_gid;
    let is_permitted = gid.is_some_and(|gid| call.is_in_group(gid)) || call.is_admin();
    is_permitted.then_some(()).ok_or(Errno::Denied)
}
