//! Serves one page over HTTP, promptly however many clients idle.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::{spawn_blocking, JoinHandle};

/// One more closes the oldest idle one, so that idle clients can keep nobody out.
const MAX_CONNECTIONS: usize = 256;
const MAX_REQUEST_BYTES: usize = 8 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

type Answer = (StatusCode, String);

/// Renders the page for one request at a time. Requests that waited together share one answer.
struct Page {
    render: Box<dyn Fn() -> Result<String> + Send>,
    /// The latest answer, and when its rendering began.
    latest: Option<(Instant, Answer)>,
}

struct Connection {
    task: JoinHandle<hyper::Result<()>>,
    is_busy: Arc<AtomicBool>,
}

/// Serves what `render` returns at `/metrics`, for ever.
pub fn serve(
    address: SocketAddr,
    render: impl Fn() -> Result<String> + Send + 'static,
) -> Result<()> {
    let page = Page { render: Box::new(render), latest: None };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(listen(address, Arc::new(Mutex::new(page))))
}

async fn listen(address: SocketAddr, page: Arc<Mutex<Page>>) -> Result<()> {
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    note!("serving http://{}/metrics", listener.local_addr()?);
    let mut connections = VecDeque::<Connection>::new();
    loop {
        let accepted = listener.accept().await;
        connections.retain(|it| !it.task.is_finished());
        // An error is a lack of descriptors or memory, or one client's own.
        if accepted.is_err() || connections.len() == MAX_CONNECTIONS {
            let idle = connections.iter().position(|it| !it.is_busy.load(Relaxed));
            connections.remove(idle.unwrap_or(0)).inspect(|it| it.task.abort());
        }
        match accepted {
            Ok((client, _)) => connections.push_back(Connection::serve(client, page.clone())),
            Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
        }
    }
}

impl Connection {
    fn serve(client: TcpStream, page: Arc<Mutex<Page>>) -> Self {
        let is_busy = Arc::new(AtomicBool::new(false));
        let flag = is_busy.clone();
        let service = service_fn(move |request| {
            let (page, is_busy) = (page.clone(), flag.clone());
            async move {
                is_busy.store(true, Relaxed);
                let response = respond(request, page).await;
                is_busy.store(false, Relaxed);
                response
            }
        });
        let mut server = http1::Builder::new();
        // A client such as `nc` stops sending before it has the answer.
        server.half_close(true).max_buf_size(MAX_REQUEST_BYTES);
        Self { task: tokio::spawn(server.serve_connection(TokioIo::new(client), service)), is_busy }
    }
}

async fn respond(request: Request<Incoming>, page: Arc<Mutex<Page>>) -> Result<Response<String>> {
    let is_read = [Method::GET, Method::HEAD].contains(request.method());
    let (status, text) = if is_read && request.uri().path() == "/metrics" {
        let (asked, mut page) = (Instant::now(), page.lock_owned().await);
        spawn_blocking(move || page.newer_than(asked)).await?
    } else {
        (StatusCode::NOT_FOUND, "The metrics are at /metrics\n".into())
    };
    Ok(Response::builder()
        .status(status)
        .header(CONTENT_TYPE, prometheus::TEXT_FORMAT)
        .body(text)?)
}

impl Page {
    fn newer_than(&mut self, asked: Instant) -> Answer {
        let fresh = self.latest.take().filter(|(began, _)| *began > asked);
        let latest = fresh.unwrap_or_else(|| {
            let began = Instant::now();
            match (self.render)() {
                Ok(text) => (began, (StatusCode::OK, text)),
                Err(error) => (began, (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}\n"))),
            }
        });
        self.latest.insert(latest).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;

    use super::*;

    #[test]
    fn requests_that_waited_together_share_an_answer_and_a_later_one_does_not() {
        let count = AtomicU32::new(0);
        let render = Box::new(move || Ok(count.fetch_add(1, Relaxed).to_string()));
        let mut page = Page { render, latest: None };
        let earlier = Instant::now() - Duration::from_nanos(1);
        assert_eq!([page.newer_than(earlier).1, page.newer_than(earlier).1], ["0", "0"]);
        assert_eq!(page.newer_than(Instant::now()).1, "1");
    }
}
