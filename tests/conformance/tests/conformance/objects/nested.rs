//! What an open nested call holds up.

use std::fs;

use anyhow::Result;
use hidra_conformance::Cluster;
use hidra_orb::{ErrorKind, Reference, Start};

use super::failure;
use super::vault::{gate, new_gate, tally, teller, Counter, Total};
use super::vault_idl::vault::{TallyRef, TellerRef};

#[test]
fn a_nested_call_to_an_absent_object_holds_up_only_the_calls_that_conflict() -> Result<()> {
    let cluster = Cluster::start()?;
    let (callee, orb) = (tally(&cluster, 3, Start::create(Total(0)))?, cluster.orb(1)?);
    let (counter, number) = (orb.resolve::<TallyRef>("tally")?, new_gate());
    let _first = teller(&cluster, 1, Start::create(Counter::new(&counter, number)))?;
    let _second = teller(&cluster, 2, Start::join())?;
    let clients: [TellerRef; 2] = [orb.resolve("teller")?, cluster.orb(2)?.resolve("teller")?];

    let payment = clients[0].to_async().pay_slowly(5);
    gate(number).await_entered(1)?;
    drop(callee);
    let conflicting = clients[0].to_async().settle();
    // A read runs on the nearest replica, so both are asked, whichever has the nested call.
    for sum in 1..=6 {
        clients[sum as usize % 2].tip(1)?;
        assert_eq!([clients[0].tips()?, clients[1].tips()?], [sum; 2]);
    }

    gate(number).open();
    let _callee = tally(&cluster, 3, Start::join())?;
    payment.wait()?;
    assert_eq!([conflicting.wait()?, counter.total()?, clients[1].tips()?], [5, 5, 6]);
    Ok(())
}

#[test]
fn an_object_is_not_saved_while_a_nested_call_stays_open() -> Result<()> {
    let cluster = Cluster::start()?;
    let (_callee, orb) = (tally(&cluster, 3, Start::create(Total(0)))?, cluster.orb(3)?);
    let (counter, number) = (orb.resolve::<TallyRef>("tally")?, new_gate());
    let _caller = teller(&cluster, 1, Start::create(Counter::new(&counter, number)))?;
    let path = cluster.file("teller.snapshot");
    let save = format!("save teller {} --force", path.display());
    cluster.run(3, &save)?;
    let good = fs::read(&path)?;

    let payment = orb.resolve::<TellerRef>("teller")?.to_async().pay_twice();
    gate(number).await_entered(1)?;
    assert_eq!(failure(orb.save("teller", &mut Vec::new())).0, ErrorKind::Conflict);
    cluster.refuses(3, &save, "nested call")?;
    assert_eq!(fs::read(&path)?, good);

    gate(number).open();
    let paid = payment.wait()?;
    cluster.run(3, &save)?;
    let host = cluster.host(2)?;
    host.replicate_by_updates::<TellerRef, Counter>("copy", Start::restore(fs::read(&path)?))?;
    assert_eq!(orb.resolve::<TellerRef>("copy")?.paid(), Ok(paid));
    Ok(())
}
