//! Names, and the commands that use them.

use std::thread;

use anyhow::Result;
use hidra_conformance::{Cluster, PATIENCE};
use hidra_orb::Completion::DidNotRun;
use hidra_orb::{ErrorKind, Object, Orb, Reference, MAX_NAME_BYTES};
use serde_json::json;

use super::idl::shop::{NamedRef, TillRef};
use super::till::{copy, export};
use super::{failure, other_idl};

#[test]
fn a_name_has_one_object_and_outlives_any_minority() -> Result<()> {
    let cluster = Cluster::start()?;
    let orbs = [cluster.orb(1)?, cluster.orb(2)?, cluster.orb(3)?];
    let [first, second, third] = &orbs;

    let contend = |orb: &Orb| orb.bind("prize", &export(orb)?.0);
    let outcomes = thread::scope(|scope| {
        orbs.each_ref().map(|orb| scope.spawn(|| contend(orb))).map(|it| it.join().unwrap())
    });
    let refused = outcomes.iter().filter_map(|it| it.as_ref().err());
    assert_eq!(Vec::from_iter(refused.map(|it| it.kind())), [ErrorKind::AlreadyBound; 2]);
    let winner = orbs[outcomes.iter().position(Result::is_ok).unwrap()].address();
    assert_eq!(third.resolve::<Object>("prize")?.address(), Some(winner));
    second.unbind("prize")?;
    assert_eq!(failure(first.resolve::<Object>("prize")), (ErrorKind::NotBound, DidNotRun));
    assert_eq!(failure(first.unbind("prize")), (ErrorKind::NotBound, DidNotRun));

    // Node 1 orders the groups' changes, and binds a name for another node's object.
    let (longest, (till, probe)) = ("n".repeat(MAX_NAME_BYTES), export(second)?);
    first.bind(&longest, &copy(&till, first)?)?;
    for bad in ["", "a\nb", &format!("{longest}n")] {
        assert_eq!(failure(second.bind(bad, &till)), (ErrorKind::BadValue, DidNotRun));
    }
    drop(till);
    contend(first)?;
    cluster.down(1)?;
    cluster.agree(&[2, 3])?;
    assert_eq!(
        Vec::from_iter(third.bindings(PATIENCE)?.into_iter().map(|it| it.name)),
        [&*longest]
    );
    assert_eq!(third.resolve::<TillRef>(&longest)?.add(1), Ok(1));
    contend(third)?;

    cluster.up(1)?;
    cluster.agree(&[1, 2, 3])?;
    let returned = cluster.orb(1)?;
    assert_eq!(returned.resolve::<NamedRef>(&longest)?.name()?, "");
    assert_eq!(
        failure(returned.resolve::<other_idl::shop::SafeRef>(&longest)).0,
        ErrorKind::Mismatch
    );
    probe.await_unreferenced(0)?;
    returned.unbind(&longest)?;
    probe.await_unreferenced(1)
}

#[test]
fn hidractl_lists_objects_and_calls_them_in_json() -> Result<()> {
    let cluster = Cluster::start()?;
    let orb = cluster.orb(2)?;
    let (till, _) = export(&orb)?;
    orb.bind("till", &till)?;

    let expected = json!([{ "name": "till", "interface": "Shop::Till", "address": orb.address(), "replication": null }]);
    assert_eq!(cluster.ask(1, "objects --timeout 90")?, expected);
    let text = cluster.run(1, "objects till --timeout 90")?;
    assert!(text.contains("    long add(in long amount) raises (Overdrawn);\n"), "{text}");

    assert_eq!(cluster.run(1, r#"call till add {"amount":5}"#)?, "5\n");
    assert_eq!(cluster.ask(3, &format!("call {} add [2]", till.object()))?, json!({ "result": 7 }));
    let raised = "raised {\"Overdrawn\":{\"balance\":7}}\n";
    assert_eq!(cluster.attempt(1, "call till add [-8]")?, (Some(3), raised.into()));
    assert_eq!(cluster.run(1, &format!("call till keep [\"{}\"]", till.object()))?, "");
    assert_eq!(cluster.ask(1, "call till kept")?, json!({ "result": till.object() }));

    for (line, reason) in [
        (r#"call till add {"amuont":5}"#, "unknown field `amuont`"),
        ("call till add [5", "not JSON"),
        ("call till subtract", r#"Shop::Till has no operation "subtract" (the call did not run)"#),
        ("--json call tlil add", r#""kind":"not_bound""#),
    ] {
        cluster.refuses(1, line, reason)?;
    }
    assert_eq!(till.add(0), Ok(7));
    Ok(())
}
