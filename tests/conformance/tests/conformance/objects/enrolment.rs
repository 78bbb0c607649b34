//! Which replicas an object counts on.

use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use hidra::DownReason;
use hidra_conformance::{Cluster, Plan};
use hidra_orb::{Availability, ErrorKind, Start};

use super::vault::{rejoin_tally, tally, three_tallies, Total};
use super::vault_idl::vault::TallyRef;
use super::{await_object, failure};

#[test]
fn a_replica_that_retires_is_unenrolled_and_its_files_are_deleted() -> Result<()> {
    let cluster = Cluster::start()?;
    let ([_first, second, third], orb) = (three_tallies(&cluster)?, cluster.orb(1)?);
    let counter: TallyRef = orb.resolve("tally")?;
    assert_eq!(counter.add(1), Ok(1));
    let files = cluster.stored_files(3, "tally")?;
    assert!(!files.is_empty());
    for file in &files {
        assert_eq!(file.metadata()?.permissions().mode() & 0o777, 0o600, "{file:?}");
    }

    third.1.retire()?;
    assert!(cluster.stored_files(3, "tally")?.is_empty());
    await_object(&orb, "tally", |it| it.enrolled == [1, 2] && it.trouble().is_none())?;

    // One that only ends stays enrolled. Of two, unlike three, one is enough for a write.
    drop(second);
    assert_eq!(counter.add(1), Ok(2));
    await_object(&orb, "tally", |it| it.enrolled == [1, 2] && it.waits_for == [2])?;
    assert!(!cluster.stored_files(2, "tally")?.is_empty());
    Ok(())
}

#[test]
fn a_node_that_leaves_the_charter_is_unenrolled() -> Result<()> {
    let cluster = Cluster::start()?;
    let ([first, second, third], orb) = (three_tallies(&cluster)?, cluster.orb(1)?);
    assert_eq!(orb.resolve::<TallyRef>("tally")?.add(7), Ok(7));
    cluster.reload(&[1, 2], &Plan::of(&[1, 2]))?;
    cluster.await_down(3, DownReason::Removed)?;
    await_object(&orb, "tally", |it| it.enrolled == [1, 2] && it.trouble().is_none())?;
    drop(third);
    assert!(!cluster.stored_files(3, "tally")?.is_empty(), "only a command deletes data");

    drop((first, second));
    let again = [rejoin_tally(&cluster, 1)?, rejoin_tally(&cluster, 2)?];
    again.iter().try_for_each(|it| it.1.wait_until_current())?;
    await_object(&orb, "tally", |it| it.enrolled == [1, 2] && it.trouble().is_none())?;
    assert_eq!(orb.resolve::<TallyRef>("tally")?.add(1), Ok(8));
    Ok(())
}

#[test]
fn two_replicas_on_one_node_count_once() -> Result<()> {
    let cluster = Cluster::start()?;
    let _first = tally(&cluster, 1, Start::create(Total(0)).min_replicas(2))?;
    let _beside = tally(&cluster, 1, Start::join())?;
    let orb = cluster.orb(3)?;
    let counter: TallyRef = orb.resolve("tally")?;
    assert_eq!(failure(counter.add(1)).0, ErrorKind::TooFewReplicas);
    let object = await_object(&orb, "tally", |it| it.replicas.len() == 2)?;
    assert_eq!(
        (object.state, object.enrolled, object.current_copies),
        (Availability::ReadOnly, vec![1], 1)
    );

    let _elsewhere = tally(&cluster, 2, Start::join())?;
    assert_eq!(counter.add(1), Ok(1));
    await_object(&orb, "tally", |it| it.replicas.len() == 3 && it.current_copies == 2).map(drop)
}
