//! What a node has counted since it came up.

use std::collections::BTreeMap;

use hidra_uapi as uapi;
use serde::Serialize;

/// The kinds of control frame, from 1.
const KINDS: [&str; 21] = [
    "join", "change", "alive", "setmem", "newmem", "step", "ends", "endp", "ping", "lease", "echo",
    "here", "outbid", "goodbye", "refuse", "charter", "probe", "answer", "extend", "extended",
    "barred",
];

macro_rules! counters {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        /// What a node has counted since it came up.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize)]
        #[non_exhaustive]
        pub struct Counters {
            /// Control frames sent, by the lower-case name of their kind.
            pub sent: BTreeMap<&'static str, u64>,
            /// Control frames received, likewise.
            pub received: BTreeMap<&'static str, u64>,
            $($(#[$doc])* pub $field: u64,)*
        }

        impl Counters {
            /// The name and value of each field that is a single number.
            pub fn totals(&self) -> impl Iterator<Item = (&'static str, u64)> {
                [$((stringify!($field), self.$field)),*].into_iter()
            }
        }

        impl From<&uapi::Counters> for Counters {
            fn from(raw: &uapi::Counters) -> Self {
                let by_kind = |table: &[u64]| KINDS.into_iter().zip(table[1..].to_vec()).collect();
                Self {
                    sent: by_kind(&raw.sent),
                    received: by_kind(&raw.received),
                    $($field: raw.$field,)*
                }
            }
        }
    };
}

counters! {
    /// Frames dropped as short, damaged or invalid.
    rejected_malformed,
    /// Frames dropped for their wire version.
    rejected_version,
    /// Frames dropped as another cluster's.
    rejected_cluster,
    /// Frames dropped because the sender's charter differs.
    rejected_config,
    /// Frames dropped as another node's, or as bearing this node's id.
    rejected_address,
    /// Frames dropped because this node lacks their key, or because only one end has keys.
    rejected_key,
    /// Frames dropped because they name one of this node's keys and were not made with it.
    rejected_forged,
    /// Frames dropped because they had come before, or could not be shown to be new.
    rejected_replay,
    /// How often the data for some node moved to the other link.
    link_switches,
    /// Frames that the link refused to send.
    send_failures,
    /// Views that this node has been a member of.
    views,
    /// The longest that a heartbeat came after its time.
    worst_lateness_ns,
    /// How long the last write of the state file took to reach the disk.
    last_sync_ns,
    /// The longest that one took.
    worst_sync_ns,
    /// How long the one that is under way has taken, or 0.
    pending_sync_ns,
    /// Data frames sent, with acknowledgements and retransmissions.
    data_frames_sent,
    /// Data frames received.
    data_frames_received,
    /// Data frames sent again.
    retransmissions,
    /// Messages accepted from this node's ports.
    messages_sent,
    /// Messages that arrived for this node's ports.
    messages_received,
    /// Bytes now waiting to be sent.
    outbound_bytes,
    /// Bytes now waiting to be read.
    inbound_bytes,
}
