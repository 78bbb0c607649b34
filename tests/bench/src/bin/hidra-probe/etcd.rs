//! A client of etcd's gRPC interface: one connection, and one thread that never waits between calls.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use prost::Message;
use tokio::runtime::Runtime;

use crate::store::Client;

/// A write that went to a dead leader is never answered, so it is made again after this.
const RETRY: Duration = Duration::from_millis(100);
/// A flag for compression, and the length.
const PREFIX_BYTES: usize = 5;
/// It holds all answers in flight. Otherwise those that are not yet read could keep out the awaited one.
const WINDOW_BYTES: u32 = 4 << 20;

/// `PutRequest`. Without a value, it is a linearizable `RangeRequest` too.
#[derive(Message)]
struct Put {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(message, repeated, tag = "2")]
    pairs: Vec<KeyValue>,
}

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "5")]
    value: String,
}

#[derive(Message)]
struct StatusResponse {
    #[prost(message, required, tag = "1")]
    header: ResponseHeader,
    #[prost(uint64, tag = "4")]
    leader: u64,
}

#[derive(Message)]
struct ResponseHeader {
    #[prost(uint64, tag = "2")]
    member_id: u64,
}

pub struct Etcd {
    runtime: Runtime,
    connection: SendRequest<Bytes>,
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
            let mut builder = h2::client::Builder::new();
            builder.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
            let (connection, driver) = builder.handshake(socket).await?;
            tokio::spawn(driver);
            anyhow::Ok(connection.ready().await?)
        })?;
        Ok(Self { runtime, connection })
    }

    fn begin(&mut self, method: &str, request: &impl Message) -> Result<ResponseFuture> {
        let head = http::Request::post(format!("http://etcd/etcdserverpb.{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        let mut body = [&[0][..], &(request.encoded_len() as u32).to_be_bytes()].concat();
        request.encode_raw(&mut body);
        let (response, mut stream) = self.connection.send_request(head.body(())?, false)?;
        stream.send_data(body.into(), true)?;
        Ok(response)
    }
}

/// A call that fails has no body.
async fn answer<T: Message + Default>(response: ResponseFuture) -> Result<T> {
    let (head, mut stream) = response.await?.into_parts();
    let mut body = Vec::new();
    while let Some(part) = stream.data().await.transpose()? {
        stream.flow_control().release_capacity(part.len())?;
        body.extend(part);
    }
    let failure = || format!("etcd says {:?}", head.headers.get("grpc-message"));
    T::decode(body.get(PREFIX_BYTES..).with_context(failure)?).map_err(anyhow::Error::msg)
}

impl Client for Etcd {
    type Pending = EtcdCall;

    fn begin_write(&mut self, key: &str, value: &str) -> Result<EtcdCall> {
        let request = Put { key: key.into(), value: value.into() };
        Ok(EtcdCall { response: self.begin("KV/Put", &request)? })
    }

    fn begin_read(&mut self, key: &str) -> Result<EtcdCall> {
        let request = Put { key: key.into(), value: String::new() };
        Ok(EtcdCall { response: self.begin("KV/Range", &request)? })
    }

    fn finish(&mut self, EtcdCall { response }: EtcdCall) -> Result<Option<String>> {
        let RangeResponse { mut pairs } = self.runtime.block_on(answer(response))?;
        Ok(pairs.pop().map(|pair| pair.value))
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
        let response = self.begin("Maintenance/Status", &())?;
        let StatusResponse { header, leader } = self.runtime.block_on(answer(response))?;
        Ok(header.member_id == leader)
    }
}
