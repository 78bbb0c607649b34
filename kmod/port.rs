// SPDX-License-Identifier: GPL-2.0-only

//! A descriptor that has become a port.

use kernel::bindings::{POLLIN, POLLOUT, POLLRDNORM, POLLWRNORM};
use kernel::ioctl::_IOC_NR;
use kernel::mm::virt::VmaNew;
use kernel::prelude::*;
use kernel::sync::{new_mutex, Arc, Mutex};

use crate::errno::Errno;
use crate::local::LocalNode;
use crate::sys::{self, SharedPage, Signal};
use crate::time::{Instant, Span};
use crate::transport::{self, Caller};
use crate::uapi;
use crate::user::{self, Call, CallerMemory};

/// The way from the transport to a port's owner.
#[derive(Clone)]
pub(crate) struct PortLine {
    news: Arc<Signal>,
    page: Arc<SharedPage<1>>,
}

impl PortLine {
    pub(crate) fn report(&self, valid_until: Instant) {
        self.publish(valid_until);
        self.news.notify();
    }

    /// The page is voided before anyone hears that the port is gone, so a slewed clock does no harm.
    fn publish(&self, valid_until: Instant) {
        let is_timed = ![Instant::ZERO, Instant::NEVER].contains(&valid_until);
        self.page.publish([if is_timed {
            sys::clocks().boot_time(valid_until)
        } else {
            valid_until.0
        }]);
    }
}

pub(crate) struct Port {
    node: Arc<LocalNode>,
    number: u32,
    line: PortLine,
    /// Held while deliveries are copied out, so that they leave in order.
    receiving: Pin<KBox<Mutex<()>>>,
}

impl Port {
    pub(crate) fn open(
        node: Arc<LocalNode>,
        news: Arc<Signal>,
        request: &mut uapi::PortOpen,
    ) -> Result<Self> {
        node.admit_caller()?;
        let line = PortLine { news, page: Arc::new(SharedPage::new()?, GFP_KERNEL)? };
        let receiving = KBox::pin_init(new_mutex!(()), GFP_KERNEL)?;
        let (pid, uid) = (sys::caller_pid(), sys::caller_uid());
        let caller = Caller { pid, uid, is_admin: sys::caller_is_admin_quietly() };
        node.transport(|path, now| path.exchange.open(now, request, caller, line.clone()))?;
        Ok(Self { node, number: request.address.port, line, receiving })
    }

    pub(crate) fn poll(&self) -> u32 {
        let state = self.node.data_path.lock().exchange.state(self.number);
        let bits = |bits, set| if set { bits } else { 0 };
        state.map_or(0, |it| {
            bits(POLLIN | POLLRDNORM, it.readable) | bits(POLLOUT | POLLWRNORM, it.writable)
        })
    }

    pub(crate) fn map(&self, area: &VmaNew) -> Result {
        self.line.page.map(area)
    }

    pub(crate) fn ioctl(&self, call: Call, may_block: bool) -> Result {
        let (mut node, number) = (&*self.node, self.number);
        match _IOC_NR(call.command) {
            uapi::NR_PORT_SEND => call.serve(|request: &mut uapi::PortSend| {
                request.sent = 0;
                let messages = user::read_array(
                    request.messages,
                    request.count.min(uapi::MAX_BATCH) as usize,
                )?;
                let send = || transport::send(&mut node, &mut CallerMemory, number, &messages);
                request.sent = self.persist(may_block, &mut request.timeout_ns, send)?;
                Ok(())
            }),
            uapi::NR_PORT_RECEIVE => call.serve(|request: &mut uapi::PortReceive| {
                let mut timeout_ns = request.timeout_ns;
                let outcome = self.persist(may_block, &mut timeout_ns, || {
                    let _turn = self.receiving.lock();
                    transport::receive(&mut node, &mut CallerMemory, number, request)
                });
                request.timeout_ns = timeout_ns;
                outcome
            }),
            uapi::NR_PORT_WATCH => call.serve(|request: &mut uapi::PortWatch| {
                let asked = *request;
                let watch = || node.transport(|path, now| path.exchange.watch(now, number, &asked));
                self.persist(may_block, &mut request.timeout_ns, watch)
            }),
            uapi::NR_PORT_CHECK_IN => call.serve(|request| {
                // Under the lock, so that it cannot overwrite a fencing.
                Ok(node.transport(|path, now| {
                    path.exchange.check_in(now, number, request).map(|due| self.line.publish(due))
                })?)
            }),
            uapi::NR_PORT_CLOSE => call.serve(|request| {
                Ok(node.transport(|path, now| path.exchange.close(now, number, request))?)
            }),
            uapi::NR_GROUP_JOIN => call.serve(|request| {
                Ok(node.transport(|path, now| path.exchange.join(now, number, request))?)
            }),
            uapi::NR_GROUP_LEAVE => call.serve(|request| {
                Ok(node.transport(|path, now| path.exchange.leave(now, number, request))?)
            }),
            _ => Err(ENOTTY),
        }
    }

    /// Repeats `attempt` for as long as it would block.
    fn persist<T>(
        &self,
        may_block: bool,
        timeout_ns: &mut u64,
        mut attempt: impl FnMut() -> Result<T, Errno>,
    ) -> Result<T> {
        // `FOREVER` saturates to `NEVER`.
        let deadline = if may_block { sys::now().plus(Span(*timeout_ns)) } else { Instant::ZERO };
        loop {
            let mark = self.line.news.mark();
            match attempt() {
                Err(Errno::WouldBlock) if sys::now() < deadline => {}
                outcome => return Ok(outcome?),
            }
            loop {
                if current!().signal_pending() {
                    // If no handler runs, as after a stop, the call starts again with what is left.
                    if deadline != Instant::NEVER {
                        *timeout_ns = deadline.since(sys::now()).0;
                    }
                    return Err(ERESTARTNOHAND);
                }
                // Frames that are for other ports end no wait.
                if !mark.is_current() || sys::now() >= deadline {
                    break;
                }
                mark.volunteer(&self.node.readers.volunteers, deadline);
                self.node.pump();
            }
        }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        // No mapping of its page is left, since a mapping keeps the descriptor open.
        self.node.transport(|path, _| path.exchange.release(self.number));
    }
}
