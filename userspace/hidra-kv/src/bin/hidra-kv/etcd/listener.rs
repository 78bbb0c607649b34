//! The sockets, and the thread that serves them.

use std::convert::Infallible;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::sync::{mpsc, Arc};
use std::thread;
use std::time::Duration;

use anyhow::{anyhow, ensure, Context, Result};
use futures_util::future::join_all;
use hidra_orb::hidra;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use nix::sys::resource::{getrlimit, setrlimit, Resource};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use twox_hash::XxHash64;

use super::connection::Connection;
use super::errors::no_leader;
use super::probes::Metrics;
use super::router::Router;
use super::tls::{explain, Tls};
use super::{Args, Gateway};
use crate::Target;

/// How long a client may take to say its first word, and to finish a handshake.
const GREETING_PATIENCE: Duration = Duration::from_secs(10);
/// A client that is silent for so long is pinged, and dropped unless it answers.
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// The calls and watch streams that one connection may have open.
const MOST_STREAMS: u32 = 16_384;
/// h2 ends a connection that has more small messages unread than a 500th of this.
const WINDOW_BYTES: u32 = 32 << 20;
/// The replica in this process needs descriptors too, which clients must not take from it.
const RESERVED_DESCRIPTORS: u64 = 256;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Listeners {
    sockets: Vec<TcpListener>,
    tls: Option<Arc<Tls>>,
    urls: Vec<String>,
}

impl Listeners {
    /// Checks the flags, and opens the sockets if there are any.
    pub fn bind(args: &Args) -> Result<Option<Self>> {
        let (tls, mut sockets, mut urls) = (Tls::load(args)?.map(Arc::new), Vec::new(), Vec::new());
        let scheme = if tls.is_some() { "https" } else { "http" };
        for text in &args.listen {
            let address = address_of(text, scheme)?;
            ensure!(
                address.ip().to_canonical().is_loopback() || args.trusted_ca_file.is_some() || args.insecure,
                "whoever can reach {address} could read and change all keys; give --cert-file, --key-file and \
                 --trusted-ca-file, or else --insecure"
            );
            ensure!(
                !address.ip().is_unspecified() || !args.advertise_client_urls.is_empty(),
                "clients take their addresses from the member list, and cannot connect to {address}; give \
                 --advertise-client-urls"
            );
            let socket = TcpListener::bind(address)
                .with_context(|| format!("cannot listen on {address}"))?;
            urls.push(format!("{scheme}://{}", socket.local_addr()?));
            sockets.push(socket);
        }
        for url in &args.advertise_client_urls {
            let is_valid = url
                .parse()
                .is_ok_and(|it: http::Uri| it.scheme_str() == Some(scheme) && it.port().is_some());
            ensure!(
                is_valid,
                "--advertise-client-urls needs URLs like {scheme}://10.0.0.1:2379, and not {url:?}"
            );
        }
        urls.iter().for_each(|url| tracing::info!("listening on {url}"));
        let urls =
            Some(args.advertise_client_urls.clone()).filter(|it| !it.is_empty()).unwrap_or(urls);
        Ok((!sockets.is_empty()).then_some(Self { sockets, tls, urls }))
    }

    pub fn urls(&self) -> Vec<String> {
        self.urls.clone()
    }

    /// Starts the thread, which reports to `ended` if it fails.
    pub fn serve(
        self,
        target: &Target,
        node: &hidra::Status,
        args: &Args,
        ended: mpsc::Sender<Result<()>>,
    ) -> Result<Arc<Gateway>> {
        let gateway = Arc::new(Gateway {
            args: args.clone(),
            cluster_id: XxHash64::oneshot(
                0,
                format!("{}/{}", node.cluster, target.store).as_bytes(),
            ),
            member_id: node.node.into(),
            connection: Connection::new(target.clone()),
            hub: Default::default(),
            hub_started: Default::default(),
            metrics: Metrics::new()?,
            is_full: Default::default(),
        });
        let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors)?;
        let connections = descriptors.saturating_sub(RESERVED_DESCRIPTORS).clamp(1, 1 << 20);
        let (router, room) =
            (Router::new(gateway.clone())?, tokio::sync::Semaphore::new(connections as usize));
        let server = Arc::new(Server { router, tls: self.tls, room: room.into() });
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_name("gateway")
            .build()?;
        let shared = gateway.clone();
        let run = async move {
            let sockets = self
                .sockets
                .into_iter()
                .map(|it| it.set_nonblocking(true).and_then(|()| it.try_into()));
            let accepting = join_all(
                sockets.collect::<Result<Vec<_>, _>>()?.into_iter().map(|it| server.accept(it)),
            );
            let (feeding, connecting) = (shared.clone(), shared);
            let feeding = tokio::spawn(async move { feeding.feed_hub().await });
            let connecting = tokio::spawn(async move {
                connecting
                    .connection
                    .maintain(|| connecting.hub.lock().end(&no_leader(), true))
                    .await
            });
            tokio::try_join!(feeding, connecting, async { Ok(accepting.await) })?;
            Ok(())
        };
        thread::Builder::new().name("gateway".into()).spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(run)));
            ended.send(
                outcome
                    .unwrap_or_else(|_| Err(anyhow!("it panicked")))
                    .context("the listener has ended"),
            )
        })?;
        Ok(gateway)
    }
}

impl Gateway {
    pub fn await_connection(&self) {
        self.connection.await_opening();
    }
}

/// It may be written as a URL, as for etcd.
fn address_of(text: &str, scheme: &str) -> Result<SocketAddr> {
    let (given, address) = text.split_once("://").unwrap_or((scheme, text));
    ensure!(given == scheme, "{text} does not fit the other flags: https needs --cert-file, and with that all listeners use it");
    let found = address.to_socket_addrs().map(|mut found| found.next());
    let advice =
        || format!("--listen needs an address and a port, like 127.0.0.1:2379, and not {text:?}");
    found.with_context(advice)?.with_context(advice)
}

struct Server {
    router: Router,
    tls: Option<Arc<Tls>>,
    /// A permit for each further connection.
    room: Arc<tokio::sync::Semaphore>,
}

impl Server {
    async fn accept(self: &Arc<Self>, listener: tokio::net::TcpListener) {
        while let Ok(permit) = self.room.clone().acquire_owned().await {
            let Ok((socket, peer)) = listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            let server = self.clone();
            tokio::spawn(async move {
                server.greet(socket, peer).await;
                drop(permit);
            });
        }
    }

    async fn greet(self: Arc<Self>, socket: TcpStream, peer: SocketAddr) {
        let _ = socket.set_nodelay(true);
        // A client of HTTP/1 cannot be pinged, and its watch would outlive it.
        let _ = nix::sys::socket::setsockopt(&socket, nix::sys::socket::sockopt::KeepAlive, &true);
        let Ok(Ok(1)) = timeout(GREETING_PATIENCE, socket.peek(&mut [0])).await else { return };
        let Some(tls) = &self.tls else { return self.serve(socket).await };
        match timeout(GREETING_PATIENCE, tls.acceptor().accept(socket)).await {
            Ok(Ok(stream)) => self.serve(stream).await,
            Ok(Err(error)) => {
                tracing::warn!("refused a connection from {peer}: {}", explain(error))
            }
            Err(_) => {}
        }
    }

    async fn serve(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let service = service_fn(move |request: http::Request<Incoming>| {
            let server = self.clone();
            async move { Ok::<_, Infallible>(server.router.route(request).await) }
        });
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).header_read_timeout(None);
        let mut http2 = builder.http2();
        http2.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL).auto_date_header(false);
        http2.initial_connection_window_size(WINDOW_BYTES);
        // A client that ends cancels all its calls at once.
        http2
            .max_concurrent_streams(MOST_STREAMS)
            .max_pending_accept_reset_streams(MOST_STREAMS as usize);
        let _ = builder.serve_connection(TokioIo::new(stream), service).await;
    }
}
