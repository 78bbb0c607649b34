//! The same requests to two stores. Their answers may differ only in who gave them, in how events are
//! divided into responses, and in the order of lists that etcd keeps in none.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::mem::take;

use anyhow::{ensure, Context, Result};
use futures_util::stream;
use hidra_etcd_proto::alarm_request::AlarmAction;
use hidra_etcd_proto::kv_client::KvClient;
use hidra_etcd_proto::lease_client::LeaseClient;
use hidra_etcd_proto::maintenance_client::MaintenanceClient;
use hidra_etcd_proto::*;
use tonic::transport::Channel;
use tonic::{Code, Status};

use crate::connect;
use crate::generate::Generator;
use crate::watching::Watches;

/// No lease expires during a run.
const TTL_S: i64 = 100_000;
const MOST_WATCHERS: usize = 6;
/// An error message shows no more of a request or an answer.
const SHOWN_CHARACTERS: usize = 3000;

#[derive(Clone, Debug)]
enum Request {
    Range(RangeRequest),
    Put(PutRequest),
    Delete(DeleteRangeRequest),
    Txn(TxnRequest),
    Compact(i64),
    Grant { id: i64, ttl: i64 },
    Revoke(i64),
    KeepAlive(i64),
    TimeToLive(i64),
    Leases,
    Alarm(AlarmAction),
    Watch(WatchCreateRequest),
    Cancel(i64),
}

#[derive(Debug, PartialEq)]
enum Answer {
    Range(RangeResponse),
    Put(PutResponse),
    Delete(DeleteRangeResponse),
    Txn(TxnResponse),
    Compact(CompactionResponse),
    Grant(LeaseGrantResponse),
    Revoke(LeaseRevokeResponse),
    KeepAlive(LeaseKeepAliveResponse),
    TimeToLive(LeaseTimeToLiveResponse),
    Leases(LeaseLeasesResponse),
    Alarm(AlarmResponse),
    Watch(WatchResponse),
    Error(Code, String),
}

struct Side {
    channel: Channel,
    watches: Watches,
    revision: i64,
}

impl Side {
    async fn open(address: &str) -> Result<Self> {
        let channel = connect(address).await?;
        Ok(Self { watches: Watches::open(channel.clone()).await?, channel, revision: 1 })
    }

    async fn ask(&mut self, request: Request) -> Result<Answer> {
        let answer = self.answer(request).await;
        answer.or_else(|error| {
            error.downcast().map(|it: Status| Answer::Error(it.code(), it.message().into()))
        })
    }

    async fn answer(&mut self, request: Request) -> Result<Answer> {
        let mut kv = KvClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX);
        let mut leases = LeaseClient::new(self.channel.clone());
        macro_rules! anonymous {
            ($response:expr) => {{
                let mut response = $response;
                let header = response.header.context("there is no header")?;
                ensure!(
                    header.cluster_id != 0 && header.member_id != 0 && header.raft_term != 0,
                    "{header:?}"
                );
                self.revision = header.revision;
                response.header =
                    Some(ResponseHeader { revision: header.revision, ..Default::default() });
                response
            }};
        }
        Ok(match request {
            Request::Range(it) => Answer::Range(anonymous!(kv.range(it).await?.into_inner())),
            Request::Put(it) => Answer::Put(anonymous!(kv.put(it).await?.into_inner())),
            Request::Delete(it) => {
                Answer::Delete(anonymous!(kv.delete_range(it).await?.into_inner()))
            }
            Request::Txn(it) => Answer::Txn(anonymous!(kv.txn(it).await?.into_inner())),
            Request::Compact(revision) => Answer::Compact(anonymous!(kv
                .compact(CompactionRequest { revision, physical: true })
                .await?
                .into_inner())),
            Request::Grant { id, ttl } => Answer::Grant(anonymous!(leases
                .lease_grant(LeaseGrantRequest { id, ttl })
                .await?
                .into_inner())),
            Request::Revoke(id) => Answer::Revoke(anonymous!(leases
                .lease_revoke(LeaseRevokeRequest { id })
                .await?
                .into_inner())),
            Request::KeepAlive(id) => {
                let mut renewed = leases
                    .lease_keep_alive(stream::iter([LeaseKeepAliveRequest { id }]))
                    .await?
                    .into_inner();
                Answer::KeepAlive(anonymous!(renewed
                    .message()
                    .await?
                    .context("there is no answer")?))
            }
            Request::TimeToLive(id) => {
                let mut lease = anonymous!(leases
                    .lease_time_to_live(LeaseTimeToLiveRequest { id, keys: true })
                    .await?
                    .into_inner());
                lease.keys.sort();
                // The two clocks cannot agree to the second.
                lease.ttl =
                    if (TTL_S - 3600..TTL_S).contains(&lease.ttl) { TTL_S - 1 } else { lease.ttl };
                Answer::TimeToLive(lease)
            }
            Request::Leases => {
                let mut listed =
                    anonymous!(leases.lease_leases(LeaseLeasesRequest {}).await?.into_inner());
                listed.leases.sort_by_key(|it| it.id);
                Answer::Leases(listed)
            }
            Request::Alarm(action) => {
                let request = AlarmRequest {
                    action: action.into(),
                    member_id: 7,
                    alarm: AlarmType::Nospace.into(),
                };
                Answer::Alarm(anonymous!(MaintenanceClient::new(self.channel.clone())
                    .alarm(request)
                    .await?
                    .into_inner()))
            }
            Request::Watch(it) => Answer::Watch(anonymous!(self.watches.create(it).await?)),
            Request::Cancel(id) => Answer::Watch(anonymous!(self.watches.cancel(id).await?)),
        })
    }
}

struct Pair {
    sides: [Side; 2],
    /// How often each kind of answer and error has come, and how many events.
    counts: BTreeMap<String, usize>,
}

fn shown(value: &impl Debug) -> String {
    format!("{value:?}").chars().take(SHOWN_CHARACTERS).collect()
}

impl Pair {
    async fn ask(&mut self, request: Request) -> Result<()> {
        // What a watcher is told would otherwise depend on how far it had come.
        if matches!(request, Request::Compact(_) | Request::Cancel(_) | Request::Watch(_)) {
            self.compare_events().await?;
        }
        if matches!(request, Request::Cancel(id) if !self.sides[0].watches.live().contains(&id)) {
            return Ok(());
        }
        let [ours, theirs] = &mut self.sides;
        let (ours, theirs) =
            tokio::try_join!(ours.ask(request.clone()), theirs.ask(request.clone()))?;
        ensure!(
            ours == theirs,
            "the answers differ\n   to: {}\n ours: {}\netcd's: {}",
            shown(&request),
            shown(&ours),
            shown(&theirs)
        );
        let kind = match &ours {
            Answer::Error(_, message) => message.split(" (").next().unwrap_or_default().into(),
            _ => "answers".into(),
        };
        *self.counts.entry(kind).or_default() += 1;
        Ok(())
    }

    async fn compare_events(&mut self) -> Result<()> {
        let [ours, theirs] = &mut self.sides;
        tokio::try_join!(
            ours.watches.catch_up(ours.revision),
            theirs.watches.catch_up(theirs.revision)
        )?;
        let (ours, theirs) = (take(&mut ours.watches.told), take(&mut theirs.watches.told));
        ensure!(
            ours == theirs,
            "the events differ\n ours: {}\netcd's: {}",
            shown(&ours),
            shown(&theirs)
        );
        for told in ours.values() {
            *self.counts.entry("events".into()).or_default() += told.events.len();
            *self.counts.entry("compacted watchers".into()).or_default() +=
                usize::from(told.compacted.is_some());
        }
        Ok(())
    }

    async fn run_seed(&mut self, seed: u64, requests: usize) -> Result<()> {
        let mut it = Generator {
            random: fastrand::Rng::with_seed(seed),
            has_large_values: seed % 8 == 3,
            revision: 1,
        };
        for number in 0..requests {
            let watchers = self.sides[0].watches.live();
            it.revision = self.sides[0].revision;
            let request = match it.random.u8(..100) {
                0..24 => Request::Range(it.range()),
                24..48 => Request::Put(it.put()),
                48..53 => Request::Delete(it.deletion()),
                53..82 => Request::Txn(it.transaction(0)),
                82..84 => Request::Compact(it.near_revision()),
                84..88 => Request::Grant {
                    id: it.lease(),
                    ttl: if it.one_in(10) { i64::MAX } else { TTL_S },
                },
                88..90 => Request::Revoke(it.lease()),
                90 => Request::KeepAlive(it.lease()),
                91..94 => Request::TimeToLive(it.lease()),
                94 => Request::Leases,
                _ if watchers.len() < MOST_WATCHERS => Request::Watch(it.watch()),
                _ => Request::Cancel(watchers[it.random.usize(..watchers.len())]),
            };
            self.ask(request)
                .await
                .with_context(|| format!("in request {number} of seed {seed}"))?;
        }
        self.compare_events().await.with_context(|| format!("at the end of seed {seed}"))
    }

    /// What random requests do not come to.
    async fn run_limits(&mut self) -> Result<()> {
        let put = |bytes| PutRequest {
            key: b"limit".into(),
            value: vec![7; bytes],
            ..Default::default()
        };
        let step = |request| RequestOp { request: Some(request) };
        let reads = |count| {
            vec![
                step(request_op::Request::RequestRange(RangeRequest {
                    key: b"limit".into(),
                    ..Default::default()
                }));
                count
            ]
        };
        let txn = |success| TxnRequest { success, ..Default::default() };
        let nested = |count| {
            Request::Txn(txn([
                reads(99),
                vec![step(request_op::Request::RequestTxn(txn(reads(count))))],
            ]
            .concat()))
        };
        let requests = [
            Request::Txn(txn(reads(128))),
            Request::Txn(txn(reads(129))),
            nested(28),
            nested(29),
            Request::Put(put(1_570_000)),
            Request::Put(put(1_575_000)),
            Request::Put(put(2_100_000)),
            Request::Grant { id: 9, ttl: 0 },
            Request::Revoke(9),
            Request::Alarm(AlarmAction::Activate),
            Request::Alarm(AlarmAction::Get),
            Request::Put(put(1)),
            Request::Txn(txn(vec![step(request_op::Request::RequestPut(put(1)))])),
            Request::Grant { id: 9, ttl: TTL_S },
            Request::Delete(DeleteRangeRequest {
                key: b"limit".into(),
                range_end: Vec::new(),
                prev_kv: true,
            }),
            Request::Alarm(AlarmAction::Deactivate),
            Request::Alarm(AlarmAction::Deactivate),
            Request::Put(put(1)),
        ];
        for request in requests {
            self.ask(request).await.context("at the limits")?;
        }
        self.compare_events().await
    }
}

pub async fn run(addresses: [&str; 2], seeds: std::ops::Range<u64>, requests: usize) -> Result<()> {
    let sides = [Side::open(addresses[0]).await?, Side::open(addresses[1]).await?];
    let mut pair = Pair { sides, counts: BTreeMap::new() };
    for seed in seeds {
        pair.run_seed(seed, requests).await?;
    }
    pair.run_limits().await?;
    pair.counts.iter().for_each(|(kind, count)| println!("{count} {kind}"));
    Ok(())
}
