//! A HIDRA cluster node over UDP, without the kernel module.
//!
//! The program `hidrad` runs a [`Daemon`], and `hidra-testkit` runs several inside a test.
//!
//! The protocols are `hidra_core`'s, and `hidra_driver` runs them as it does in the module. `node` is the
//! driver's platform, and `client` stands in for `/dev/hidra`.

#![deny(unsafe_code)]

/// Writes a line on stderr. A node goes on even if its log is gone.
macro_rules! note {
    ($($argument:tt)*) => {{
        let line = format!("hidrad: {}\n", format_args!($($argument)*));
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

mod client;
mod error;
mod local_cluster;
mod node;
mod reverts;
mod sandbox;
mod server;
#[allow(unsafe_code)]
mod sys;

pub use local_cluster::run as run_local_cluster;
pub use sandbox::Sandbox;
pub use server::{run, Daemon};
