//! A call that is not over.

use crate::outbox::MessageId;
use crate::replication::context::{Context, Parent, NESTED_PATIENCE};
use crate::replication::record::{Invocation, RequestId, Session};
use crate::replication::wire::{Query, WriteQuery};
use crate::{CallId, Error, Peer, Time};

/// What a call is, and who waits for it.
pub enum CallPurpose {
    /// The program's. A one-way call is reported once it is sent, and is then seen through.
    Program {
        invocation: Invocation,
        is_oneway: bool,
    },
    Nested {
        invocation: Invocation,
        request_id: RequestId,
        floor: u64,
        parent: Parent,
        is_patient: bool,
    },
    Forget(RequestId),
}

pub struct Pending {
    pub purpose: CallPurpose,
    pub deadline: Time,
    /// Where it was last sent, and as which message.
    pub attempt: Option<(Peer, MessageId)>,
    /// Whether any attempt has left this process.
    pub has_left: bool,
    /// Whether one had before the last was made.
    pub is_repeated: bool,
    /// Why it was refused, if it is now waiting for more replicas.
    pub refusal: Option<Error>,
}

impl CallPurpose {
    pub fn invocation(&self) -> Option<&Invocation> {
        match self {
            Self::Program { invocation, .. } | Self::Nested { invocation, .. } => Some(invocation),
            Self::Forget(_) => None,
        }
    }

    /// Whether it waits for replicas that are away, even if it has not run.
    pub fn is_patient(&self) -> bool {
        matches!(self, Self::Nested { is_patient: true, .. })
    }

    pub fn bytes(&self) -> usize {
        self.invocation().map_or(0, Invocation::bytes)
    }
}

impl Pending {
    /// `floor` is the program's. Without an epoch, it is a read for any replica.
    pub fn query(
        &self,
        cx: &Context,
        call: CallId,
        floor: Option<u64>,
        epoch: Option<u64>,
    ) -> Query {
        let as_query = if self.refusal.is_some() { Query::WriteWhenAble } else { Query::Write };
        let write = |epoch,
                     request_id: RequestId,
                     floor,
                     patience: Time,
                     invocation: &Invocation| {
            assert!(floor <= request_id.sequence, "a floor must not release a call that is open");
            let patience_us = patience.as_micros().try_into().unwrap_or(u64::MAX);
            let invocation = invocation.clone();
            as_query(WriteQuery { call, epoch, request_id, floor, patience_us, invocation })
        };
        match (&self.purpose, epoch) {
            (CallPurpose::Program { invocation, .. }, None) => {
                Query::Read { call, invocation: invocation.clone() }
            }
            (CallPurpose::Program { invocation, is_oneway }, Some(epoch)) => {
                let request_id = RequestId { session: Session::Client(cx.me), sequence: call.0 };
                let deadline = if *is_oneway { Time::MAX } else { self.deadline };
                write(epoch, request_id, floor.unwrap_or(call.0), deadline - cx.now, invocation)
            }
            (CallPurpose::Nested { invocation, request_id, floor, .. }, epoch) => {
                write(epoch.unwrap_or(0), request_id.clone(), *floor, NESTED_PATIENCE, invocation)
            }
            (CallPurpose::Forget(request_id), _) => {
                Query::Forget { call, epoch: epoch.unwrap_or(0), request_id: request_id.clone() }
            }
        }
    }

    pub fn is_in(&self, message_id: MessageId) -> bool {
        self.attempt.is_some_and(|(_, sent_in)| sent_in == message_id)
    }
}
