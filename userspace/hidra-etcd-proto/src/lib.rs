//! The messages, servers and clients of etcd's v3 API. They are generated.

#![allow(clippy::all)]

mod framing;

pub use self::etcdserverpb::*;
pub use self::framing::{frame, sole_message, unframe};
pub use self::mvccpb::{event, Event, KeyValue};

/// The definitions, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors"));

pub mod authpb {
    tonic::include_proto!("authpb");
}

mod etcdserverpb {
    tonic::include_proto!("etcdserverpb");
}

mod mvccpb {
    tonic::include_proto!("mvccpb");
}
