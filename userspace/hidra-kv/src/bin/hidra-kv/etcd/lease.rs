//! The service Lease.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use hidra_etcd_proto::lease_server::Lease;
use hidra_etcd_proto::*;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use super::Gateway;

/// etcd's limits, the lower with its default election timeout.
const SHORTEST_TTL_S: i64 = 2;
const LONGEST_TTL_S: i64 = 9_000_000_000;
/// Each renewal is a write, so those of one stream share their syncs.
const RENEWALS_IN_FLIGHT: usize = 4096;

fn seconds(ms: u64) -> i64 {
    ms.div_ceil(1000) as i64
}

#[tonic::async_trait]
impl Lease for Gateway {
    async fn lease_grant(
        self: Arc<Self>,
        request: Request<LeaseGrantRequest>,
    ) -> Result<Response<LeaseGrantResponse>, Status> {
        let LeaseGrantRequest { id, ttl } = request.into_inner();
        if ttl > LONGEST_TTL_S {
            return Err(Status::out_of_range("etcdserver: too large lease TTL"));
        }
        let ttl = ttl.max(SHORTEST_TTL_S);
        let lease =
            self.connection.call(|store| store.grant(id, ttl as u64 * 1000, &self.quota())).await?;
        Ok(LeaseGrantResponse {
            header: self.header(lease.revision),
            id: lease.id,
            ttl,
            error: String::new(),
        }
        .into())
    }

    async fn lease_revoke(
        self: Arc<Self>,
        request: Request<LeaseRevokeRequest>,
    ) -> Result<Response<LeaseRevokeResponse>, Status> {
        let revision = self.connection.call(|store| store.revoke(request.get_ref().id)).await?;
        Ok(LeaseRevokeResponse { header: self.header(revision) }.into())
    }

    async fn lease_keep_alive(
        self: Arc<Self>,
        request: Request<Streaming<LeaseKeepAliveRequest>>,
    ) -> Result<Response<BoxStream<LeaseKeepAliveResponse>>, Status> {
        let renew = move |LeaseKeepAliveRequest { id }| {
            let gateway = self.clone();
            async move {
                let lease = gateway.connection.ask(|store| store.keep_alive(id)).await?;
                Ok(LeaseKeepAliveResponse {
                    header: gateway.header(lease.revision),
                    id,
                    ttl: seconds(lease.ttl_ms),
                })
            }
        };
        Ok(Response::new(
            request.into_inner().map_ok(renew).try_buffered(RENEWALS_IN_FLIGHT).boxed(),
        ))
    }

    async fn lease_time_to_live(
        self: Arc<Self>,
        request: Request<LeaseTimeToLiveRequest>,
    ) -> Result<Response<LeaseTimeToLiveResponse>, Status> {
        let LeaseTimeToLiveRequest { id, keys: mut has_more } = request.into_inner();
        let lease = self.connection.ask(|store| store.time_to_live(id)).await?;
        let mut entries = Vec::new();
        while has_more {
            let start = entries.last().map_or(Vec::new(), hidra_kv::Entry::next_key);
            let page = self.connection.ask(|store| store.leased_keys(id, &start)).await?;
            entries.extend(page.entries);
            has_more = page.has_more;
        }
        let keys = entries.into_iter().map(|entry| entry.key).collect();
        // It is rounded down, and some time has always passed. A lease that does not exist has -1.
        let (ttl, granted_ttl) = (seconds(lease.remaining_ms) - 1, seconds(lease.ttl_ms));
        Ok(LeaseTimeToLiveResponse {
            header: self.header(lease.revision),
            id,
            ttl,
            granted_ttl,
            keys,
        }
        .into())
    }

    async fn lease_leases(
        self: Arc<Self>,
        _: Request<LeaseLeasesRequest>,
    ) -> Result<Response<LeaseLeasesResponse>, Status> {
        let (mut leases, mut next) = (Vec::new(), Some(i64::MIN));
        while let Some(first) = next {
            let ids = self.connection.ask(|store| store.lease_ids(first)).await?;
            next = ids.last().and_then(|last| last.checked_add(1));
            leases.extend(ids.into_iter().map(|id| LeaseStatus { id }));
        }
        Ok(LeaseLeasesResponse { header: self.header(self.summary().await?.revision), leases }
            .into())
    }
}
