//! `api-client`: the tests' client of etcd's API, and of Kubernetes. It runs on the guests.

mod compare;
mod generate;
mod json;
mod kubernetes;
mod lines;
mod watching;

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use hidra_guest_tests::api::PKI;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

/// A guest that has lost its power closes no connection.
const PING_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Parser)]
enum Command {
    /// Make the same random requests of two new stores, and fail at the first difference
    Compare {
        ours: String,
        theirs: String,
        #[arg(long)]
        seeds: u64,
        /// The first
        #[arg(long, default_value_t = 0)]
        from: u64,
        /// For each seed
        #[arg(long, default_value_t = 200)]
        requests: usize,
    },
    /// Answer each line of stdin with one, as `hidra-kv batch` does
    Batch { address: String },
    /// Print a line for each revision from this one on
    Watch { address: String, from: i64 },
    /// Open a watch of all keys, print a line, and never read from it
    Stall { address: String },
    /// Create, list, watch and delete objects in Kubernetes
    Kubernetes(kubernetes::Args),
}

/// An address that begins with `https://` gets the tests' client certificate.
async fn connect(address: &str) -> Result<Channel> {
    let endpoint = match address.starts_with("https://") {
        false => Endpoint::from_shared(format!("http://{address}"))?,
        true => {
            let read = |file| fs::read(Path::new(PKI).join(file));
            let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read("ca.crt")?));
            let tls = tls.identity(Identity::from_pem(read("client.crt")?, read("client.key")?));
            let endpoint = Endpoint::from_shared(address.to_owned())?.tls_config(tls)?;
            endpoint.http2_keep_alive_interval(PING_PATIENCE).keep_alive_timeout(PING_PATIENCE)
        }
    };
    Ok(endpoint.connect_timeout(PING_PATIENCE).connect().await?)
}

fn main() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match Command::parse() {
        Command::Compare { ours, theirs, seeds, from, requests } => {
            runtime.block_on(compare::run([&ours, &theirs], from..from + seeds, requests))?;
            json::compare([&ours, &theirs])
        }
        Command::Batch { address } => runtime.block_on(lines::batch(&address)),
        Command::Watch { address, from } => runtime.block_on(lines::watch(&address, from)),
        Command::Stall { address } => runtime.block_on(lines::stall(&address)),
        Command::Kubernetes(args) => args.run(),
    }
}
