//! One ORB's whole protocol.
//!
//! Input from the port, the node and the clock comes through [`Broker::drive`]. After any other, a
//! driver calls [`Broker::flush`]. It then drains [`Broker::poll_event`].

mod client;
mod counting;
mod event_loop;
mod replicas;
mod sending;
mod server;

use std::collections::{BTreeSet, VecDeque};

pub use self::client::Request;
use self::event_loop::EventLoop;
pub use self::event_loop::{Delivery, Failure, NodeEvent, Platform, Readiness, RebuildStep};
use self::sending::Stalls;
pub use self::sending::{Refusal, Transport};
use crate::adapter::Adapter;
use crate::calls::Calls;
use crate::outbox::Outbox;
use crate::references::{ExportTable, ImportTable};
use crate::replication::storage::{Action, Queue};
use crate::replication::{NestedCall, Outcome, Replication, Servants, Task, TaskId};
use crate::wire::Message;
use crate::{CallId, Error, Interface, Job, ObjectId, Payload, Peer, Time};

/// What a driver has to act on.
#[derive(Debug)]
pub enum Event {
    /// A servant is to run, and then [`Broker::finish`] is due.
    Run(Job),
    /// A call is over. The driver gets one hold on each reference in the result.
    Finished(CallId, Result<Payload, Error>),
    /// No reference to the object is left anywhere, and no call.
    Unreferenced(ObjectId),
    /// The servant of the replica with this name has work to do.
    Task(String, TaskId, Task),
    /// Its folder is to be changed in this order, and then [`Broker::stored`] is due.
    Store(String, Queue, Vec<Action>),
    /// A task's nested call is over, or it may go on with its image.
    Answered(String, TaskId, Outcome),
    /// A replica's stage or in-sync set has changed, or it is ready for [`Broker::take_recovered`].
    Changed(String),
}

/// The state of one ORB. It lasts as long as its port.
pub struct Broker {
    me: Peer,
    /// The time of the last input that came with one.
    now: Time,
    calls: Calls,
    adapter: Adapter,
    imports: ImportTable,
    exports: ExportTable,
    /// The grantors whose end is awaited, each with an owner that has asked about it.
    recounts: BTreeSet<(Peer, Peer)>,
    replication: Replication,
    charter: Vec<u32>,
    nested_calls: VecDeque<NestedCall>,
    outbox: Outbox,
    stalls: Stalls,
    event_loop: EventLoop,
    events: VecDeque<Event>,
}

impl Broker {
    /// The broker of the port at `me`. A random `seed` keeps a reference that was written down in
    /// one cluster from meaning another object in the next.
    pub fn new(me: Peer, root: &'static Interface, seed: u64) -> Self {
        Self {
            me,
            now: Time::ZERO,
            calls: Calls::default(),
            adapter: Adapter::new(root, seed),
            imports: ImportTable::default(),
            exports: ExportTable::default(),
            recounts: BTreeSet::new(),
            replication: Replication::default(),
            charter: Vec::new(),
            nested_calls: VecDeque::new(),
            outbox: Outbox::default(),
            stalls: Stalls::default(),
            event_loop: EventLoop::default(),
            events: VecDeque::new(),
        }
    }

    /// Acts on a message that the port has received.
    fn handle_message(&mut self, from: Peer, bytes: &[u8], servants: &mut dyn Servants) {
        match Message::decode(bytes) {
            Some(Message::Call(invocation)) => {
                self.handle_call(self.now, from, invocation, bytes.len())
            }
            Some(Message::Reply { call, outcome }) => self.handle_reply(from, call, outcome),
            Some(Message::Consumed { cost }) => self.outbox.release_window(from, cost as usize),
            Some(Message::TakesBatches) => self.outbox.handle_takes_batches(from),
            Some(Message::Ended { peer }) if from == self.me => self.handle_gone(peer),
            Some(
                it @ (Message::Query { .. }
                | Message::Queries { .. }
                | Message::Replicated { .. }
                | Message::Replies { .. }
                | Message::GroupMessage { .. }
                | Message::ForeignGroupMessage { .. }),
            ) => {
                self.replicate(|replication, cx| {
                    replication.handle_message(cx, from, it, servants)
                });
            }
            Some(message) => self.handle_count(from, message),
            None => {}
        }
    }

    /// Acts on the end of a peer, all of whose messages have been handled.
    fn handle_gone(&mut self, peer: Peer) {
        self.drop_queue(peer);
        self.fail_calls_to(peer);
        self.forget_peer(peer);
        self.replicate(|it, cx| it.handle_gone(cx, peer));
    }

    /// Acts on the passing of time.
    fn handle_timeout(&mut self, now: Time) {
        self.expire_calls(now);
        self.replication.handle_timeout(now);
        self.outbox.retry(self.stalls.take_due(now));
    }

    /// The next thing to act on.
    pub fn poll_event(&mut self) -> Option<Event> {
        self.retire_objects();
        self.events.pop_front()
    }

    /// Whether no call waits or runs, in either direction, and all is sent.
    pub fn is_idle(&self) -> bool {
        self.calls.len() == 0
            && self.replication.is_idle()
            && self.adapter.is_idle()
            && self.outbox.is_empty()
    }

    /// Whether it is idle, and has no object or reference either.
    pub fn is_empty(&self) -> bool {
        let has_counts = !self.imports.is_empty() || !self.exports.is_empty();
        self.is_idle() && !has_counts && self.recounts.is_empty()
    }
}
