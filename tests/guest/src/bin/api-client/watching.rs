//! One stream of watches, and what each watcher has been told.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use futures_util::stream;
use hidra_etcd_proto::watch_client::WatchClient;
use hidra_etcd_proto::watch_request::RequestUnion;
use hidra_etcd_proto::*;
use tokio::sync::mpsc;
use tokio::time::{timeout, Instant};
use tonic::transport::Channel;
use tonic::Streaming;

const PATIENCE: Duration = Duration::from_secs(60);
/// etcd ignores a request for progress while a watcher is behind, so it is made again after this.
const PROGRESS_RETRY: Duration = Duration::from_millis(30);

/// What a watcher has been told, however that was divided into responses.
#[derive(Debug, Default, PartialEq)]
pub struct Told {
    pub events: Vec<Event>,
    pub compacted: Option<i64>,
}

pub struct Watches {
    requests: mpsc::UnboundedSender<WatchRequest>,
    responses: Streaming<WatchResponse>,
    pub told: BTreeMap<i64, Told>,
    /// The last revision that each has had whole.
    whole: BTreeMap<i64, i64>,
}

impl Watches {
    pub async fn open(channel: Channel) -> Result<Self> {
        let (requests, mut queue) = mpsc::unbounded_channel();
        // etcd sends its headers only with its first response, so that of a refusal starts the stream.
        let refused =
            WatchCreateRequest { key: b"b".into(), range_end: b"a".into(), ..Default::default() };
        requests
            .send(WatchRequest { request_union: Some(RequestUnion::CreateRequest(refused)) })?;
        let mut client = WatchClient::new(channel).max_decoding_message_size(usize::MAX);
        let responses = client
            .watch(stream::poll_fn(move |context| queue.poll_recv(context)))
            .await?
            .into_inner();
        let mut watches =
            Self { requests, responses, told: BTreeMap::new(), whole: BTreeMap::new() };
        watches.next_where(|it| it.created).await.map(|_| watches)
    }

    pub fn live(&self) -> Vec<i64> {
        self.whole.keys().copied().collect()
    }

    pub async fn create(&mut self, request: WatchCreateRequest) -> Result<WatchResponse> {
        self.send(RequestUnion::CreateRequest(request))?;
        let created = self.next_where(|it| it.created).await?;
        self.whole.extend((!created.canceled).then_some((created.watch_id, 0)));
        Ok(created)
    }

    pub async fn cancel(&mut self, watch_id: i64) -> Result<WatchResponse> {
        self.send(RequestUnion::CancelRequest(WatchCancelRequest { watch_id }))?;
        self.whole.remove(&watch_id);
        self.next_where(|it| it.canceled && it.compact_revision == 0).await
    }

    /// Reads until the store says that all watchers have had all up to a revision.
    pub async fn catch_up(&mut self, revision: i64) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !self.whole.is_empty() {
            ensure!(Instant::now() < deadline, "the watches do not come to revision {revision}");
            if let Some(id) = self
                .live()
                .into_iter()
                .find(|id| self.told.get(id).is_some_and(|it| it.compacted.is_some()))
            {
                self.cancel(id).await?;
                continue;
            }
            self.send(RequestUnion::ProgressRequest(WatchProgressRequest {}))?;
            let is_progress = |it: &WatchResponse| {
                it.watch_id == -1 && it.header.is_some_and(|it| it.revision >= revision)
            };
            if let Ok(progress) = timeout(PROGRESS_RETRY, self.next_where(is_progress)).await {
                progress?;
                if self
                    .live()
                    .iter()
                    .all(|id| self.told.get(id).is_none_or(|it| it.compacted.is_none()))
                {
                    break;
                }
            }
        }
        Ok(())
    }

    fn send(&self, request: RequestUnion) -> Result<()> {
        Ok(self.requests.send(WatchRequest { request_union: Some(request) })?)
    }

    async fn next_where(
        &mut self,
        is_wanted: impl Fn(&WatchResponse) -> bool,
    ) -> Result<WatchResponse> {
        loop {
            let response = timeout(PATIENCE, self.responses.message())
                .await??
                .context("the stream has ended")?;
            if is_wanted(&response) {
                return Ok(response);
            }
            let revisions = Vec::from_iter(
                response.events.iter().filter_map(|it| Some(it.kv.as_ref()?.mod_revision)),
            );
            if let Some(&last) = revisions.last() {
                let whole =
                    self.whole.get_mut(&response.watch_id).context("an event is for no watcher")?;
                ensure!(revisions[0] > *whole, "revision {} is split or repeated", revisions[0]);
                *whole = if response.fragment { *whole } else { last };
                self.told.entry(response.watch_id).or_default().events.extend(response.events);
            } else if response.compact_revision != 0 {
                ensure!(response.canceled, "a compacted watcher is not cancelled");
                self.told.entry(response.watch_id).or_default().compacted =
                    Some(response.compact_revision);
            }
        }
    }
}
