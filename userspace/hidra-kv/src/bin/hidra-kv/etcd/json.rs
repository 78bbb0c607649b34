//! The JSON gateway. It turns a request into a gRPC call by the definitions, which also have its paths.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::Future;

use anyhow::{Context, Result};
use bytes::{Buf, Bytes, BytesMut};
use futures_util::{stream, Stream, StreamExt};
use hidra_etcd_proto::{frame, unframe};
use http::header::CONTENT_TYPE;
use http::StatusCode;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use prost_reflect::{
    DescriptorPool, DeserializeOptions, DynamicMessage, MessageDescriptor, MethodDescriptor,
    SerializeOptions,
};
use serde_json::{json, Deserializer, Value};
use tonic::body::Body;
use tonic::{Code, Status};

use super::errors::too_large;
use super::router::{respond, with_body, Request, Response, GRPC, JSON};

pub struct Transcoder {
    methods: HashMap<String, MethodDescriptor>,
    max_json_bytes: usize,
}

/// A body, and what has come of it and is not yet used.
struct Reader {
    body: Body,
    buffer: BytesMut,
    message: MessageDescriptor,
}

impl Transcoder {
    pub fn new(max_message_bytes: usize) -> Result<Self> {
        let pool = DescriptorPool::decode(hidra_etcd_proto::DESCRIPTORS)?;
        let binding = pool
            .get_extension_by_name("google.api.http")
            .context("the definitions have no paths")?;
        let mut methods = HashMap::new();
        for method in pool.services().flat_map(|it| Vec::from_iter(it.methods())) {
            let rule = serde_json::to_value(method.options().get_extension(&binding).as_message())?;
            let rules = rule["additionalBindings"].as_array().into_iter().flatten().chain([&rule]);
            methods.extend(
                rules
                    .filter_map(|it| it["post"].as_str())
                    .map(|path| (path.into(), method.clone())),
            );
        }
        // Base64 takes a third more.
        Ok(Self { methods, max_json_bytes: 2 * max_message_bytes })
    }

    pub fn method(&self, path: &str) -> Option<&MethodDescriptor> {
        self.methods.get(&path.replacen("/v3beta/", "/v3/", 1))
    }

    pub async fn call<F: Future<Output = Response>>(
        &self,
        method: &MethodDescriptor,
        request: Request,
        grpc: impl FnOnce(Request) -> F,
    ) -> Response {
        let (head, body) = request.into_parts();
        let mut reader = Reader { body, buffer: BytesMut::new(), message: method.input() };
        let limit = self.max_json_bytes;
        let first = match reader.next_json(limit).await {
            Ok(first) => first.unwrap_or_else(|| frame(&())),
            Err(status) => return failure(&status),
        };
        let rest = stream::try_unfold(reader, move |mut it| async move {
            Ok::<_, Status>(it.next_json(limit).await?.map(|next| (next, it)))
        });
        let messages = stream::iter([Ok(first)])
            .chain(rest)
            .take(if method.is_client_streaming() { usize::MAX } else { 1 });
        let mut request = http::Request::post(format!(
            "/{}/{}",
            method.parent_service().full_name(),
            method.name()
        ))
        .header(CONTENT_TYPE, GRPC);
        if let Some(value) = head.headers.get("grpc-metadata-hasleader") {
            request = request.header("hasleader", value);
        }
        let response =
            grpc(request.body(body_of(messages)).expect("the path and the headers are valid"))
                .await;
        if let Some(status) = Status::from_header_map(response.headers()) {
            return failure(&status);
        }
        let mut reader = Reader {
            body: response.into_body(),
            buffer: BytesMut::new(),
            message: method.output(),
        };
        // An error in place of a stream's first message must have its status too.
        match reader.next_grpc().await {
            Ok(Some(first)) if method.is_server_streaming() => stream_of(first, reader),
            Ok(message) => respond(StatusCode::OK, JSON, message.unwrap_or_default()),
            Err(status) => failure(&status),
        }
    }
}

impl Reader {
    /// Reads a value of JSON, and returns it as gRPC has it.
    async fn next_json(&mut self, limit: usize) -> Result<Option<Bytes>, Status> {
        let (mut has_ended, mut may_be_whole) = (false, !self.buffer.is_empty());
        loop {
            let mut values = Deserializer::from_slice(&self.buffer).into_iter::<Value>();
            match (may_be_whole || has_ended).then(|| values.next()).flatten() {
                Some(Ok(value)) => {
                    let length = values.byte_offset();
                    self.buffer.advance(length);
                    let options = DeserializeOptions::new().deny_unknown_fields(false);
                    let message = DynamicMessage::deserialize_with_options(
                        self.message.clone(),
                        value,
                        &options,
                    );
                    return Ok(Some(frame(
                        &message.map_err(|it| Status::invalid_argument(it.to_string()))?,
                    )));
                }
                Some(Err(error)) if has_ended || !error.is_eof() => {
                    return Err(Status::invalid_argument(error.to_string()))
                }
                None if has_ended => return Ok(None),
                _ if self.buffer.len() > limit => return Err(too_large()),
                _ => {}
            }
            let data = self.body.frame().await.transpose()?.and_then(|it| it.into_data().ok());
            // A long value comes in many parts, and is not parsed again for each.
            (has_ended, may_be_whole) =
                (data.is_none(), data.as_ref().is_some_and(|it| it.contains(&b'}')));
            self.buffer.extend_from_slice(&data.unwrap_or_default());
        }
    }

    /// Reads a message of gRPC, and returns it as JSON.
    async fn next_grpc(&mut self) -> Result<Option<String>, Status> {
        loop {
            if let Some(bytes) = unframe(&mut self.buffer) {
                return to_json(self.message.clone(), bytes)
                    .map(Some)
                    .map_err(|it| Status::internal(it.to_string()));
            }
            match self.body.frame().await.transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => self.buffer.extend_from_slice(&data),
                Some(Err(trailers)) => {
                    let status = trailers.trailers_ref().and_then(Status::from_header_map);
                    return status.filter(|it| it.code() != Code::Ok).map_or(Ok(None), Err);
                }
                None => return Ok(None),
            }
        }
    }
}

fn to_json(descriptor: MessageDescriptor, bytes: Bytes) -> Result<String> {
    let (mut text, options) = (
        serde_json::Serializer::new(Vec::new()),
        SerializeOptions::new().use_proto_field_name(true),
    );
    DynamicMessage::decode(descriptor, bytes)?.serialize_with_options(&mut text, &options)?;
    Ok(String::from_utf8(text.into_inner())?)
}

fn body_of<E: Into<Box<dyn std::error::Error + Send + Sync>> + 'static>(
    parts: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
) -> Body {
    Body::new(StreamBody::new(parts.map(|part| part.map(Frame::data))))
}

/// One line for each message, and a last one for an error.
fn stream_of(first: String, reader: Reader) -> Response {
    let line = |message| format!("{{\"result\":{message}}}\n");
    let rest = stream::unfold(Some(reader), move |reader| async move {
        let mut reader = reader?;
        Some(match reader.next_grpc().await {
            Ok(message) => (line(message?), Some(reader)),
            Err(status) => {
                let (code, http) = (status.code() as i32, http_status(status.code()));
                let error = json!({
                    "grpc_code": code, "code": code, "message": status.message(),
                    "http_code": http.as_u16(), "http_status": http.canonical_reason(),
                });
                (format!("{}\n", json!({ "error": error })), None)
            }
        })
    });
    let lines = stream::iter([line(first)]).chain(rest);
    with_body(JSON, body_of(lines.map(|line| Ok::<_, Infallible>(line.into()))))
}

/// Some clients read `error`, and others `message`.
fn failure(status: &Status) -> Response {
    let error = json!({ "error": status.message(), "code": status.code() as i32, "message": status.message() });
    respond(http_status(status.code()), JSON, error.to_string())
}

fn http_status(code: Code) -> StatusCode {
    match code {
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => {
            StatusCode::BAD_REQUEST
        }
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
