//! A client of etcd's gRPC interface: one connection, and one thread that never waits between calls.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use bytes::{Bytes, BytesMut};
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use hidra_etcd_proto::watch_request::RequestUnion;
use hidra_etcd_proto::*;
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderValue, Uri};
use prost::Message;
use tokio::runtime::Runtime;

use crate::store::Client;

/// A write that went to a dead leader is never answered, so it is made again after this.
const RETRY: Duration = Duration::from_millis(100);

/// It holds all answers in flight. Otherwise those that are not yet read could keep out the awaited one.
const WINDOW_BYTES: u32 = 4 << 20;
const WATCH_STREAMS: usize = 10;

static PUT: LazyLock<Uri> = LazyLock::new(|| method("KV/Put"));
static RANGE: LazyLock<Uri> = LazyLock::new(|| method("KV/Range"));

fn method(name: &str) -> Uri {
    format!("http://etcd/etcdserverpb.{name}").parse().expect("the name is valid")
}

pub struct Etcd {
    runtime: Runtime,
    connection: SendRequest<Bytes>,
    watches: Vec<Watches>,
}

/// A stream with some watchers.
struct Watches {
    _requests: SendStream<Bytes>,
    responses: RecvStream,
    buffer: BytesMut,
    count: usize,
}

pub struct EtcdCall {
    response: ResponseFuture,
}

impl Etcd {
    pub fn connect(address: SocketAddr) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connection = runtime.block_on(async {
            let socket = loop {
                match tokio::net::TcpStream::connect(address).await {
                    Ok(socket) => break socket,
                    Err(_) => tokio::time::sleep(RETRY).await,
                }
            };
            socket.set_nodelay(true)?;
            let (connection, driver) = h2::client::Builder::new()
                .initial_window_size(WINDOW_BYTES)
                .initial_connection_window_size(WINDOW_BYTES)
                .handshake(socket)
                .await?;
            tokio::spawn(driver);
            anyhow::Ok(connection.ready().await?)
        })?;
        Ok(Self { runtime, connection, watches: Vec::new() })
    }

    fn open(&mut self, method: &Uri) -> Result<(ResponseFuture, SendStream<Bytes>)> {
        let head = http::Request::post(method)
            .header(CONTENT_TYPE, HeaderValue::from_static("application/grpc"))
            .header(TE, HeaderValue::from_static("trailers"));
        Ok(self.connection.send_request(head.body(())?, false)?)
    }

    fn begin(&mut self, method: &Uri, request: &impl Message) -> Result<ResponseFuture> {
        let (response, mut stream) = self.open(method)?;
        stream.send_data(frame(request), true)?;
        Ok(response)
    }
}

impl Watches {
    /// Reads one response for each watcher, which must have so many events.
    async fn await_each(&mut self, events: usize) -> Result<()> {
        for _ in 0..self.count {
            let message = loop {
                if let Some(message) = unframe(&mut self.buffer) {
                    break message;
                }
                let part = self.responses.data().await.context("the watch has ended")??;
                self.responses.flow_control().release_capacity(part.len())?;
                self.buffer.extend_from_slice(&part);
            };
            let response = WatchResponse::decode(message)?;
            ensure!(response.events.len() == events && !response.canceled, "{response:?}");
        }
        Ok(())
    }
}

/// A call that fails has no body.
async fn answer<T: Message + Default>(response: ResponseFuture) -> Result<T> {
    let (head, mut stream) = response.await?.into_parts();
    let mut body = BytesMut::new();
    while let Some(part) = stream.data().await.transpose()? {
        stream.flow_control().release_capacity(part.len())?;
        body.extend_from_slice(&part);
    }
    let failure = || format!("etcd says {:?}", head.headers.get("grpc-message"));
    T::decode(unframe(&mut body).with_context(failure)?).map_err(anyhow::Error::msg)
}

impl Client for Etcd {
    type Pending = EtcdCall;

    fn begin_write(&mut self, key: &str, value: &str) -> Result<EtcdCall> {
        let request = PutRequest { key: key.into(), value: value.into(), ..Default::default() };
        Ok(EtcdCall { response: self.begin(&PUT, &request)? })
    }

    fn begin_read(&mut self, key: &str) -> Result<EtcdCall> {
        let request = RangeRequest { key: key.into(), ..Default::default() };
        Ok(EtcdCall { response: self.begin(&RANGE, &request)? })
    }

    fn finish(&mut self, EtcdCall { response }: EtcdCall) -> Result<Option<String>> {
        // A put's answer is a range's without entries.
        let RangeResponse { mut kvs, .. } = self.runtime.block_on(answer(response))?;
        Ok(kvs.pop().map(|it| String::from_utf8(it.value)).transpose()?)
    }

    fn watch(&mut self, key: &str, watchers: usize) -> Result<()> {
        let create = WatchCreateRequest { key: key.into(), ..Default::default() };
        let request =
            frame(&WatchRequest { request_union: Some(RequestUnion::CreateRequest(create)) });
        for _ in 0..WATCH_STREAMS {
            let ((response, mut requests), count) =
                (self.open(&method("Watch/Watch"))?, watchers / WATCH_STREAMS);
            requests.send_data(request.repeat(count).into(), false)?;
            let responses = self.runtime.block_on(response)?.into_body();
            let mut watches =
                Watches { _requests: requests, responses, buffer: BytesMut::new(), count };
            self.runtime.block_on(watches.await_each(0))?;
            self.watches.push(watches);
        }
        Ok(())
    }

    fn await_events(&mut self) -> Result<()> {
        self.watches.iter_mut().try_for_each(|it| self.runtime.block_on(it.await_each(1)))
    }

    fn write_persistently(&mut self, key: &str, value: &str) -> Result<()> {
        // An earlier attempt still counts, since on guests a write can outlast the time to retry.
        let mut attempts = tokio::task::JoinSet::new();
        loop {
            let attempt = answer::<()>(self.begin_write(key, value)?.response);
            attempts.spawn_on(attempt, self.runtime.handle());
            let next = async { tokio::time::timeout(RETRY, attempts.join_next()).await };
            if let Ok(Some(Ok(Ok(())))) = self.runtime.block_on(next) {
                return Ok(());
            }
        }
    }

    fn is_beside_leader(&mut self) -> Result<bool> {
        let response = self.begin(&method("Maintenance/Status"), &())?;
        let StatusResponse { header, leader, .. } = self.runtime.block_on(answer(response))?;
        Ok(header.is_some_and(|it| it.member_id == leader))
    }
}
