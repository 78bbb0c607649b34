//! Calls, and each way in which one can fail.

use std::time::{Duration, Instant};

use anyhow::Result;
use hidra_conformance::{Cluster, Plan};
use hidra_orb::Completion::{DidNotRun, MayHaveRun, Ran};
use hidra_orb::{CallError, ErrorKind, Options, Reference};

use super::idl::shop::{till::AddError, NamedRef, Overdrawn, TillRef};
use super::till::{copy, export};
use super::{failure, other_idl, system};

#[test]
fn a_call_brings_a_result_an_exception_or_a_cause() -> Result<()> {
    let cluster = Cluster::start()?;
    let (own, _) = export(&cluster.orb(1)?)?;
    let till = copy(&own, &cluster.orb(2)?)?;

    assert_eq!((till.add(5), own.add(1)), (Ok(5), Ok(6)));
    let overdrawn = AddError::Overdrawn(Overdrawn { balance: 6 });
    assert_eq!(till.add(-7), Err(CallError::Raised(overdrawn)));
    till.set_name("front")?;
    assert_eq!(NamedRef::from(till.clone()).name()?, "front");
    let calls = [1, 2, 3].map(|amount| till.to_async().add(amount));
    assert_eq!(calls.map(pollster::block_on), [Ok(7), Ok(9), Ok(12)]);

    let error = till.stumble().unwrap_err();
    assert_eq!((error.kind(), error.completion()), (ErrorKind::Panicked, MayHaveRun));
    assert!(error.message().contains("a loose floorboard"), "{error}");
    assert_eq!(till.add(0), Ok(12));

    assert_eq!(till.grow(&[1; 50_000], 50_002)?[49_999..], [1, 7, 7]);
    assert_eq!(failure(TillRef::nil().notes()), (ErrorKind::NoSuchObject, DidNotRun));
    assert_eq!(failure(till.add_to(&TillRef::nil(), 1)), (ErrorKind::Failed, MayHaveRun));

    let other: other_idl::shop::TillRef = till.narrow()?;
    assert_eq!(failure(system(other.add(1))), (ErrorKind::Mismatch, DidNotRun));
    assert_eq!(failure(other.added_first()), (ErrorKind::Mismatch, DidNotRun));
    assert_eq!((other.notes(), till.add(0)), (Ok(vec![]), Ok(12)));
    Ok(())
}

#[test]
fn what_is_too_large_is_refused_on_the_side_that_has_it() -> Result<()> {
    let cluster = Cluster::start()?;
    let (till, _) = export(&cluster.orb(1)?)?;
    assert_eq!(failure(till.set_name(&"x".repeat(16 << 20))), (ErrorKind::TooLarge, DidNotRun));
    assert_eq!(failure(till.read_out(16 << 20).map(|it| it.len())), (ErrorKind::TooLarge, Ran));
    Ok(())
}

#[test]
fn calls_overlap_as_declared_and_keep_their_order() -> Result<()> {
    let cluster = Cluster::start()?;
    let (own, probe) = export(&cluster.orb_with(1, Options::default().threads(3))?)?;
    let client = cluster.orb(2)?;
    let till = copy(&own, &client)?;
    let (ahead, barrier) = (till.to_async(), || till.narrow::<NamedRef>());

    let calls = [ahead.look(), ahead.look(), ahead.lock_up(), ahead.look()];
    for (entered, finishing) in [(2, 2), (3, 1), (4, 1)] {
        barrier()?;
        probe.await_entered(entered)?;
        probe.admit(finishing);
    }
    calls.into_iter().try_for_each(|call| call.wait())?;

    // The pool has three threads, and lookups have their own.
    let calls = [(); 4].map(|()| ahead.look());
    probe.await_entered(7)?;
    barrier()?;
    probe.await_entered(7)?;
    probe.admit(4);
    calls.into_iter().try_for_each(|call| call.wait())?;

    // A nested call passes a writer that waits for its parent.
    let calls = [ahead.look_at(&till), ahead.lock_up()];
    barrier()?;
    probe.admit(3);
    calls.into_iter().try_for_each(|call| call.wait())?;
    let error = till.add_to(&till, 1).unwrap_err();
    assert!(error.message().contains("would wait for ever for the add_to"), "{error}");

    // More than a window of one-way calls, which the first holds up.
    let (held, notes) = (ahead.lock_up(), Vec::from_iter((0..600).map(|it| ahead.note(it))));
    probe.admit(1);
    notes.into_iter().chain([held]).try_for_each(|call| call.wait())?;
    assert_eq!(till.notes()?, Vec::from_iter(0..600));
    Ok(())
}

#[test]
fn a_call_ends_at_its_deadline_or_with_its_server() -> Result<()> {
    let cluster = Cluster::start()?;
    let (server, client) = (cluster.orb(1)?, cluster.orb(2)?);
    let (own, probe) = export(&server)?;
    let till = copy(&own, &client)?;

    let late = till.with_deadline(Instant::now());
    assert_eq!(failure(late.notes()), (ErrorKind::TimedOut, DidNotRun));
    let held = till.to_async().lock_up();
    probe.await_entered(1)?;
    let hasty = till.with_timeout(Duration::from_millis(50));
    assert_eq!(failure(hasty.notes()).0, ErrorKind::TimedOut);

    // One that closes finishes what it has begun.
    server.close();
    assert_eq!(failure(till.notes()), (ErrorKind::Gone, DidNotRun));
    probe.admit(1);
    assert_eq!((held.wait(), server.wait()), (Ok(()), Ok(())));
    assert_eq!(failure(own.notes()), (ErrorKind::Closed, DidNotRun));

    let server = cluster.orb(3)?;
    let (own, probe) = export(&server)?;
    let till = copy(&own, &client)?;
    let held = till.to_async().lock_up();
    probe.await_entered(1)?;
    cluster.down(3)?;
    assert_eq!(failure(held.wait()), (ErrorKind::Gone, MayHaveRun));
    assert_eq!(failure(till.notes()), (ErrorKind::Gone, DidNotRun));
    assert_eq!(failure(server.wait()).0, ErrorKind::Closed);
    probe.admit(1);
    Ok(())
}

#[test]
fn a_node_that_is_cut_off_neither_serves_nor_leaves_its_callers_waiting() -> Result<()> {
    let cluster = Cluster::start_with(&Plan { is_faulty: true, ..Plan::of(&[1, 2, 3]) })?;
    let (orb, other) = (cluster.orb(3)?, cluster.orb(1)?);
    let (till, probe) = export(&orb)?;
    orb.bind("till", &till)?;
    cluster.unplug(3, 1)?;
    cluster.agree(&[1, 2])?;
    other.bind("till", &export(&other)?.0)?;

    probe.admit(1);
    let (call, found) = (till.to_async().look(), orb.resolve::<TillRef>("till"));
    assert_eq!([failure(call.wait()).0, failure(found).0], [ErrorKind::NoQuorum; 2]);
    assert_eq!(failure(till.look()), (ErrorKind::NoQuorum, DidNotRun));
    cluster.plug(3, 1)?;
    assert_eq!(failure(orb.wait()).0, ErrorKind::Closed);
    probe.await_entered(0)
}
