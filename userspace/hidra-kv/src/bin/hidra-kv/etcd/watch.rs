//! The service Watch. A stream makes its next response only when the client has room for it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{stream, FutureExt, StreamExt};
use hidra_etcd_proto::watch_create_request::FilterType;
use hidra_etcd_proto::watch_request::RequestUnion;
use hidra_etcd_proto::watch_server::Watch;
use hidra_etcd_proto::{WatchCreateRequest, WatchRequest, WatchResponse};
use hidra_kv::store::ChangesError;
use hidra_kv::{Batch, Compacted, Event, Feed, KeyRange};
use prost::Message;
use tokio::sync::Notify;
use tokio::time::{interval_at, sleep, sleep_until, Instant, Interval, MissedTickBehavior};
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use super::errors::NO_LEADER;
use super::hub::{StreamId, WatchId, Work};
use super::{messages, Gateway};

/// The feed's wait for a write ends after this, and so shows whether there is still a quorum.
const FEED_PATIENCE: Duration = Duration::from_secs(1);
/// The pause after an error, and after an empty answer that did not wait.
const PAUSE: Duration = Duration::from_millis(20);
/// The id of a response that is for no watcher, or for all.
const NO_ID: WatchId = -1;

struct Options {
    wants_puts: bool,
    wants_deletes: bool,
    wants_previous: bool,
    wants_fragments: bool,
    wants_progress: bool,
    /// Whether it has had no event since progress was last due.
    is_quiet: bool,
}

struct WatchStream {
    gateway: Arc<Gateway>,
    id: StreamId,
    wake: Arc<Notify>,
    needs_leader: bool,
    /// It ends when the client has no more to say, and the watchers go on.
    requests: stream::Fuse<Streaming<WatchRequest>>,
    watchers: HashMap<WatchId, Options>,
    next_id: WatchId,
    progress_timer: Interval,
    responses: VecDeque<WatchResponse>,
}

#[tonic::async_trait]
impl Watch for Gateway {
    async fn watch(
        self: Arc<Self>,
        request: Request<Streaming<WatchRequest>>,
    ) -> Result<Response<BoxStream<WatchResponse>>, Status> {
        let needs_leader = request.metadata().get("hasleader").is_some_and(|it| it == "true");
        let ((id, wake), period) =
            (self.hub.lock().open(needs_leader), self.args.watch_progress_notify_interval);
        let mut progress_timer = interval_at(Instant::now() + period, period);
        progress_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (requests, (watchers, responses)) = (request.into_inner().fuse(), Default::default());
        let stream = WatchStream {
            gateway: self,
            id,
            wake,
            needs_leader,
            requests,
            watchers,
            next_id: 0,
            progress_timer,
            responses,
        };
        let responses =
            stream::try_unfold(stream, |mut it| async { Ok(Some((it.next().await?, it))) });
        Ok(Response::new(responses.boxed()))
    }
}

impl Gateway {
    /// Follows the store while there is a watcher.
    pub(super) async fn feed_hub(&self) {
        let mut following: Option<Feed> = None;
        loop {
            let Some(head) = self.hub.lock().head() else {
                self.hub_started.notified().await;
                continue;
            };
            following.take_if(|feed| feed.next_revision() != head);
            let feed = following.get_or_insert_with(|| Feed::new(KeyRange::prefix(""), head, true));
            let began = Instant::now();
            let fed = self
                .connection
                .attempt(|store| async move { feed.next(&store, FEED_PATIENCE).await })
                .await;
            match fed {
                Ok(Ok(batch)) if batch.next_revision > head => {
                    self.hub.lock().feed(head, batch);
                }
                Ok(Ok(_)) => sleep_until(began + PAUSE).await,
                Ok(Err(ChangesError::Compacted(Compacted { revision }))) => {
                    self.hub.lock().skip(head, revision)
                }
                Err(status) => {
                    if status.message() == NO_LEADER {
                        self.hub.lock().end(&status, false);
                    }
                    sleep(PAUSE).await;
                }
            }
        }
    }
}

impl WatchStream {
    async fn next(&mut self) -> Result<WatchResponse, Status> {
        loop {
            if let Some(response) = self.responses.pop_front() {
                return Ok(response);
            }
            // A watcher that is far behind must not keep the client's requests, or other clients, waiting.
            tokio::task::coop::consume_budget().await;
            if let Some(Some(request)) = self.requests.next().now_or_never() {
                self.handle(request?).await?;
            } else if !self.work().await? {
                tokio::select! {
                    Some(request) = self.requests.next() => self.handle(request?).await?,
                    () = self.wake.notified() => {}
                    _ = self.progress_timer.tick() => self.tell_progress(),
                }
            }
        }
    }

    async fn handle(&mut self, request: WatchRequest) -> Result<(), Status> {
        match request.request_union {
            Some(RequestUnion::CreateRequest(request)) => self.create(request).await?,
            Some(RequestUnion::CancelRequest(request))
                if self.watchers.contains_key(&request.watch_id) =>
            {
                self.watchers.remove(&request.watch_id);
                let head = self.gateway.hub.lock().head();
                self.gateway.hub.lock().remove(self.id, request.watch_id);
                let revision = match head {
                    Some(head) => head - 1,
                    None => self.summary().await?.revision,
                };
                self.responses.push_back(WatchResponse {
                    canceled: true,
                    ..self.response(request.watch_id, revision)
                });
            }
            Some(RequestUnion::ProgressRequest(_)) => {
                let revision = self.summary().await?.revision;
                self.gateway.hub.lock().want_progress(self.id, revision);
            }
            _ => {}
        }
        Ok(())
    }

    async fn create(&mut self, request: WatchCreateRequest) -> Result<(), Status> {
        let has_filter = |filter| request.filters().any(|it| it == filter);
        let options = Options {
            wants_puts: !has_filter(FilterType::Noput),
            wants_deletes: !has_filter(FilterType::Nodelete),
            wants_previous: request.prev_kv,
            wants_fragments: request.fragment,
            wants_progress: request.progress_notify,
            is_quiet: true,
        };
        let keys = KeyRange {
            start: if request.key.is_empty() { vec![0] } else { request.key },
            end: request.range_end,
        };
        let summary = self.summary().await?;
        let refusal = match request.watch_id {
            _ if !keys.contains(&keys.start) => Some("mvcc: watcher range is empty"),
            0 => None,
            id => self
                .watchers
                .contains_key(&id)
                .then_some("mvcc: duplicate watch ID provided on the WatchStream"),
        };
        let created = WatchResponse { created: true, ..self.response(NO_ID, summary.revision) };
        if let Some(reason) = refusal {
            self.responses.push_back(WatchResponse {
                canceled: true,
                cancel_reason: reason.into(),
                ..created
            });
            return Ok(());
        }
        let id = if request.watch_id == 0 { self.choose_id() } else { request.watch_id };
        let start =
            if request.start_revision == 0 { summary.revision + 1 } else { request.start_revision };
        self.watchers.insert(id, options);
        self.gateway.hub.lock().add(
            (self.id, id),
            keys,
            start,
            (summary.revision, summary.compacted),
        );
        self.gateway.hub_started.notify_one();
        self.responses.push_back(WatchResponse { watch_id: id, ..created });
        Ok(())
    }

    fn choose_id(&mut self) -> WatchId {
        let id = (self.next_id..).find(|id| !self.watchers.contains_key(id)).expect("one is free");
        self.next_id = id + 1;
        id
    }

    /// Says whether there was any.
    async fn work(&mut self) -> Result<bool, Status> {
        let gateway = self.gateway.clone();
        let (id, keys, from) = match gateway.hub.lock().work(self.id) {
            None => return Ok(false),
            Some(Work::End(status)) => return Err(status),
            Some(Work::Send { id, events, next }) => {
                self.send(id, events, next);
                return Ok(true);
            }
            Some(Work::Progress(revision)) => {
                self.responses.push_back(self.response(NO_ID, revision));
                return Ok(true);
            }
            Some(Work::CatchUp { id, keys, from }) => (id, keys, from),
        };
        let mut feed = Feed::new(keys, from, self.watchers[&id].wants_previous);
        match gateway
            .connection
            .attempt(|store| async move { feed.next(&store, Duration::ZERO).await })
            .await
        {
            Ok(Ok(batch)) => {
                gateway.hub.lock().caught_up(self.id, id, &batch);
                let Batch { events, next_revision } = batch;
                self.send(id, &events, next_revision);
            }
            Ok(Err(ChangesError::Compacted(Compacted { revision }))) => {
                // Its id stays taken until the client cancels it.
                gateway.hub.lock().remove(self.id, id);
                self.responses.push_back(WatchResponse {
                    canceled: true,
                    compact_revision: revision,
                    ..self.response(id, 0)
                });
            }
            Err(status) => self.outlast(status).await?,
        }
        Ok(true)
    }

    fn send<'a>(&mut self, id: WatchId, events: impl IntoIterator<Item = &'a Event>, next: i64) {
        let mut response = self.response(id, next - 1);
        let Some(options) = self.watchers.get_mut(&id) else { return };
        let is_wanted = |it: &&Event| {
            if it.entry.is_deleted() {
                options.wants_deletes
            } else {
                options.wants_puts
            }
        };
        let mut bytes = 0;
        for event in events
            .into_iter()
            .filter(is_wanted)
            .map(|it| messages::event(it, options.wants_previous))
        {
            let size = if options.wants_fragments { event.encoded_len() } else { 0 };
            if bytes > 0 && bytes + size > self.gateway.args.max_request_bytes {
                let events = std::mem::take(&mut response.events);
                self.responses.push_back(WatchResponse {
                    events,
                    fragment: true,
                    ..response.clone()
                });
                bytes = 0;
            }
            bytes += size;
            response.events.push(event);
        }
        options.is_quiet &= response.events.is_empty();
        self.responses.extend((!response.events.is_empty()).then_some(response));
    }

    fn tell_progress(&mut self) {
        let mut due = Vec::new();
        for (&id, options) in self.watchers.iter_mut().filter(|(_, it)| it.wants_progress) {
            due.extend(std::mem::replace(&mut options.is_quiet, true).then_some(id));
        }
        for id in due {
            let revision = self.gateway.hub.lock().progress_of(self.id, id);
            self.responses.extend(revision.map(|revision| self.response(id, revision)));
        }
    }

    async fn summary(&mut self) -> Result<hidra_kv::Summary, Status> {
        loop {
            match self.gateway.summary().await {
                Ok(summary) => return Ok(summary),
                Err(status) => self.outlast(status).await?,
            }
        }
    }

    /// A stream waits for the store, unless it has asked to be told that there is no leader.
    async fn outlast(&mut self, status: Status) -> Result<(), Status> {
        if self.needs_leader && status.message() == NO_LEADER {
            return Err(status);
        }
        sleep(PAUSE).await;
        Ok(())
    }

    fn response(&self, watch_id: WatchId, revision: i64) -> WatchResponse {
        WatchResponse {
            header: self.gateway.header(revision),
            watch_id,
            ..WatchResponse::default()
        }
    }
}

impl Drop for WatchStream {
    fn drop(&mut self) {
        self.gateway.hub.lock().close(self.id);
    }
}
