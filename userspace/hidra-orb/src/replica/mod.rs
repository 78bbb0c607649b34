//! Replicated objects: what a programmer writes, and the process that hosts replicas.

mod capturing;
mod data_dir;
mod disk;
mod execution;
mod host;
mod inspect;
mod lifetime;
mod machine;
mod saving;
mod snapshot;
mod start;
mod tasks;
mod ticker;
mod timers;
mod transaction;
mod updates;
mod whole;

pub use self::disk::DiskJob;
pub use self::execution::{draw, nested_call, wait_for_update};
pub use self::host::{Host, Replica};
pub use self::inspect::{Availability, Digest, ReplicaRole, ReplicaStatus, Replicas};
pub use self::snapshot::MAGIC as SNAPSHOT_MAGIC;
pub use self::start::Start;
pub use self::tasks::{BoundTask, Hosted, Hosting};
pub use self::timers::{Tick, Timers};
pub use self::transaction::atomically;
pub use self::updates::{Draft, Earlier, Replicated};
