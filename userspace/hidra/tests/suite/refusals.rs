//! Every refusal that the ABI documents for an operator's request, from a scripted daemon, since a
//! real one cannot give them all.

use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

use hidra::config::Config;
use hidra::keys::Keys;
use hidra::UpOptions;
use hidra::{BootTime, Endpoint, Node};
use hidra_socket::{Hello, Stream, DONE, MAGIC, VERSION};
use hidra_uapi as uapi;
use nix::errno::Errno;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

const CONFIG: &str = "
    version = 1
    name = 'lab'
    insecure = true
    node = [{ id = 1, address = '127.0.0.1:7400' }]";
/// The node that a refusal is about.
const CULPRIT: u32 = 7;

fn running() -> uapi::Status {
    let mut status = uapi::Status::new_zeroed();
    (status.node, status.state, status.link_count) = (1, uapi::STATE_INIT, 1);
    status.name[..3].copy_from_slice(b"lab");
    status
}

/// Gives the version and `status`, and refuses all else.
fn serve(socket: UnixStream, status: &uapi::Status, errno: Errno) {
    let socket = Arc::new(socket);
    let mut stream = Stream::new(socket.clone());
    let now_ns = BootTime::now().since_boot().as_nanos() as u64;
    stream.queue(DONE, 0, &[Hello { magic: MAGIC, version: VERSION, now_ns }.as_bytes()]).unwrap();
    stream.flush(Some(socket.as_fd())).unwrap();
    while let Ok(header) = stream.header() {
        let mut request = vec![0; header.length as usize];
        stream.input().read_exact(&mut request).unwrap();
        request.truncate(header.value as usize);
        let version = uapi::Version { abi: uapi::ABI_VERSION, backend: uapi::BACKEND_DAEMON };
        let (errno, answer) = match header.kind {
            uapi::NR_VERSION => (0, version.as_bytes().to_vec()),
            uapi::NR_STATUS => (0, status.as_bytes().to_vec()),
            uapi::NR_SET_KEYS => {
                let request = uapi::SetKeys::read_from_bytes(&request).unwrap();
                (errno as u32, uapi::SetKeys { node: CULPRIT, ..request }.as_bytes().to_vec())
            }
            uapi::NR_RECONFIGURE => {
                let request = uapi::Reconfigure::read_from_bytes(&request).unwrap();
                (errno as u32, uapi::Reconfigure { node: CULPRIT, ..request }.as_bytes().to_vec())
            }
            _ => (errno as u32, request),
        };
        stream.queue(DONE, errno, &[&answer]).unwrap();
        stream.flush(None).unwrap();
    }
}

fn refusal(status: uapi::Status, errno: Errno, call: fn(&Node) -> hidra::Result<()>) -> String {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("socket");
    let listener = UnixListener::bind(&path).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| serve(listener.accept().unwrap().0, &status, errno));
        call(&Node::open_at(&Endpoint::Socket(path)).unwrap()).unwrap_err().to_string()
    })
}

#[track_caller]
fn expect(status: uapi::Status, call: fn(&Node) -> hidra::Result<()>, cases: &[(Errno, &str)]) {
    for &(errno, expected) in cases {
        let message = refusal(status, errno, call);
        assert!(message.contains(expected), "{errno}: {message}");
    }
}

fn up(node: &Node) -> hidra::Result<()> {
    let state = tempfile::NamedTempFile::new().unwrap();
    let mut options = UpOptions::default();
    options.state = Some(state.path().into());
    node.up(&CONFIG.parse().unwrap(), &options).map(drop)
}

fn reconfigure(node: &Node) -> hidra::Result<()> {
    node.reconfigure(&CONFIG.parse::<Config>().unwrap())
}

#[test]
fn of_up() {
    let cases = [
        (Errno::EALREADY, "hidractl reload"),
        (Errno::EBUSY, "after the reboot"),
        (Errno::ENOLCK, "with its [watchdog]"),
        (Errno::EOPNOTSUPP, "do not suit the daemon"),
        (Errno::EUCLEAN, "move it aside"),
        (Errno::EPROTONOSUPPORT, "upgrade this node"),
        (Errno::EXDEV, "another cluster"),
        (Errno::ENOTUNIQ, "another node"),
        (Errno::EPERM, "run as root"),
    ];
    let down = uapi::Status::new_zeroed();
    expect(down, up, &cases);
    let fenced = uapi::Status { down_reason: uapi::DOWN_FENCED, ..down };
    expect(fenced, up, &[(Errno::EIO, "after the reboot")]);
}

#[test]
fn of_set_keys() {
    let cases = [
        (Errno::ENETDOWN, "the node is down"),
        (Errno::EINVAL, "came up without keys"),
        (Errno::EBUSY, "cut off node 7"),
    ];
    expect(running(), |node| node.set_keys(&Keys::generate().unwrap()), &cases);
}

#[test]
fn of_reconfigure() {
    let cases = [
        (Errno::EINVAL, "same release"),
        (Errno::EAFNOSUPPORT, "do not suit the daemon"),
        (Errno::EADDRNOTAVAIL, "own address would change"),
        (Errno::ENETDOWN, "no quorum behind it"),
        (Errno::EINPROGRESS, "under way"),
        (Errno::EDEADLK, "`votes = 0`"),
        (Errno::EBUSY, "node 7 cannot become a witness"),
        (Errno::ENOLCK, "node 7 has no watchdog"),
    ];
    expect(running(), reconfigure, &cases);
}

#[test]
fn a_configuration_that_does_not_fit_the_node_is_never_proposed() {
    for (status, expected) in [
        (uapi::Status { state: uapi::STATE_DOWN, ..running() }, "the node is down"),
        (uapi::Status { name: [b'x'; uapi::NAME_BYTES], ..running() }, "is for \"lab\""),
        (uapi::Status { link_count: 2, ..running() }, "from 2 to 1"),
        (uapi::Status { key_count: 1, ..running() }, "came up with keys"),
    ] {
        expect(status, reconfigure, &[(Errno::EIO, expected)]);
    }
}

#[test]
fn of_force_quorum() {
    let cases = [
        (Errno::EINVAL, "must include this node (1)"),
        (Errno::ENETDOWN, "the node is down"),
        (Errno::EAGAIN, "try again"),
        (Errno::EISCONN, "the majority is not lost"),
    ];
    expect(running(), |node| node.force_quorum([1].into_iter().collect()), &cases);
}
