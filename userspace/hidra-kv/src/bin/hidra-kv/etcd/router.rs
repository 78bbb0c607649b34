//! Which part of the gateway answers an HTTP request.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use hidra_etcd_proto::cluster_server::ClusterServer;
use hidra_etcd_proto::kv_server::{Kv, KvServer};
use hidra_etcd_proto::lease_server::LeaseServer;
use hidra_etcd_proto::maintenance_server::MaintenanceServer;
use hidra_etcd_proto::watch_server::WatchServer;
use http::header::{CONTENT_TYPE, ORIGIN};
use http::{HeaderValue, Method, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::{Code, Status};

use super::json::Transcoder;
use super::{unary, Gateway};

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;

pub const GRPC: &str = "application/grpc";
pub const JSON: &str = "application/json";

pub struct Router {
    gateway: Arc<Gateway>,
    transcoder: Transcoder,
}

pub fn respond(status: StatusCode, content_type: &'static str, text: String) -> Response {
    let mut response = with_body(content_type, Body::new(Full::new(Bytes::from(text))));
    *response.status_mut() = status;
    response
}

pub fn with_body(content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn refuse(status: StatusCode, text: &str) -> Response {
    respond(status, "text/plain", format!("{text}\n"))
}

impl Router {
    pub fn new(gateway: Arc<Gateway>) -> Result<Self> {
        Ok(Self { transcoder: Transcoder::new(gateway.args.max_message_bytes())?, gateway })
    }

    pub async fn route(&self, request: http::Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        // Any web page can have a browser post to a port on loopback.
        if head.headers.contains_key(ORIGIN) {
            return refuse(StatusCode::FORBIDDEN, "requests from web pages are refused");
        }
        let content_type = head.headers.get(CONTENT_TYPE);
        if !content_type.is_some_and(|it| it.as_bytes().starts_with(GRPC.as_bytes())) {
            return Box::pin(self.plain(Request::from_parts(head, Body::new(body)))).await;
        }
        let gateway = self.gateway.clone();
        let answered = match head.uri.path() {
            "/etcdserverpb.KV/Range" => unary::call(body, |it| gateway.range(it)).await,
            "/etcdserverpb.KV/Put" => unary::call(body, |it| gateway.put(it)).await,
            _ => Err(Body::new(body)),
        };
        match answered {
            Ok(response) => response,
            Err(body) => Box::pin(self.grpc(Request::from_parts(head, body))).await,
        }
    }

    async fn plain(&self, request: Request) -> Response {
        let uri = request.uri().clone();
        match (self.transcoder.method(uri.path()), request.method()) {
            (Some(method), &Method::POST) => {
                self.transcoder.call(method, request, |it| self.grpc(it)).await
            }
            (None, &Method::GET | &Method::HEAD) => {
                let response = self.gateway.probe(uri.path(), uri.query().unwrap_or("")).await;
                response.unwrap_or_else(|| refuse(StatusCode::NOT_FOUND, "Not Found"))
            }
            (Some(_), _) => refuse(StatusCode::METHOD_NOT_ALLOWED, "Method Not Allowed"),
            (None, _) => refuse(StatusCode::NOT_FOUND, "Not Found"),
        }
    }

    async fn grpc(&self, request: Request) -> Response {
        let (gateway, uri) = (self.gateway.clone(), request.uri().clone());
        let limit = gateway.args.max_message_bytes();
        macro_rules! by {
            ($server:ident) => {
                $server::from_arc(gateway).max_decoding_message_size(limit).call(request)
            };
        }
        let Ok(response) = match uri.path().split('/').nth(1) {
            Some("etcdserverpb.KV") => by!(KvServer),
            Some("etcdserverpb.Watch") => by!(WatchServer),
            Some("etcdserverpb.Lease") => by!(LeaseServer),
            Some("etcdserverpb.Cluster") => by!(ClusterServer),
            // It knows no other service's methods either.
            _ => by!(MaintenanceServer),
        }
        .await;
        let Some(status) = Status::from_header_map(response.headers()) else { return response };
        // These two are tonic's own errors.
        match (
            status.code(),
            status.message().strip_prefix("Error, decoded message length too large: "),
        ) {
            (Code::Unimplemented, _) => Status::unimplemented(format!(
                "hidra-kv does not offer {}; its page etcd.md says what to use instead",
                uri.path()
            ))
            .into_http(),
            (Code::OutOfRange, Some(sizes)) => {
                let size = sizes.split(' ').nth(1).unwrap_or_default();
                Status::resource_exhausted(format!(
                    "grpc: received message larger than max ({size} vs. {limit})"
                ))
                .into_http()
            }
            _ => response,
        }
    }
}
