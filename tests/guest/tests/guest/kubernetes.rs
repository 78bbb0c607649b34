//! A real kube-apiserver on the store, with the manual's flags, while the store's nodes fail. It runs on
//! a fourth guest, which only loses its quorum.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use hidra_guest_tests::api::{self, address_script, Authority, Revision, Store, API_CLIENT, PKI};
use hidra_guest_tests::manual::{blocks, commands};
use hidra_guest_tests::{Cluster, Fixture, Timing};
use hidra_lab::{until_within, Lab, Process};
use serde::Deserialize;

static FOUR: Fixture = Fixture(|| {
    Cluster::boot(
        Lab::builder().nodes(4).memory_mib(1536).tree(api::clients_tree()),
        Timing::PATIENT,
    )
});

const OBJECTS: usize = 10_000;
const PREFIX: &str = "/registry/configmaps/default/";
const LISTENERS: [&str; 3] =
    ["https://10.0.0.1:2379", "https://10.0.0.2:2379", "https://10.0.0.3:2379"];
/// For the client's next line. It only bounds a failing test.
const PATIENCE: Duration = Duration::from_secs(300);

/// A revision, a name, and whether the object was deleted.
type Event = (i64, String, bool);

/// A line of the client.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Said {
    Done,
    /// The version is unknown if the first answer was lost.
    Created(String, Option<i64>),
    Deleted(String),
    Listed(i64, Vec<(String, i64)>),
    /// The watch goes on after this version, which a list was of.
    Watching(i64),
    Event(i64, String, bool),
    Failed(String),
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillSerializer,
    KillCohort,
    KillNode,
    CutAllPower,
}

struct Client {
    process: Process,
    said: Vec<Said>,
}

impl Client {
    fn read_until(&mut self, mut is_enough: impl FnMut(&Said) -> bool) -> Result<()> {
        loop {
            match serde_json::from_str(&self.process.next_line(PATIENCE)?.text)? {
                Said::Failed(cause) => bail!(cause),
                said => self.said.push(said),
            }
            if self.said.last().is_some_and(&mut is_enough) {
                return Ok(());
            }
        }
    }

    fn await_answers(&mut self, mut count: usize) -> Result<()> {
        self.read_until(|said| {
            count -= usize::from(matches!(said, Said::Created(..) | Said::Deleted(_)));
            count == 0
        })
    }

    fn await_end(&mut self) -> Result<()> {
        self.read_until(|said| matches!(said, Said::Done))
    }
}

#[test]
fn ten_thousand_objects_are_created_listed_watched_and_deleted_through_failures() -> Result<()> {
    let [serve, _] = commands("docs/etcd.md", "Serve the network");
    let flags = blocks("docs/etcd.md", "Kubernetes", "text").concat().replace('\n', " ");
    FOUR.run(|cluster| {
        let (lab, outside) = (cluster.lab(), cluster.node(4));
        api::install_client(lab)?;
        let authority = Authority::create(lab, "ca")?;
        ["server", "client", "accounts"].iter().try_for_each(|name| authority.issue(lab, name))?;
        let mut store = Store::create(cluster, &serve.replace("10.0.0.1", "10.0.0.NODE"))?;
        outside.sh(&format!("{}; echo secret,admin,1,system:masters >tokens", address_script(4)))?;
        // A process of a native guest hangs once its memory is in more pieces than the host can map.
        let _server = outside.spawn(&format!(
            "export GOGC=30 GODEBUG=madvdontneed=0
            exec chroot /debian kube-apiserver {flags} --advertise-address 10.0.0.4 --cert-dir /tmp/certificates \
                --token-auth-file /tmp/tokens --service-cluster-ip-range 10.1.0.0/24 --service-account-issuer lab \
                --service-account-key-file {PKI}/accounts.crt --service-account-signing-key-file {PKI}/accounts.key \
                >apiserver.log 2>&1"
        ))?;
        let last_wanted = AtomicUsize::new(usize::MAX);
        let outcome = thread::scope(|scope| {
            let history = scope.spawn(|| api::follow(outside, &LISTENERS, |heard| heard.len() + 1 < last_wanted.load(SeqCst)));
            let said = drive(cluster, &mut store);
            let last = said.iter().flatten().filter_map(|it| if let Said::Listed(version, _) = it { Some(*version) } else { None }).max();
            last_wanted.store(last.unwrap_or(0) as usize, SeqCst);
            check(&said?, &history.join().unwrap()?)
        });
        outcome.with_context(|| outside.sh("tail -n 30 apiserver.log | cut -c1-400").unwrap_or_default())
    })
}

fn drive(cluster: &Cluster, store: &mut Store) -> Result<Vec<Said>> {
    use Fault::*;
    let has_namespace =
        || Ok(cluster.node(4).run("hidra-kv get /registry/namespaces/default")?.status == 0);
    until_within(PATIENCE, "kube-apiserver to start", has_namespace)?;
    let process = cluster
        .node(4)
        .spawn(&format!("exec {API_CLIENT} kubernetes https://127.0.0.1:6443 secret"))?;
    let mut client = Client { process, said: Vec::new() };
    client.await_end()?;
    let phases = [
        ("create", [KillSerializer, KillNode, CutAllPower, KillCohort]),
        ("delete", [KillNode, KillCohort, KillSerializer, KillNode]),
    ];
    for (verb, faults) in phases {
        for (part, fault) in faults.into_iter().enumerate() {
            let share = OBJECTS / faults.len();
            client.process.write_line(&format!(
                "{verb} {} {}",
                part * share,
                (part + 1) * share
            ))?;
            client.await_answers(share / 5)?;
            let serializer = store.await_whole()?;
            println!("{verb}, part {part}: {fault:?}, with the serializer on {serializer}");
            let struck = match fault {
                KillSerializer | KillNode => vec![serializer],
                KillCohort => vec![serializer % 3 + 1],
                CutAllPower => vec![1, 2, 3],
            };
            if let KillNode | CutAllPower = fault {
                struck.iter().try_for_each(|&id| cluster.lab().kill(id))?;
            }
            store.kill(&struck);
            if struck.len() == 1 {
                client.await_answers(share / 5)?;
            }
            cluster.restore()?;
            store.start(&struck)?;
            client.await_end()?;
            client.process.write_line("list")?;
            client.await_end()?;
        }
    }
    let objects_left = |said: &[Said]| {
        let relisted = said.iter().rposition(|it| matches!(it, Said::Watching(_))).unwrap_or(0);
        let listed = said[..relisted].iter().rev().find_map(|it| {
            if let Said::Listed(_, objects) = it {
                Some(objects.len())
            } else {
                None
            }
        });
        said[relisted..].iter().fold(listed.unwrap_or(0) as i64, |left, it| match it {
            Said::Event(_, _, is_deleted) => left + if *is_deleted { -1 } else { 1 },
            _ => left,
        })
    };
    while objects_left(&client.said) > 0 {
        client.read_until(|_| true)?;
    }
    Ok(client.said)
}

/// Judges what the client was told by the store's history, whose revisions have no gap.
fn check(said: &[Said], history: &[Revision]) -> Result<()> {
    let events =
        history.iter().flat_map(|it| it.events.iter().map(move |event| (it.revision, event)));
    let event = |(revision, (key, value)): (i64, &(String, Option<String>))| {
        Some((revision, key.strip_prefix(PREFIX)?.into(), value.is_none()))
    };
    let truth: Vec<Event> = events.filter_map(event).collect();
    let revisions = BTreeMap::from_iter(
        truth.iter().map(|(revision, name, is_deleted)| ((&**name, *is_deleted), *revision)),
    );
    ensure!(
        truth.len() == 2 * OBJECTS && revisions.len() == truth.len(),
        "the store has had {} events",
        truth.len()
    );
    let (mut next, mut watched, mut watches, mut lists) = (0, 0, 0, 0);
    for line in said {
        match line {
            Said::Created(name, version) => {
                let stored = revisions.get(&(name, false));
                ensure!(
                    stored.is_some() && version.is_none_or(|it| Some(&it) == stored),
                    "{line:?} is stored as {stored:?}"
                );
            }
            Said::Deleted(name) => {
                ensure!(revisions.contains_key(&(name, true)), "{line:?} is lost")
            }
            Said::Listed(version, objects) => {
                let exists = |it: &&Event| {
                    !it.2 && it.0 <= *version && revisions[&(&*it.1, true)] > *version
                };
                let expected =
                    BTreeSet::from_iter(truth.iter().filter(exists).map(|it| (it.1.clone(), it.0)));
                ensure!(expected.iter().eq(objects), "the list of version {version} is wrong");
                lists += 1;
            }
            Said::Watching(version) => {
                (next, watches) = (truth.partition_point(|it| it.0 <= *version), watches + 1)
            }
            Said::Event(revision, name, is_deleted) => {
                ensure!(
                    truth.get(next) == Some(&(*revision, name.clone(), *is_deleted)),
                    "{line:?} is not {:?}",
                    truth.get(next)
                );
                (next, watched) = (next + 1, watched + 1);
            }
            Said::Done | Said::Failed(_) => {}
        }
    }
    ensure!(next == truth.len(), "the watch stopped at {:?}", truth.get(next));
    println!(
        "{lists} lists are right. The watch had {watched} of {} events, and listed again {} times.",
        truth.len(),
        watches - 1
    );
    Ok(())
}
