//! etcd's v3 API, as a client of the store. It runs on one thread, which also drives its ORB.

mod connection;
mod errors;
mod hub;
mod json;
mod kv;
mod lease;
mod listener;
mod maintenance;
mod messages;
mod probes;
mod requests;
mod router;
mod tls;
mod unary;
mod watch;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use hidra_etcd_proto::ResponseHeader;
use hidra_kv::Quota;
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::connection::Connection;
use self::hub::Hub;
pub use self::listener::Listeners;
use self::probes::Metrics;
pub use self::tls::{explain, read_certificates, read_key};

/// The version of etcd whose behaviour this has. Kubernetes turns features on by it.
const VERSION: &str = "3.5.16";
/// Clients take a member whose term is behind another's for stale. No answer here is, so all have this.
const TERM: u64 = 1;
/// A larger request could not be logged together with its outcome.
const LARGEST_REQUEST_BYTES: u64 = 3_000_000;

#[derive(Clone, clap::Args)]
#[group(id = "etcd")]
#[command(next_help_heading = "etcd's API")]
pub struct Args {
    /// Serve etcd's API here, such as 127.0.0.1:2379. It can be given several times
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    listen: Vec<String>,
    /// The URLs that the member list has for this node [default: those of --listen]
    #[arg(long, value_name = "URL", value_delimiter = ',', requires = "listen")]
    advertise_client_urls: Vec<String>,
    /// This node's name in the member list [default: the host's name]
    #[arg(long, requires = "listen")]
    name: Option<String>,
    /// Use TLS, with this certificate
    #[arg(long, value_name = "FILE", requires_all = ["listen", "key_file"])]
    cert_file: Option<PathBuf>,
    /// The certificate's key
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
    /// Admit only clients with a certificate from this authority
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    trusted_ca_file: Option<PathBuf>,
    /// As in etcd, --trusted-ca-file implies this
    #[arg(long, requires = "trusted_ca_file", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = ["true"], hide_possible_values = true, value_name = "true")]
    client_cert_auth: Option<String>,
    /// Listen beyond loopback without client certificates. Whoever can connect can read and change all keys
    #[arg(long, requires = "listen")]
    insecure: bool,
    /// Refuse writes that would make the store larger than this
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = size, requires = "listen")]
    quota_backend_bytes: u64,
    /// Refuse larger writes
    #[arg(long, value_name = "SIZE", default_value = "1536KiB", value_parser = request_size)]
    max_request_bytes: usize,
    /// Refuse transactions with more operations
    #[arg(long, value_name = "N", default_value_t = 128)]
    max_txn_ops: usize,
    /// How often a watch that asks for it hears of the revision while nothing happens
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = interval, alias = "experimental-watch-progress-notify-interval")]
    watch_progress_notify_interval: Duration,
}

/// What all connections share.
pub struct Gateway {
    args: Args,
    cluster_id: u64,
    member_id: u64,
    connection: Connection,
    hub: Mutex<Hub>,
    /// The hub has its first watcher.
    hub_started: Notify,
    metrics: Metrics,
    /// Whether the log says that the store is full.
    is_full: AtomicBool,
}

impl Args {
    pub fn name(&self) -> Result<String> {
        let host = nix::unistd::gethostname()?;
        Ok(self.name.clone().unwrap_or(host.to_string_lossy().into()))
    }

    /// gRPC refuses a larger message unread. etcd allows the same margin.
    fn max_message_bytes(&self) -> usize {
        self.max_request_bytes + (512 << 10)
    }
}

impl Gateway {
    fn header(&self, revision: i64) -> Option<ResponseHeader> {
        Some(ResponseHeader {
            cluster_id: self.cluster_id,
            member_id: self.member_id,
            revision,
            raft_term: TERM,
        })
    }

    fn quota(&self) -> Quota {
        Quota { size: self.args.quota_backend_bytes, member: self.member_id }
    }
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    let size = parse_size::parse_size(text).ok().filter(|&it| it > 0);
    size.ok_or("write a number of bytes above 0, or a size with its unit, like 64MiB")
}

fn request_size(text: &str) -> Result<usize, &'static str> {
    let size = Some(size(text)?).filter(|&it| it <= LARGEST_REQUEST_BYTES);
    Ok(size.ok_or("a request can have up to 3MB")? as usize)
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let sensible = Duration::from_millis(100)..=Duration::from_secs(86_400);
    Some(hidra_cli::duration(text)?)
        .filter(|it| sensible.contains(it))
        .ok_or("write a time from 100ms to 1day")
}
