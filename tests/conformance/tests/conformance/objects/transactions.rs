//! Atomic calls across objects.

use anyhow::Result;
use hidra_conformance::Cluster;
use hidra_orb::{atomically, CallError, ErrorKind, Reference, Start};

use super::account::{host, Balance};
use super::vault_idl::vault::AccountRef;
use super::{failure, system};

#[test]
fn transfers_keep_the_total_through_refusals_conflicts_and_crashes() -> Result<()> {
    const NAMES: [&str; 3] = ["teller", "left", "right"];
    let cluster = Cluster::start()?;
    let firsts = NAMES.map(|it| host(&cluster, 1, it, Start::create(Balance::default())).unwrap());
    let _seconds = NAMES.map(|name| host(&cluster, 2, name, Start::join()).unwrap());
    let orb = cluster.orb(3)?;
    let [teller, left, right] = NAMES.map(|name| orb.resolve::<AccountRef>(name).unwrap());
    let balances = || [&teller, &left, &right].map(|it| it.balance().unwrap());
    left.change(100)?;
    teller.r#move(&left, &right, 50)?;

    assert!(matches!(teller.r#move(&left, &right, 51), Err(CallError::Raised(_))));
    assert_eq!(failure(system(teller.r#move(&left, &right, 13))).0, ErrorKind::Panicked);
    let twice = system(teller.r#move(&left, &left, 1)).unwrap_err();
    assert!(twice.message().contains("each object once"), "{twice}");
    assert_eq!(failure(atomically(|| left.gamble())).0, ErrorKind::Unsupported);
    assert_eq!(balances(), [1, 50, 50]);

    // They take the two in opposite orders, which would deadlock if either waited.
    let mut expected = balances();
    for first in firsts {
        let teller = teller.to_async();
        let calls = [(teller.r#move(&left, &right, 5), 5), (teller.r#move(&right, &left, 2), -2)];
        drop(first);
        for (call, amount) in calls {
            match system(call.wait()) {
                Ok(()) => expected = [expected[0] + 1, expected[1] - amount, expected[2] + amount],
                Err(error) => assert!(error.message().contains("busy with another"), "{error}"),
            }
        }
        assert_eq!(balances(), expected);
    }
    assert!(expected[0] >= 4);
    Ok(())
}
