//! Groups, and the one order of their changes.

use std::thread;

use anyhow::{bail, Result};
use hidra::{Address, Error, Gone, Membership, NodeId};
use hidra_conformance::{until, Cluster, Got, Mailbox};

const GROUP: &str = "crew";

/// A port that has joined.
struct Member {
    port: Mailbox,
    membership: Membership,
    /// The members that it was told of, ending with itself.
    roll: Vec<(Address, u64)>,
}

fn join(mut port: Mailbox) -> Result<Member> {
    let (membership, mut roll) = (port.join(GROUP)?, Vec::new());
    while roll.last().is_none_or(|&(address, _)| address != port.address()) {
        match port.take()? {
            Got::Joined(address, stamp) => roll.push((address, stamp)),
            other => bail!("{other:?} came before the port's own joining"),
        }
    }
    Ok(Member { port, membership, roll })
}

/// One member on each of these nodes, all of which have heard of each other.
fn crew<const N: usize>(cluster: &Cluster, ids: [NodeId; N]) -> Result<[Member; N]> {
    let mut crew = Vec::<Member>::new();
    for id in ids {
        let newest = join(cluster.port(id)?)?;
        let &(address, stamp) = newest.roll.last().unwrap();
        for elder in &mut crew {
            assert_eq!(elder.port.take()?, Got::Joined(address, stamp));
            elder.roll.push((address, stamp));
            assert_eq!(elder.roll, newest.roll);
        }
        crew.push(newest);
    }
    Ok(crew.try_into().ok().unwrap())
}

/// Takes the next change, which must be that `leaver` left, and returns its stamp.
fn see_leave(member: &mut Member, leaver: Address, why: Gone) -> Result<u64> {
    match member.port.take()? {
        Got::Left(address, stamp, reason) if (address, reason) == (leaver, why) => Ok(stamp),
        other => bail!("{other:?}, not the leaving of {leaver}: {why}"),
    }
}

fn listed(cluster: &Cluster, id: NodeId) -> Result<Vec<(Address, u64)>> {
    Ok(cluster.node(id)?.group_members()?.iter().map(|it| (it.address, it.stamp)).collect())
}

#[test]
fn all_nodes_see_concurrent_changes_in_one_order() -> Result<()> {
    const VISITS: usize = 8;
    let cluster = Cluster::start()?;
    let observers = crew(&cluster, [1, 2, 3])?;
    let visitors = (1..=3).map(|id| (0..VISITS).map(|_| cluster.port(id)).collect());
    let visitors = visitors.collect::<Result<Vec<Vec<_>>, _>>()?;
    thread::scope(|scope| {
        for ports in visitors {
            scope.spawn(|| ports.into_iter().for_each(|port| drop(join(port).unwrap())));
        }
    });

    let story = |mut it: Member| (0..3 * VISITS * 2).map(|_| it.port.take()).collect();
    let stories = observers.into_iter().map(story).collect::<Result<Vec<Vec<_>>>>()?;
    assert!(stories[0] == stories[1] && stories[1] == stories[2], "{stories:#?}");
    let stamps = stories[0].iter().map(|change| match change {
        Got::Joined(_, stamp) | Got::Left(_, stamp, Gone::Died) => stamp,
        other => panic!("unexpected {other:?}"),
    });
    assert!(stamps.is_sorted_by(|earlier, later| earlier < later), "{:#?}", stories[0]);
    Ok(())
}

#[test]
fn members_learn_how_each_one_left() -> Result<()> {
    let cluster = Cluster::start()?;
    let [on_master, mut leaving, closing, dying, mut two, mut three] =
        crew(&cluster, [1, 1, 2, 3, 2, 3])?;
    let mut last = two.roll.last().unwrap().1;
    let mut both_see = |leaver, why| {
        let stamp = see_leave(&mut two, leaver, why)?;
        assert!(stamp > last && stamp == see_leave(&mut three, leaver, why)?);
        last = stamp;
        anyhow::Ok(stamp)
    };
    let [lost, left, closed, died] =
        [&on_master, &leaving, &closing, &dying].map(|member| member.port.address());

    leaving.port.leave(leaving.membership)?;
    assert_eq!(both_see(left, Gone::Closed)?, see_leave(&mut leaving, left, Gone::Closed)?);
    closing.port.close()?;
    both_see(closed, Gone::Closed)?;
    drop(dying);
    both_see(died, Gone::Died)?;
    assert!(leaving.port.is_empty(), "a port that left hears no more");

    cluster.down(1)?;
    let stamp = both_see(lost, Gone::NodeLeft)?;
    assert_eq!(stamp >> 32, u64::from(cluster.agree(&[2, 3])?.view));
    assert_eq!([listed(&cluster, 2)?, listed(&cluster, 3)?], [&two.roll[4..]; 2]);
    Ok(())
}

#[test]
fn a_node_that_joins_late_learns_the_groups_even_as_master() -> Result<()> {
    let cluster = Cluster::start_only(&[2, 3])?;
    let elders = crew(&cluster, [3, 2])?;
    cluster.up(1)?;
    cluster.agree(&[1, 2, 3])?;
    until("node 1 to know the group", || Ok(listed(&cluster, 1)? == elders[0].roll))?;

    let newcomer = join(cluster.port(1)?)?;
    let (&(address, stamp), older) = newcomer.roll.split_last().unwrap();
    for mut elder in elders {
        assert!(older == elder.roll && older.iter().all(|&(_, earlier)| earlier < stamp));
        assert_eq!(elder.port.take()?, Got::Joined(address, stamp));
    }
    Ok(())
}

#[test]
fn groups_are_apart_and_misuse_has_its_own_errors() -> Result<()> {
    let cluster = Cluster::start()?;
    let ([mut member], mut outsider) = (crew(&cluster, [1])?, cluster.port(1)?);
    assert!(matches!(member.port.join(GROUP), Err(Error::AlreadyInGroup(_))));
    assert!(matches!(outsider.join(""), Err(Error::InvalidGroupName(_))));
    assert!(matches!(outsider.leave(member.membership), Err(Error::NotInGroup)));

    outsider.join("others")?;
    assert!(matches!(outsider.take()?, Got::Joined(address, _) if address == outsider.address()));
    assert!(member.port.is_empty());
    Ok(())
}
