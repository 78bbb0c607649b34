//! Serves one page over HTTP, promptly however many clients idle.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::{spawn_blocking, JoinHandle};

/// One more closes the oldest, so that idle clients can keep nobody out.
const MAX_CONNECTIONS: usize = 256;
const MAX_REQUEST_BYTES: usize = 8 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Scrapes take turns, and one whose connection was closed gives up its turn.
type Page = Arc<Mutex<dyn Fn() -> Result<String> + Send>>;

/// Serves what `page` returns at `/metrics`, for ever.
pub fn serve(
    address: SocketAddr,
    page: impl Fn() -> Result<String> + Send + 'static,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(listen(address, Arc::new(Mutex::new(page))))
}

async fn listen(address: SocketAddr, page: Page) -> Result<()> {
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    note!("serving http://{}/metrics", listener.local_addr()?);
    let mut connections = VecDeque::<JoinHandle<hyper::Result<()>>>::new();
    loop {
        let accepted = listener.accept().await;
        connections.retain(|it| !it.is_finished());
        // An error is a lack of descriptors or memory, or one client's own.
        if accepted.is_err() || connections.len() == MAX_CONNECTIONS {
            connections.pop_front().inspect(JoinHandle::abort);
        }
        let Ok((client, _)) = accepted else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let page = page.clone();
        let service = service_fn(move |request| answer(request, page.clone()));
        let mut server = http1::Builder::new();
        // A client such as `nc` stops sending before it has the answer.
        server.half_close(true).max_buf_size(MAX_REQUEST_BYTES);
        connections.push_back(tokio::spawn(server.serve_connection(TokioIo::new(client), service)));
    }
}

async fn answer(request: Request<Incoming>, page: Page) -> Result<Response<String>> {
    let is_read = [Method::GET, Method::HEAD].contains(request.method());
    let (status, text) = if is_read && request.uri().path() == "/metrics" {
        let page = page.lock_owned().await;
        match spawn_blocking(move || page()).await? {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}\n")),
        }
    } else {
        (StatusCode::NOT_FOUND, "The metrics are at /metrics\n".into())
    };
    Ok(Response::builder()
        .status(status)
        .header(CONTENT_TYPE, prometheus::TEXT_FORMAT)
        .body(text)?)
}
