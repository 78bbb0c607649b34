//! The daemon as a program: its command line, its socket, and clients that break the protocol.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hidra::UpOptions;
use hidra::{Address, Delivery, Endpoint, Error, Gone, Inbox, Node, Port, PortOptions};
use hidra::{SocketProblem, Wait};
use hidra_socket::{Header, Stream, DEFERRED, FETCH, MAX_REQUEST_BYTES, NR_MAP, NR_RINGS};
use hidra_uapi as uapi;
use nix::errno::Errno;
use nix::sys::signal::{kill, Signal};
use nix::unistd::Pid;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

const PATIENCE: Duration = Duration::from_secs(90);

struct Daemon(Child);

impl Daemon {
    fn command() -> Command {
        Command::new(env!("CARGO_BIN_EXE_hidrad"))
    }

    /// Returns once it has said its first line.
    fn start(socket: &Path) -> Result<(Self, String)> {
        let mut command = Self::command();
        let mut daemon = Self(command.env("HIDRA_SOCKET", socket).stderr(Stdio::piped()).spawn()?);
        let mut line = String::new();
        BufReader::new(daemon.0.stderr.take().context("no pipe")?).read_line(&mut line)?;
        Ok((daemon, line))
    }

    /// Returns once the cluster has formed, with the sockets as a shell reads them.
    fn local(size: usize, directory: &Path) -> Result<(Self, Vec<PathBuf>)> {
        let mut command = Self::command();
        command.args(["--local", &size.to_string()]).env("TMPDIR", directory);
        let mut daemon = Self(command.stdout(Stdio::piped()).spawn()?);
        let lines = BufReader::new(daemon.0.stdout.take().context("no pipe")?).lines();
        let sockets = lines.take(size).map(|line| {
            let script = format!("{}\nprintf %s \"$HIDRA_SOCKET\"", line?);
            Ok(String::from_utf8(Command::new("sh").args(["-c", &script]).output()?.stdout)?.into())
        });
        Ok((daemon, sockets.collect::<Result<_>>()?))
    }

    fn end(&mut self, signal: Signal) -> Result<Option<i32>> {
        if self.0.try_wait()?.is_none() {
            kill(Pid::from_raw(self.0.id() as i32), signal)?;
        }
        Ok(self.0.wait()?.code())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.end(Signal::SIGTERM);
    }
}

/// A client that speaks the protocol itself.
struct Raw(Stream);

impl Raw {
    fn connect(path: &Path) -> Result<Self> {
        let socket = UnixStream::connect(path)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let mut raw = Self(Stream::new(Arc::new(socket)));
        raw.answer().map(|_| raw)
    }

    fn request(&mut self, number: u32, argument: &[u8], rest: &[u8]) -> Result<()> {
        self.0.queue(number, argument.len() as u32, &[argument, rest])?;
        Ok(self.0.flush(None)?)
    }

    fn answer(&mut self) -> Result<(Errno, Vec<u8>, Option<OwnedFd>)> {
        let header = self.0.header()?;
        let mut bytes = vec![0; header.length as usize];
        self.0.input().read_exact(&mut bytes)?;
        Ok((Errno::from_raw(header.value as i32), bytes, self.0.take_descriptor()))
    }

    fn refusal(&mut self, number: u32, argument: &[u8], rest: &[u8]) -> Result<Errno> {
        self.request(number, argument, rest).and_then(|()| Ok(self.answer()?.0))
    }

    fn open_port(&mut self) -> Result<Address> {
        self.request(uapi::NR_PORT_OPEN, uapi::PortOpen::new_zeroed().as_bytes(), &[])?;
        let opened = uapi::PortOpen::read_from_bytes(&self.answer()?.1).unwrap();
        let uapi::Address { node, joined, port } = opened.address;
        Ok(Address { node, joined, port })
    }
}

fn send_request(count: u32) -> uapi::PortSend {
    uapi::PortSend { count, ..FromZeros::new_zeroed() }
}

fn outgoing(Address { node, joined, port }: Address, length: u32, data: u64) -> uapi::Outgoing {
    uapi::Outgoing { to: uapi::Address { node, joined, port }, length, data }
}

#[test]
fn one_command_forms_a_cluster_and_leaves_nothing_behind() -> Result<()> {
    let directory = tempfile::Builder::new().prefix("it's $a ").tempdir()?;
    let (mut cluster, sockets) = Daemon::local(3, directory.path())?;
    for objects in sockets.iter().map(|socket| socket.with_extension("objects")) {
        assert_eq!(objects.metadata()?.permissions().mode() & 0o777, 0o700);
        fs::create_dir(objects.join("kv"))?;
        fs::write(objects.join("kv/log"), "a replica's data")?;
    }
    let nodes = sockets.into_iter().map(|path| Node::open_at(&Endpoint::Socket(path)));
    let nodes = nodes.collect::<Result<Vec<_>, _>>()?;
    assert_eq!(nodes.len(), 3);
    for (node, id) in nodes.iter().zip(1..) {
        let status = node.status()?;
        assert_eq!((status.node, status.key_in_use), (id, 1));
        node.rewind()?;
        let is_whole =
            |it| matches!(it, hidra::EventKind::View { members, .. } if members.len() == 3);
        assert!(node.pending_events()?.iter().any(|event| is_whole(event.kind)));
    }
    assert_eq!(cluster.end(Signal::SIGINT)?, Some(0));
    assert!(nodes.iter().all(|node| matches!(node.status(), Err(Error::DaemonGone))));
    assert_eq!(fs::read_dir(directory.path())?.count(), 0);
    Ok(())
}

#[test]
fn a_cluster_shares_no_folder_and_no_name_with_one_that_was_killed() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let start = || -> Result<_> {
        let (cluster, sockets) = Daemon::local(1, directory.path())?;
        let status = Node::open_at(&Endpoint::Socket(sockets[0].clone()))?.status()?;
        Ok((cluster, status.cluster, sockets[0].with_extension("objects")))
    };
    let (mut killed, old_name, old_objects) = start()?;
    fs::write(old_objects.join("log"), "a replica's data")?;
    killed.end(Signal::SIGKILL)?;

    let (_cluster, name, objects) = start()?;
    assert_ne!(name, old_name);
    assert_eq!(fs::read_dir(objects)?.count(), 0);
    Ok(())
}

#[test]
fn only_a_dead_daemons_socket_is_replaced() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("new/hidrad.sock");
    let open = || Node::open_at(&Endpoint::Socket(path.clone()));
    let (mut first, _) = Daemon::start(&path)?;
    assert!(Daemon::start(&path)?.1.contains("a running program listens there"));
    open()?;

    first.end(Signal::SIGKILL)?;
    assert!(matches!(open(), Err(Error::Socket { problem: SocketProblem::Absent, .. })));
    let (mut second, _) = Daemon::start(&path)?;
    open()?;
    assert_eq!((second.end(Signal::SIGTERM)?, path.exists()), (Some(0), false));

    fs::write(&path, "precious")?;
    assert!(Daemon::start(&path)?.1.contains("not a socket"));
    assert_eq!(fs::read_to_string(&path)?, "precious");
    Ok(())
}

#[test]
fn each_way_for_up_to_fail_has_its_own_error() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let (socket, state) = (directory.path().join("socket"), directory.path().join("state"));
    let _daemon = Daemon::start(&socket)?;
    let node = Node::open_at(&Endpoint::Socket(socket))?;
    let mut options = UpOptions::default();
    options.state = Some(state.clone());
    let error = |address: &str| {
        let text =
            format!("version = 1\nname = 'one'\ninsecure = true\nnode = [{{ id = 1, address = '{address}' }}]");
        node.up(&text.parse().unwrap(), &options).unwrap_err()
    };
    let squatter = UdpSocket::bind("127.0.0.1:0")?;
    let taken = squatter.local_addr()?.to_string();

    assert!(matches!(error("02:00:00:00:00:01"), Error::WrongBackend(_)));
    assert!(matches!(error(&taken), Error::AddressInUse(_)));
    fs::write(&state, "not a state file")?;
    assert!(error(&taken).to_string().contains("is damaged"));
    Ok(())
}

#[test]
fn a_bad_request_is_refused_and_the_connection_goes_on() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let (_cluster, sockets) = Daemon::local(1, directory.path())?;
    let mut raw = Raw::connect(&sockets[0])?;
    let (send, one) = (uapi::NR_PORT_SEND, send_request(1));
    assert_eq!(raw.refusal(200, &[], &[])?, Errno::ENOTTY);
    assert_eq!(raw.refusal(uapi::NR_VERSION, &[1; 12], &[])?, Errno::E2BIG);
    assert_eq!(raw.refusal(uapi::NR_DOWN, &[1], &[])?, Errno::EINVAL);
    assert_eq!(raw.refusal(uapi::NR_UP, &[], &[])?, Errno::EBADF);
    assert_eq!(raw.refusal(send, one.as_bytes(), &[])?, Errno::ENOTCONN);

    let own = raw.open_port()?;
    assert_eq!(raw.refusal(uapi::NR_PORT_OPEN, &[], &[])?, Errno::EISCONN);
    assert_eq!(raw.refusal(send, one.as_bytes(), &[])?, Errno::EFAULT);
    assert_eq!(raw.refusal(send, send_request(u32::MAX).as_bytes(), &[])?, Errno::EINVAL);
    let beyond = outgoing(own, 8, DEFERRED - 1);
    let tries = (0..100).map(|_| raw.refusal(send, one.as_bytes(), beyond.as_bytes()).unwrap());
    assert_eq!(tries.into_iter().find(|&errno| errno != Errno::EAGAIN), Some(Errno::EFAULT));

    raw.request(NR_MAP, uapi::MAP_LEASE_PAGE.as_bytes(), &[])?;
    let mut page = File::from(raw.answer()?.2.context("no page")?);
    assert!(page.write(&[1]).is_err() && page.set_len(0).is_err());
    Ok(())
}

#[test]
fn the_daemon_refuses_a_watchdog() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let socket = directory.path().join("socket");
    let _daemon = Daemon::start(&socket)?;
    let (mut raw, state) = (Raw::connect(&socket)?, tempfile::tempfile()?);
    let up = uapi::Up { flags: uapi::UP_WATCHDOG, ..FromZeros::new_zeroed() };
    raw.0.queue(uapi::NR_UP, size_of_val(&up) as u32, &[up.as_bytes()])?;
    raw.0.flush(Some(state.as_fd()))?;
    assert_eq!(raw.answer()?.0, Errno::EOPNOTSUPP);
    Ok(())
}

#[test]
fn bad_keys_and_addresses_are_refused() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let (_cluster, sockets) = Daemon::local(1, directory.path())?;
    let mut raw = Raw::connect(&sockets[0])?;
    let mut set_keys = |key_count, bytes: &[u8]| {
        let request = uapi::SetKeys { key_count, ..FromZeros::new_zeroed() };
        raw.refusal(uapi::NR_SET_KEYS, request.as_bytes(), bytes)
    };
    assert_eq!(set_keys(0, &[])?, Errno::EINVAL);
    assert_eq!(set_keys(1, &[7; 31])?, Errno::EFAULT);
    assert_eq!(set_keys(2, &[7; 64])?, Errno::EINVAL);
    assert_eq!(set_keys(3, &Vec::from_iter(0..96))?, Errno::EINVAL);

    let (ipv4, ipv6) = (Ipv4Addr::LOCALHOST.to_ipv6_mapped(), Ipv6Addr::LOCALHOST);
    let mut reconfigure = |id, host: Ipv6Addr, udp_port, second_link| {
        let node = uapi::NodeEntry { id, votes: 1, address: host.octets(), udp_port, flags: 0 };
        let second = uapi::LinkAddress { address: host.octets(), udp_port, reserved: 0 };
        let request = uapi::Reconfigure { node_count: 1, second_link, ..FromZeros::new_zeroed() };
        let arrays = [node.as_bytes(), second.as_bytes()].concat();
        raw.refusal(uapi::NR_RECONFIGURE, request.as_bytes(), &arrays)
    };
    assert_eq!(reconfigure(1, ipv4, 7400, 0)?, Errno::EADDRNOTAVAIL);
    assert_eq!(reconfigure(1, ipv4, 7400, 1)?, Errno::EINVAL);
    assert_eq!(reconfigure(2, ipv4, 0, 0)?, Errno::EAFNOSUPPORT);
    assert_eq!(reconfigure(2, ipv6, 7400, 0)?, Errno::EAFNOSUPPORT);
    assert!(Node::open_at(&Endpoint::Socket(sockets[0].clone()))?.status()?.open);
    Ok(())
}

#[test]
fn a_client_that_stalls_or_babbles_harms_only_itself() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let (_cluster, sockets) = Daemon::local(1, directory.path())?;
    let endpoint = Endpoint::Socket(sockets[0].clone());
    let (port, inbox) = (Port::open_at(&endpoint, PortOptions::default())?, &mut Inbox::default());
    let (mut stalled, mut babbler) = (Raw::connect(&sockets[0])?, Raw::connect(&sockets[0])?);
    let addresses = [stalled.open_port()?, babbler.open_port()?];
    addresses.iter().try_for_each(|&it| port.watch(it, Wait::For(PATIENCE)))?;

    // It is asked for a message's bytes, and sends only some.
    let message = outgoing(port.address(), 4096, DEFERRED);
    let is_asked = (0..100).any(|_| {
        stalled
            .request(uapi::NR_PORT_SEND, send_request(1).as_bytes(), message.as_bytes())
            .unwrap();
        let Header { kind, length, .. } = stalled.0.header().unwrap();
        stalled.0.input().read_exact(&mut vec![0; length as usize]).unwrap();
        kind == FETCH
    });
    assert!(is_asked);
    stalled.0.queue_bytes(b"half").and_then(|()| stalled.0.flush(None))?;
    babbler.request(uapi::NR_STATUS, &[], &vec![0; MAX_REQUEST_BYTES + 1])?;
    assert!(babbler.answer().is_err(), "it is hung up on");

    // Neither is said to be dead while it lives.
    port.send(port.address(), b"fine", Wait::For(PATIENCE))?;
    let fine = Delivery::Message { from: port.address(), bytes: b"fine" };
    assert!(port.receive(inbox, Wait::For(PATIENCE))?.eq([fine]));
    for (raw, address) in [stalled, babbler].into_iter().zip(addresses) {
        drop(raw);
        let died = Delivery::Gone { address, reason: Gone::Died };
        assert!(port.receive(inbox, Wait::For(PATIENCE))?.eq([died]));
    }
    assert_eq!(Node::open_at(&endpoint)?.counters()?.outbound_bytes, 0);
    Ok(())
}

#[test]
fn a_client_that_writes_nonsense_into_its_rings_harms_only_itself() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let (_daemon, sockets) = Daemon::local(2, directory.path())?;
    let open = |node: usize| {
        Port::open_at(&Endpoint::Socket(sockets[node].clone()), PortOptions::default())
    };
    let (here, there, target, mut inbox) = (open(0)?, open(1)?, open(1)?, Inbox::default());
    let mut raw = Raw::connect(&sockets[0])?;
    let address = raw.open_port()?;
    let mut part = |part: u32| {
        raw.request(NR_RINGS, part.as_bytes(), &[])?;
        raw.answer()?.2.map(File::from).context("no descriptor")
    };
    let (rings, mut waker) = (part(0)?, part(1)?);
    assert!(rings.set_len(0).is_err());

    let (mut random, patiently) = (fastrand::Rng::with_seed(1), Wait::from(PATIENCE));
    for round in 0..300u32 {
        // It gets a loan for each request that sends, and a receive ring with messages.
        let message = outgoing(target.address(), 0, 0);
        raw.refusal(uapi::NR_PORT_SEND, send_request(1).as_bytes(), message.as_bytes())?;
        let _ = here.send(address, b"unread", Wait::Never);
        for _ in 0..200 {
            let most = [64, 1 << 20, u64::MAX][random.usize(..3)];
            let (word, within) =
                (random.u64(..most) << (32 * random.u32(..2)), [48, 1024][random.usize(..2)]);
            rings.write_all_at(word.as_bytes(), 8 * random.u64(..within))?;
        }
        waker.write_all(&[0])?;
        if round % 2 == 0 {
            raw.request(uapi::NR_PORT_RECEIVE, uapi::PortReceive::new_zeroed().as_bytes(), &[])?;
            raw.answer()?;
        }

        here.send(there.address(), round.as_bytes(), patiently)?;
        let expected = Delivery::Message { from: here.address(), bytes: round.as_bytes() };
        assert!(there.receive(&mut inbox, patiently)?.eq([expected]));
    }
    Ok(())
}
