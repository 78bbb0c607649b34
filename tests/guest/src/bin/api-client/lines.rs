//! The commands that the host drives line by line.

use std::future::pending;
use std::io;

use anyhow::{bail, Context, Result};
use futures_util::{stream, StreamExt};
use hidra_etcd_proto::compare::{CompareTarget, TargetUnion};
use hidra_etcd_proto::kv_client::KvClient;
use hidra_etcd_proto::lease_client::LeaseClient;
use hidra_etcd_proto::request_op::Request;
use hidra_etcd_proto::response_op::Response;
use hidra_etcd_proto::watch_client::WatchClient;
use hidra_etcd_proto::watch_request::RequestUnion;
use hidra_etcd_proto::*;
use serde_json::json;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};

use crate::connect;

const DID_NOT_RUN: &str = "(the call did not run)";
const NO_VALUE: &str = "no the key has no value";
/// A line has no more of a value than this.
const VALUE_BYTES: usize = 24;

pub async fn batch(address: &str) -> Result<()> {
    let mut channel = None;
    for line in io::stdin().lines() {
        let connected = match channel.take() {
            Some(channel) => Ok(channel),
            None => connect(address).await,
        };
        let Ok(connected) = connected else {
            println!("error: cannot connect {DID_NOT_RUN}");
            continue;
        };
        match answer(connected.clone(), &Vec::from_iter(line?.split(' '))).await {
            Ok(answer) => {
                println!("{answer}");
                channel = Some(connected);
            }
            Err(error) => {
                let status: Status = error.downcast()?;
                let suffix = if status.metadata().contains_key("hidra-completion") {
                    DID_NOT_RUN
                } else {
                    ""
                };
                println!("error: {} {suffix}", status.message());
            }
        }
    }
    Ok(())
}

async fn answer(channel: Channel, words: &[&str]) -> Result<String> {
    let (mut kv, mut leases) = (KvClient::new(channel.clone()), LeaseClient::new(channel));
    let range = |key: &str| RangeRequest { key: key.into(), ..RangeRequest::default() };
    let put = |key: &str, value: &str| PutRequest {
        key: key.into(),
        value: value.into(),
        ..PutRequest::default()
    };
    let value = |found: &RangeResponse| {
        found.kvs.first().map(|it| String::from_utf8_lossy(&it.value).into_owned())
    };
    Ok(match *words {
        ["get", key] => value(kv.range(range(key)).await?.get_ref())
            .map_or(NO_VALUE.into(), |it| format!("ok {it}")),
        ["put", key, value] => kv.put(put(key, value)).await.map(|_| "ok".into())?,
        ["cas", key, expected, new] => {
            let (target, target_union) =
                (CompareTarget::Value.into(), Some(TargetUnion::Value(expected.into())));
            let compare =
                vec![Compare { key: key.into(), target, target_union, ..Compare::default() }];
            let [success, failure] =
                [Request::RequestPut(put(key, new)), Request::RequestRange(range(key))]
                    .map(|it| vec![RequestOp { request: Some(it) }]);
            match &kv.txn(TxnRequest { compare, success, failure }).await?.get_ref().responses[0]
                .response
            {
                Some(Response::ResponseRange(found)) => {
                    value(found).map_or(NO_VALUE.into(), |it| format!("no the value is {it:?}"))
                }
                _ => "ok".into(),
            }
        }
        ["revision"] => format!(
            "ok {}",
            kv.range(range("any")).await?.get_ref().header.context("no header")?.revision
        ),
        ["lease", id, ttl] => {
            let lease = leases
                .lease_grant(LeaseGrantRequest { id: id.parse()?, ttl: ttl.parse()? })
                .await?
                .get_ref()
                .id;
            match kv.put(PutRequest { lease, ..put(&format!("leased-{id}"), "held") }).await {
                Err(status) if status.code() == Code::NotFound => "no the lease has expired".into(),
                put => put.map(|_| "ok".into())?,
            }
        }
        ["renew", id] => {
            let mut renewed = leases
                .lease_keep_alive(stream::iter([LeaseKeepAliveRequest { id: id.parse()? }]))
                .await?;
            let ttl = renewed.get_mut().message().await?.ok_or(Status::unknown("no answer"))?.ttl;
            if ttl > 0 { "ok" } else { "no the lease has expired" }.into()
        }
        ["leases"] => {
            let keys = kv
                .range(RangeRequest { range_end: "leased.".into(), ..range("leased-") })
                .await?
                .get_ref()
                .count;
            format!(
                "ok {} {keys}",
                leases.lease_leases(LeaseLeasesRequest {}).await?.get_ref().leases.len()
            )
        }
        _ => bail!("{words:?} is no request"),
    })
}

async fn watch_all(address: &str, start_revision: i64) -> Result<Streaming<WatchResponse>> {
    let create = WatchCreateRequest {
        key: vec![0],
        range_end: vec![0],
        start_revision,
        ..Default::default()
    };
    let requests =
        stream::iter([WatchRequest { request_union: Some(RequestUnion::CreateRequest(create)) }]);
    let mut client =
        WatchClient::new(connect(address).await?).max_decoding_message_size(usize::MAX);
    let mut responses = client.watch(requests.chain(stream::pending())).await?.into_inner();
    responses.message().await?.filter(|it| it.created).context("the watch was not created")?;
    Ok(responses)
}

pub async fn watch(address: &str, from: i64) -> Result<()> {
    let mut responses = watch_all(address, from).await?;
    while let Some(response) = responses.message().await? {
        if response.canceled {
            println!("cancelled at {}", response.compact_revision);
        }
        let entries = Vec::from_iter(response.events.into_iter().filter_map(|it| it.kv));
        for revision in entries.chunk_by(|first, second| first.mod_revision == second.mod_revision)
        {
            let text = |bytes: &[u8], most: usize| {
                String::from_utf8_lossy(&bytes[..bytes.len().min(most)]).into_owned()
            };
            let events = revision.iter().map(|it| {
                (text(&it.key, usize::MAX), (it.version > 0).then(|| text(&it.value, VALUE_BYTES)))
            });
            println!(
                "{}",
                json!({ "revision": revision[0].mod_revision, "events": Vec::from_iter(events) })
            );
        }
    }
    Ok(())
}

pub async fn stall(address: &str) -> Result<()> {
    let _unread = watch_all(address, 0).await?;
    println!("watching");
    pending().await
}
