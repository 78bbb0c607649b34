//! A short way for the most frequent calls. tonic treats each request as a stream, with buffers of its
//! own in both directions, which costs a small call more than the store does.

use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::{stream, StreamExt};
use hidra_etcd_proto::{frame, sole_message};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Frame, Incoming};
use prost::Message;
use tonic::body::Body;
use tonic::Status;

use super::router::{Response, GRPC};

/// One message, and the trailers that say that the call has succeeded.
struct Success(Option<Bytes>, bool);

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
            let mut response =
                Response::new(Body::new(Success(Some(frame(answer.get_ref())), false)));
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(GRPC));
            response
        }
    })
}

impl hyper::body::Body for Success {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Self(message, has_ended) = &mut *self;
        let trailers = || {
            let status = (Status::GRPC_STATUS, HeaderValue::from_static("0"));
            (!std::mem::replace(has_ended, true))
                .then(|| Frame::trailers(HeaderMap::from_iter([status])))
        };
        Poll::Ready(message.take().map(Frame::data).or_else(trailers).map(Ok))
    }
}
