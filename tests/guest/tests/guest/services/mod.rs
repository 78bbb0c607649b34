//! Services on the module, with what every guest has.

mod addresses;
mod fencing;
mod operating;

use hidra_guest_tests::manual::blocks;
use hidra_guest_tests::{services, Cluster, Fixture, Timing};

static THREE: Fixture =
    Fixture(|| Cluster::boot(services::lab(), Timing::Millis { heartbeat: 50, lease: 1000 }));

const ADDRESS: &str = "192.0.2.10";
/// It serves the node's name.
const HTTPD: &str = "pidof httpd || { mkdir -p www; hostname >www/index.html; httpd -h www; }";

/// The manual's.
fn web() -> String {
    blocks("docs/services.md", "A web server's address", "toml").remove(0)
}

/// A service of one shell script.
fn script(settings: &str, script: &str) -> String {
    format!("{settings}\n[[resource]]\ncommand = ['sh', '-c', '{script}']\n")
}

/// Some node but this one.
fn other(id: usize) -> usize {
    id % 3 + 1
}
