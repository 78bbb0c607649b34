//! Replicated objects, through the programmer's interface and `hidractl`.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::Barrier;
use std::{fs, thread};

use anyhow::Result;
use hidra_conformance::{until, Cluster, Plan};
use hidra_orb::Completion::{DidNotRun, MayHaveRun};
use hidra_orb::{Availability, ErrorKind, Reference, ReplicaRole, Start};
use serde_json::json;

use super::vault::{gate, new_gate, tally, teller, Counter, Total};
use super::vault_idl::vault::{TallyRef, TellerRef};
use super::{await_object, failure};

#[test]
fn each_call_takes_effect_once_while_replicas_come_and_go() -> Result<()> {
    let cluster = Cluster::start()?;
    let first = tally(&cluster, 1, Start::create(Total(0)))?;
    let second = tally(&cluster, 2, Start::join())?;
    let (counter, is_over) =
        (cluster.orb(2)?.resolve::<TallyRef>("tally")?, AtomicBool::new(false));
    let count = || {
        let mut sum = 0;
        while !is_over.load(SeqCst) {
            sum += 1;
            assert_eq!([counter.add(1), counter.total()], [Ok(sum), Ok(sum)]);
        }
    };
    let disturb = || {
        let progress = || {
            let before = counter.total()?;
            until("more calls", || Ok(counter.total()? > before + 5))
        };
        progress()?;
        drop(first);
        let third = tally(&cluster, 3, Start::join())?;
        progress()?;
        // Otherwise node 1 would still count, and one replica of three could not go on below.
        cluster.orb(2)?.drop_replicas("tally", &[1])?;
        progress()?;
        second.1.retire()?;
        second.1.wait()?;
        assert_eq!(
            failure(second.0.replicate::<TallyRef, _>("tally", Start::create(Total(0))).map(drop))
                .0,
            ErrorKind::AlreadyBound
        );
        second.0.replicate::<TallyRef, Total>("tally", Start::join())?.wait_until_current()?;
        cluster.down(3)?;
        progress()?;
        // It comes back by itself.
        cluster.up(3)?;
        until("the replica to return", || Ok(third.1.role() == ReplicaRole::Cohort))?;
        progress().map(|()| third)
    };
    let _third = thread::scope(|scope| {
        scope.spawn(count);
        let outcome = disturb();
        is_over.store(true, SeqCst);
        outcome
    })?;

    let total = counter.total()?;
    assert_eq!(failure(counter.stumble()), (ErrorKind::Panicked, MayHaveRun));
    let plain: TallyRef = cluster.orb(2)?.export(Total(0))?;
    assert_eq!(failure(counter.keep(plain.object())), (ErrorKind::BadValue, DidNotRun));
    let copy: TallyRef = cluster.orb(3)?.parse_reference(&counter.object().to_string())?;
    assert_eq!((copy.total(), &copy), (Ok(total), &counter));
    Ok(())
}

#[test]
fn overlapping_invocations_with_nested_calls_outlive_their_coordinator() -> Result<()> {
    let cluster = Cluster::start()?;
    let (_ledger, orb) = (tally(&cluster, 3, Start::create(Total(0)))?, cluster.orb(3)?);
    let tally: TallyRef = orb.resolve("tally")?;
    let number = new_gate();
    let first = teller(&cluster, 1, Start::create(Counter::new(&tally, number)))?;
    let client: TellerRef = orb.resolve("teller")?;
    client.fill(1_500_000)?;
    let _second = teller(&cluster, 2, Start::join())?;

    let calls = [(); 2].map(|()| client.to_async().pay_twice());
    gate(number).await_entered(2)?;
    let half = tally.total()?;
    drop(first);
    // The second replica runs both again, beside the one that it had begun.
    gate(number).await_entered(4)?;
    gate(number).admit(4);
    let paid: i64 = calls.into_iter().map(|call| call.wait()).sum::<Result<_, _>>()?;
    assert_eq!([paid, client.paid()?, tally.total()?], [2 * half; 3]);

    let error = client.call_itself(&client).unwrap_err();
    assert!(error.message().starts_with("Cycle"), "{error}");
    Ok(())
}

#[test]
fn of_replicas_that_all_retire_at_once_one_is_refused() -> Result<()> {
    let cluster = Cluster::start()?;
    let mut replicas = vec![tally(&cluster, 1, Start::create(Total(0)))?];
    replicas.extend([tally(&cluster, 2, Start::join())?, tally(&cluster, 3, Start::join())?]);
    let counter = cluster.orb(1)?.resolve::<TallyRef>("tally")?;
    for round in 1..=5 {
        // Once this has committed, each replica knows of all the others.
        assert_eq!(counter.add(1), Ok(round));
        let together = &Barrier::new(replicas.len());
        let outcomes = thread::scope(|scope| {
            let threads = Vec::from_iter(replicas.iter().map(|(_, replica)| {
                scope.spawn(move || {
                    together.wait();
                    replica.retire().map_err(|error| error.kind())
                })
            }));
            Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
        });
        let refusals = Vec::from_iter(outcomes.iter().filter_map(|it| it.err()));
        assert_eq!(refusals, [ErrorKind::TooFewReplicas]);
        for ((host, replica), _) in replicas.iter_mut().zip(outcomes).filter(|it| it.1.is_ok()) {
            *replica = host.replicate::<TallyRef, Total>("tally", Start::join())?;
            replica.wait_until_current()?;
        }
    }
    assert_eq!(counter.total(), Ok(5));
    Ok(())
}

#[test]
fn a_replica_does_not_retire_in_favour_of_one_that_has_just_been_cut_off() -> Result<()> {
    let cluster = Cluster::start_with(&Plan::faulty(&[1, 2, 3]))?;
    let staying = tally(&cluster, 1, Start::create(Total(0)))?;
    let _doomed = tally(&cluster, 3, Start::join())?;
    let counter = cluster.orb(1)?.resolve::<TallyRef>("tally")?;
    assert_eq!(counter.add(1), Ok(1));
    cluster.unplug(3, 1)?;
    assert_eq!(failure(staying.1.retire()).0, ErrorKind::TooFewReplicas);
    assert_eq!(counter.add(1), Ok(2));
    Ok(())
}

#[test]
fn hidractl_shows_compares_and_saves_replicas() -> Result<()> {
    let cluster = Cluster::start()?;
    let state = || anyhow::Ok(cluster.ask(3, "objects --timeout 90")?[0]["replication"].clone());
    let first = tally(&cluster, 1, Start::create(Total(40)).min_replicas(2))?;
    assert_eq!(failure(first.1.retire()).0, ErrorKind::TooFewReplicas);
    cluster.refuses(3, "call tally add [2]", "has 1 replicas, and needs 2")?;
    assert_eq!(state()?["state"], "read_only");

    let second = tally(&cluster, 2, Start::join())?;
    assert_eq!(cluster.run(3, "call tally add [2]")?, "42\n");
    let shown = state()?;
    let replica = |place: usize| {
        [&shown["replicas"][place]["address"]["node"], &shown["replicas"][place]["role"]]
    };
    assert_eq!(
        json!([&shown["state"], replica(0), replica(1)]),
        json!(["serving", [1, "serializer"], [2, "cohort"]])
    );
    assert!(cluster.run(3, "objects tally --compare --timeout 90")?.contains("2 replicas agree"));

    let path = cluster.file("tally.snapshot");
    let save = format!("save tally {}", path.display());
    cluster.run(3, &save)?;
    cluster.refuses(3, &save, "exists")?;
    let old: TallyRef = cluster.orb(3)?.resolve("tally")?;
    old.add(1)?;

    // Either disk has every write, but it takes both to commit, and so to wake.
    cluster.down(2)?;
    cluster.agree(&[1, 3])?;
    drop(first);
    cluster.up(2)?;
    await_object(&cluster.orb(3)?, "tally", |it| it.state == Availability::Dormant)?;
    assert_eq!(failure(old.total()).0, ErrorKind::Dormant);
    let first = tally(&cluster, 1, Start::join())?;
    assert_eq!(old.total(), Ok(43));
    let restore = || tally(&cluster, 3, Start::restore(fs::read(&path)?));
    assert!(restore().is_err_and(|it| it.to_string().contains("already named")));

    drop((first, second));
    until("the object to be gone", || Ok(state()?.is_null()))?;
    let _again = [restore()?, tally(&cluster, 1, Start::join())?];
    assert_eq!(cluster.run(1, "call tally total")?, "42\n");
    assert_eq!(state()?["min_replicas"], 2);
    assert_eq!(failure(old.total()).0, ErrorKind::Lost);
    Ok(())
}

#[test]
fn a_volatile_object_stores_nothing_and_is_lost_with_its_last_replica() -> Result<()> {
    let cluster = Cluster::start()?;
    let state = || anyhow::Ok(cluster.ask(3, "objects --timeout 90")?[0]["replication"].clone());
    let first = tally(&cluster, 1, Start::create(Total(42)).volatile())?;
    let second = tally(&cluster, 2, Start::join().volatile())?;
    let path = cluster.file("tally.snapshot");
    cluster.run(3, &format!("save tally {}", path.display()))?;
    let old: TallyRef = cluster.orb(3)?.resolve("tally")?;
    old.add(1)?;
    assert!(!cluster.data_dir(1).exists() && !cluster.data_dir(2).exists());

    // A replica that was away cannot know that the one that died had nothing newer.
    cluster.down(2)?;
    cluster.agree(&[1, 3])?;
    drop(first);
    cluster.up(2)?;
    until("the object to sleep", || Ok(state()?["state"] == "dormant"))?;
    assert_eq!(failure(old.total()).0, ErrorKind::Dormant);
    let host = cluster.host(1)?;
    let waiting = host.replicate::<TallyRef, Total>("tally", Start::join())?;
    drop(second);
    until("the object to be lost", || Ok(state()?["state"] == "lost"))?;
    cluster.refuses(3, "call tally total", "is lost")?;

    let _again = tally(&cluster, 3, Start::restore(fs::read(path)?))?;
    waiting.wait_until_current()?;
    assert_eq!(cluster.run(1, "call tally total")?, "42\n");
    assert_eq!(state()?["is_durable"], false);
    assert_eq!(failure(old.total()).0, ErrorKind::Lost);
    Ok(())
}
