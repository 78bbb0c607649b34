//! `hidra-kv import`: copies a running etcd. The store shows nothing of it until it has all.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure, Context, Result};
use futures_util::{stream, StreamExt, TryStreamExt};
use hidra_etcd_proto::kv_client::KvClient;
use hidra_etcd_proto::lease_client::LeaseClient;
use hidra_etcd_proto::{
    KeyValue, LeaseLeasesRequest, LeaseTimeToLiveRequest, RangeRequest, RangeResponse,
};
use hidra_kv::{Entry, Lease, StoreAsync};
use hidra_orb::{CallError, Reference};
use serde_json::json;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::Status;

use crate::etcd::{explain, read_certificates, read_key};
use crate::output::Format;
use crate::Target;

/// etcd counts the whole range for each page, so pages grow until they have about this size.
const PAGE_BYTES: usize = 16 << 20;
const FIRST_PAGE_KEYS: i64 = 64;
/// What one call to the store carries.
const STAGE_BYTES: usize = 1 << 20;
const STAGE_LEASES: usize = 10_000;
const LEASES_IN_FLIGHT: usize = 64;
/// For a lease that ended in etcd after the revision that was copied.
const ENDED_LEASE_MS: u64 = 1;

#[derive(clap::Args)]
pub struct Args {
    /// A member of the etcd cluster, such as http://127.0.0.1:2379
    #[arg(value_name = "URL")]
    endpoint: String,
    /// The authority of its certificate
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "FILE", requires_all = ["key", "cacert"])]
    cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// Finish even if etcd is written to meanwhile. The store then lacks those writes
    #[arg(long)]
    ignore_later_writes: bool,
}

struct Import {
    kv: KvClient<Channel>,
    leases: LeaseClient<Channel>,
    store: StoreAsync,
    number: u64,
}

impl Args {
    pub fn run(self, target: &Target, format: Format) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let store = target.connect()?.to_async();
        let (keys, leases, copied, revision) = runtime.block_on(async {
            let channel = self.endpoint(target)?.connect().await;
            let channel = channel
                .map_err(cause)
                .with_context(|| format!("cannot connect to {}", self.endpoint))?;
            let number = store.begin_import().await.map_err(refused)?;
            let kv = KvClient::new(channel.clone()).max_decoding_message_size(usize::MAX);
            let leases = LeaseClient::new(channel).max_decoding_message_size(usize::MAX);
            let outcome = Import { kv, leases, store: store.clone(), number }
                .run(self.ignore_later_writes)
                .await;
            // Beginning anew frees what this one has gathered, unless another has taken its place.
            if outcome.is_err() && store.stage(number, &[], &[]).await.is_ok() {
                let _ = store.begin_import().await;
            }
            outcome
        })?;
        let text = match format {
            Format::Json => json!({ "ok": true, "keys": keys, "leases": leases, "copied_revision": copied, "revision": revision }).to_string(),
            Format::Text => format!("imported {keys} keys and {leases} leases of revision {copied}; the store is at {revision}"),
        };
        writeln!(io::stdout(), "{text}").context("the import was done, but its report is lost")
    }

    fn endpoint(&self, target: &Target) -> Result<Endpoint> {
        let scheme = match (self.endpoint.contains("://"), &self.cacert) {
            (true, _) => "",
            (false, None) => "http://",
            (false, Some(_)) => "https://",
        };
        let url = format!("{scheme}{}", self.endpoint);
        ensure!(
            url.starts_with("https://") == self.cacert.is_some(),
            "an https URL and --cacert go together"
        );
        let endpoint =
            Endpoint::from_shared(url).with_context(|| format!("{:?} is no URL", self.endpoint))?;
        let endpoint = endpoint.connect_timeout(target.timeout).timeout(target.timeout);
        let Some(authority) = &self.cacert else { return Ok(endpoint) };
        let mut tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(read_certificates(authority)?));
        if let Some((certificate, key)) = self.cert.as_ref().zip(self.key.as_ref()) {
            tls = tls.identity(Identity::from_pem(read_certificates(certificate)?, read_key(key)?));
        }
        endpoint.tls_config(tls).map_err(cause).context("cannot use the certificates")
    }
}

impl Import {
    /// Returns how many keys and leases it has copied, as of which revision, and the store's revision.
    async fn run(mut self, ignores_later_writes: bool) -> Result<(usize, usize, i64, i64)> {
        let copied = self.revision().await?;
        let (keys, used_leases) = self.copy_keys(copied).await?;
        let leases = self.copy_leases(used_leases).await?;
        let last = self.revision().await?;
        if last != copied && !ignores_later_writes {
            bail!(
                "etcd went from revision {copied} to {last} meanwhile, so nothing was imported; \
                 stop its clients and try again, or give --ignore-later-writes"
            );
        }
        Ok((
            keys,
            leases,
            copied,
            self.store.finish_import(self.number, last).await.map_err(refused)?,
        ))
    }

    async fn revision(&mut self) -> Result<i64> {
        let request = RangeRequest { key: vec![0], count_only: true, ..RangeRequest::default() };
        Ok(self.range(request).await?.header.context("etcd's answer has no header")?.revision)
    }

    async fn range(&mut self, request: RangeRequest) -> Result<RangeResponse> {
        Ok(self.kv.range(request).await.map_err(failed)?.into_inner())
    }

    async fn copy_keys(&mut self, revision: i64) -> Result<(usize, BTreeSet<i64>)> {
        let (mut key, mut limit, mut count, mut leases) =
            (vec![0], FIRST_PAGE_KEYS, 0, BTreeSet::new());
        loop {
            let request = RangeRequest {
                key,
                range_end: vec![0],
                revision,
                limit,
                ..RangeRequest::default()
            };
            let RangeResponse { kvs, more, .. } = self.range(request).await?;
            let entries = Vec::from_iter(kvs.into_iter().map(entry));
            leases.extend(entries.iter().map(|it| it.lease).filter(|&it| it != 0));
            count += entries.len();
            self.stage(&entries).await?;
            let Some(last) = entries.last().filter(|_| more) else { return Ok((count, leases)) };
            let fitting =
                PAGE_BYTES * entries.len() / entries.iter().map(Entry::size).sum::<usize>();
            (key, limit) = (last.next_key(), (fitting as i64).clamp(1, 4 * limit));
        }
    }

    async fn stage(&self, mut entries: &[Entry]) -> Result<()> {
        while !entries.is_empty() {
            let mut bytes = 0;
            let fits = |it: &&Entry| {
                bytes += it.size();
                bytes <= STAGE_BYTES
            };
            let (now, later) = entries.split_at(entries.iter().take_while(fits).count().max(1));
            let staged = self.store.stage(self.number, now, &[]).await.map_err(refused);
            staged.with_context(|| format!("at the key \"{}\"", now[0].key.escape_ascii()))?;
            entries = later;
        }
        Ok(())
    }

    /// Each starts its whole time to live again, as it does when etcd changes its leader.
    async fn copy_leases(&mut self, used: BTreeSet<i64>) -> Result<usize> {
        let listed = self
            .leases
            .lease_leases(LeaseLeasesRequest {})
            .await
            .map_err(failed)?
            .into_inner()
            .leases;
        let ids = BTreeSet::from_iter(listed.iter().map(|it| it.id).chain(used));
        let look_up = |id| {
            let mut client = self.leases.clone();
            async move {
                let found =
                    client.lease_time_to_live(LeaseTimeToLiveRequest { id, keys: false }).await;
                let seconds = found.map_err(failed)?.into_inner().granted_ttl.max(0) as u64;
                anyhow::Ok(Lease {
                    revision: 0,
                    id,
                    ttl_ms: seconds.saturating_mul(1000).max(ENDED_LEASE_MS),
                    remaining_ms: 0,
                })
            }
        };
        let leases: Vec<_> =
            stream::iter(ids).map(look_up).buffered(LEASES_IN_FLIGHT).try_collect().await?;
        for some in leases.chunks(STAGE_LEASES) {
            self.store.stage(self.number, &[], some).await.map_err(refused)?;
        }
        Ok(leases.len())
    }
}

fn entry(
    KeyValue { key, value, create_revision, mod_revision, version, lease }: KeyValue,
) -> Entry {
    Entry { key, value, create_revision, mod_revision, version, lease }
}

/// The layers above the root repeat it, or say only that the transport has failed.
fn cause(error: tonic::transport::Error) -> anyhow::Error {
    anyhow!(explain(anyhow!(error).root_cause()))
}

fn failed(status: Status) -> anyhow::Error {
    let advice = match std::error::Error::source(&status) {
        Some(_) => {
            "; if it uses TLS, it needs an https URL and --cacert, and may need --cert and --key"
        }
        None => "",
    };
    anyhow!("cannot read from etcd: {}{advice}", status.message())
}

fn refused<E>(error: CallError<E>) -> anyhow::Error {
    match error {
        CallError::Raised(_) => anyhow!(
            "the store has keys or leases, or another import has begun; import into a new store"
        ),
        CallError::System(error) => error.into(),
    }
}
