//! A short way for the most frequent calls. tonic treats each request as a stream, with buffers of its
//! own in both directions, which costs a small call more than the store does.

use std::future::Future;

use futures_util::{stream, StreamExt};
use hidra_etcd_proto::{frame, sole_message};
use http::{HeaderMap, HeaderValue};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Frame, Incoming};
use prost::Message;
use tonic::body::Body;
use tonic::Status;

use super::router::{with_body, Response, GRPC};

/// Answers a request that has come in one piece and is valid. Any other is returned, for tonic.
pub async fn call<T: Message + Default, A: Message, F>(
    mut body: Incoming,
    method: impl FnOnce(tonic::Request<T>) -> F,
) -> Result<Response, Body>
where
    F: Future<Output = Result<tonic::Response<A>, Status>>,
{
    let first = body.frame().await;
    let piece = first.as_ref().and_then(|it| it.as_ref().ok()?.data_ref());
    let Some(request) = piece.and_then(|it| T::decode(sole_message(it)?).ok()) else {
        return Err(Body::new(StreamBody::new(stream::iter(first).chain(BodyStream::new(body)))));
    };
    drop(first);
    Ok(match method(tonic::Request::new(request)).await {
        Err(status) => status.into_http(),
        Ok(answer) => {
            let success =
                HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
            let frames = [Frame::data(frame(answer.get_ref())), Frame::trailers(success)];
            with_body(GRPC, Body::new(StreamBody::new(stream::iter(frames).map(Ok::<_, Status>))))
        }
    })
}
