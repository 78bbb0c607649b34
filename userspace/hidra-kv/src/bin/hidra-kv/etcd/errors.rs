//! etcd's errors. Its clients go by the texts as well as by the codes.

use hidra_kv::store::{
    CompactError, GrantError, InspectError, PageError, RevokeError, TransactError,
};
use hidra_orb::{Completion, Error, ErrorKind};
use tonic::metadata::MetadataValue;
use tonic::Status;

pub const NO_LEADER: &str = "etcdserver: no leader";

pub fn no_leader() -> Status {
    Status::unavailable(NO_LEADER)
}

/// Tells a client that knows of it that it may safely send a write again.
pub fn did_not_run(mut status: Status) -> Status {
    status.metadata_mut().insert("hidra-completion", MetadataValue::from_static("did-not-run"));
    status
}

pub fn invalid(text: &str) -> Status {
    Status::invalid_argument(format!("etcdserver: {text}"))
}

pub fn key_not_found() -> Status {
    invalid("key not found")
}

pub fn too_large() -> Status {
    invalid("request is too large")
}

pub fn no_lease() -> Status {
    Status::not_found("etcdserver: requested lease not found")
}

fn compacted() -> Status {
    Status::out_of_range("etcdserver: mvcc: required revision has been compacted")
}

fn future_revision() -> Status {
    Status::out_of_range("etcdserver: mvcc: required revision is a future revision")
}

pub fn no_space() -> Status {
    Status::resource_exhausted("etcdserver: mvcc: database space exceeded")
}

pub trait IntoStatus {
    fn into_status(self) -> Status;
}

impl IntoStatus for Status {
    fn into_status(self) -> Status {
        self
    }
}

impl IntoStatus for Error {
    fn into_status(self) -> Status {
        use ErrorKind::*;
        let status = match self.kind() {
            NoQuorum | Closed | Dormant | Lost | TooFewReplicas => no_leader(),
            TimedOut => Status::unavailable("etcdserver: request timed out"),
            Busy => Status::resource_exhausted("etcdserver: too many requests"),
            TooLarge => too_large(),
            Unsupported => Status::unavailable("etcdserver: not capable"),
            _ => Status::internal(self.to_string()),
        };
        if self.completion() == Completion::DidNotRun {
            did_not_run(status)
        } else {
            status
        }
    }
}

macro_rules! statuses {
    ($($error:ident { $($exception:ident => $status:expr),* })*) => {$(
        impl IntoStatus for $error {
            fn into_status(self) -> Status {
                match self { $(Self::$exception(_) => $status),* }
            }
        }
    )*};
}

statuses! {
    CompactError { Compacted => compacted(), FutureRevision => future_revision() }
    GrantError { LeaseExists => Status::failed_precondition("etcdserver: lease already exists"), NoSpace => no_space() }
    InspectError { Compacted => compacted(), FutureRevision => future_revision(), TooCostly => too_large() }
    PageError { Compacted => compacted() }
    RevokeError { NoLease => no_lease() }
    TransactError {
        NotFound => key_not_found(),
        NoLease => no_lease(),
        Compacted => compacted(),
        FutureRevision => future_revision(),
        NoSpace => no_space(),
        TooCostly => too_large()
    }
}
