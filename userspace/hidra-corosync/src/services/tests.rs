//! Requests that no stock library sends. The tests on guests have those that it does.

use hidra_corosync_core::{Charter, Daemon};

use super::*;
use crate::fields::Error;

const CONFIG: &str = "version = 1\nname = 'c'\n[[node]]\nid = 1\naddress = '127.0.0.1:7400'\n[[node]]\nid = 2\naddress = '127.0.0.2:7400'";
const OK: u32 = 1;

struct Rig(Daemon, Services);

fn settings() -> anyhow::Result<Settings> {
    Ok(Settings { config: CONFIG.parse()?, access: Access::default() })
}

fn word(bytes: &[u8], offset: usize) -> u32 {
    u32::from_ne_bytes(*bytes[offset..].first_chunk().unwrap())
}

impl Rig {
    fn new() -> Self {
        let daemon = Daemon::new(1, Charter::default());
        let services = Services::new(&daemon, settings().unwrap(), Box::new(settings));
        Self(daemon, services)
    }

    /// Returns the status of the response, and the events.
    fn call(
        &mut self,
        service: usize,
        serial: u64,
        request: &[u8],
    ) -> (Option<u32>, Vec<(u64, Vec<u8>)>) {
        let Self(daemon, services) = self;
        services.handle_request(daemon, &Vec::new, ClientId { service, serial }, request);
        daemon.flush(|_| unreachable!("it is alone"), &mut |it| services.handle_event(it));
        services.settle(daemon);
        let (responses, events): (Vec<_>, _) =
            services.outbox.take().into_iter().partition(|it| it.1 == Lane::Response);
        let status = responses.first().map(|it| word(&it.2, 16));
        (status, events.into_iter().map(|it| (it.0.serial, it.2.to_vec())).collect())
    }

    fn join(&mut self, serial: u64) -> Option<u32> {
        self.call(CPG, serial, &request(0, Writer::new(0).group(b"g").u32(serial as u32).u32(0))).0
    }

    fn send_part(&mut self, total: u32, length: u32, kind: u32) -> (Option<u32>, Vec<u64>) {
        let fields = Writer::new(0)
            .u32(0)
            .u32(0)
            .u32(total)
            .u32(length)
            .u32(kind)
            .align()
            .array(&[], length as usize);
        let (status, events) = self.call(CPG, 1, &request(12, fields));
        (status, events.iter().map(|it| it.0).collect())
    }
}

/// A request's header lacks the status of a response's.
fn request(kind: u32, fields: Writer) -> Vec<u8> {
    [&kind.to_ne_bytes()[..], &[0; 12], &fields.align().finish()[24..]].concat()
}

#[test]
fn parts_that_would_overrun_a_receivers_buffer_are_never_delivered() {
    let mut rig = Rig::new();
    rig.join(1);
    let refused = |error: Error| (Some(error as u32), vec![]);
    assert_eq!(rig.send_part(10, 11, 1), refused(Error::InvalidParameter));
    assert_eq!(rig.send_part(10, 5, 3), refused(Error::Interrupt));
    assert_eq!(rig.send_part(u32::MAX, 5, 1), refused(Error::TooBig));
    for (total, length, kind) in [(10, 6, 2), (10, 6, 3), (10, 4, 3), (11, 5, 3), (10, 5, 4)] {
        assert_eq!(rig.send_part(10, 5, 1), (Some(OK), vec![1]));
        assert_eq!(rig.send_part(total, length, kind), refused(Error::InvalidParameter));
    }
    rig.send_part(10, 5, 1);
    rig.join(2);
    assert_eq!(rig.send_part(10, 5, 3), refused(Error::Interrupt));
    rig.send_part(10, 5, 1);
    assert_eq!(rig.send_part(10, 5, 3), (Some(OK), vec![1, 2]));
}

#[test]
fn a_node_has_its_share_of_what_the_librarys_lists_hold() {
    let mut rig = Rig::new();
    assert!((1..=64).all(|it| rig.join(it) == Some(OK)));
    assert_eq!(rig.join(65), Some(Error::NoResources as u32));
}

#[test]
fn a_client_holds_only_so_many_keys_and_handles() {
    let mut rig = Rig::new();
    let iterate = request(4, Writer::new(0).key(b""));
    assert_eq!((0..300).filter(|_| rig.call(CMAP, 1, &iterate).0 == Some(OK)).count(), 256);
    assert_eq!(rig.call(CMAP, 2, &iterate).0, Some(OK));
    let set = |number| {
        request(0, Writer::new(0).key(format!("key{number}").as_bytes()).u64(1).u8(2).u8(7))
    };
    assert!((4000..4096)
        .contains(&(0..5000).filter(|&it| rig.call(CMAP, 1, &set(it)).0 == Some(OK)).count()));
}

#[test]
fn each_random_request_gets_a_response() {
    let (mut rng, mut rig, mut successes) = (fastrand::Rng::with_seed(1), Rig::new(), [0; 5]);
    for _ in 0..100_000 {
        let (service, serial, kind) = (rng.usize(..5), rng.u64(1..4), rng.u32(..14));
        let fields = (0..rng.u32(..8)).fold(Writer::new(0), |it, _| match rng.u32(..8) {
            0 => it.group(&b"ab"[..rng.usize(..3)]),
            1 => it.key(&b"a.key"[..rng.usize(..6)]),
            2 => it.u64(rng.u64(..)),
            3 => it.align().array(&[], 264),
            _ => it.u32(rng.u32(..5)),
        });
        let mut bytes = request(kind, fields);
        bytes.truncate(if rng.u32(..8) == 0 { rng.usize(..bytes.len()) } else { usize::MAX });
        let (status, events) = rig.call(service, serial, &bytes);
        assert!(
            status.is_some() || [(CPG, 2), (4, 3)].contains(&(service, kind)),
            "{service} {bytes:?}"
        );
        assert!(events.iter().all(|it| word(&it.1, 8) as usize == it.1.len()));
        successes[service] += u32::from(status == Some(OK));
        if rng.u32(..100) == 0 {
            rig.1.handle_closed(&mut rig.0, ClientId { service, serial });
        }
    }
    assert!(successes.iter().all(|&it| it > 500), "{successes:?}");
}
