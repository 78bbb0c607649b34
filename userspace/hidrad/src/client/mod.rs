//! A client's connection, which stands for an open `/dev/hidra`. Each has a thread of its own, so
//! one that stalls or misbehaves holds up nobody else.

mod call;
mod peer;
mod session;

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use hidra_socket::{wipe, Hello, Stream, DONE, MAGIC, VERSION};
use nix::errno::Errno;
use zerocopy::IntoBytes;

use self::call::Call;
pub use self::peer::ConnectionCounts;
use self::peer::Peer;
use self::session::Session;
use crate::node::Instance;
use crate::sys;

/// Starts to serve a new connection, or tells it why not.
pub fn serve(instance: &Arc<Instance>, counts: &Arc<ConnectionCounts>, socket: Arc<UnixStream>) {
    let started = Peer::admit(counts, &socket).and_then(|peer| {
        let (session, socket) = (Session::open(instance.clone())?, socket.clone());
        sys::spawn("hidrad-client", move || run(session, &peer, &socket)).or(Err(Errno::ENOMEM))
    });
    if let Err(errno) = started {
        // The socket is empty, so this cannot block. It fails if the client has gone.
        let mut stream = Stream::new(socket);
        let _ = stream.queue(DONE, errno as u32, &[]).and_then(|()| stream.flush(None));
    }
}

/// The life of a client's thread.
fn run(session: Session, peer: &Peer, socket: &Arc<UnixStream>) {
    let mut stream = Stream::new(socket.clone());
    let _ = answer_requests(&session, peer, &mut stream);
    // Others act on the report that an owner is dead. So even a client that is no longer understood
    // keeps its session until it has closed its end.
    let _ = socket.shutdown(Shutdown::Write);
    let _ = io::copy(stream.input(), &mut io::sink());
}

/// Returns when the connection has ended, or has lost its framing.
fn answer_requests(session: &Session, peer: &Peer, stream: &mut Stream) -> io::Result<()> {
    let hello = Hello { magic: MAGIC, version: VERSION, now_ns: sys::clocks().boot_ns };
    stream.queue(DONE, 0, &[hello.as_bytes()])?;
    stream.flush(Some(session.as_fd()))?;
    let mut buffer = Vec::new();
    loop {
        let answered = Call::next(peer, stream, &mut buffer).and_then(|mut call| {
            let outcome = session.answer(&mut call);
            call.finish(outcome)
        });
        wipe(&mut buffer);
        answered?;
    }
}
