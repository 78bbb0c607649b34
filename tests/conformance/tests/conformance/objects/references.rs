//! References: passing, narrowing and counting them.

use anyhow::Result;
use hidra::EventKind;
use hidra_conformance::{await_event, Cluster};
use hidra_orb::Completion::DidNotRun;
use hidra_orb::{ErrorKind, Object, Reference, REBUILD_STEP};

use super::idl::shop::{NamedRef, TillRef};
use super::till::{copy, export};
use super::{failure, other_idl};

#[test]
fn an_object_lasts_exactly_while_some_process_has_a_reference() -> Result<()> {
    let cluster = Cluster::start()?;
    let (owner, giver, taker) = (cluster.orb(1)?, cluster.orb(2)?, cluster.orb(3)?);
    let ((own, probe), (own_shelf, _)) = (export(&owner)?, export(&taker)?);
    let (factory, shelf) = (copy(&own, &giver)?, copy(&own_shelf, &giver)?);
    drop(own);
    let lend = || {
        let till = factory.open_another()?;
        shelf.keep(&till).map(|()| till.object().to_string())
    };

    let text = lend()?;
    assert_eq!(shelf.kept()?.add(4), Ok(4));
    let named: NamedRef = owner.parse_reference(&text)?;
    assert_eq!(named.narrow::<TillRef>()?.itself()?.object(), named.object());
    assert_eq!(
        failure(named.narrow::<other_idl::shop::SafeRef>()),
        (ErrorKind::Mismatch, DidNotRun)
    );
    assert_eq!(failure(shelf.keep(&named.narrow()?)), (ErrorKind::BadValue, DidNotRun));
    drop(named);
    probe.await_unreferenced(0)?;
    shelf.keep(&TillRef::nil())?;
    probe.await_unreferenced(1)?;
    assert!(shelf.kept()?.is_nil());
    assert_eq!(
        failure(giver.parse_reference::<Object>(&text)),
        (ErrorKind::NoSuchObject, DidNotRun)
    );

    // The giver's node goes, and with it the factory's last reference, but not the taker's.
    let (text, node) = (lend()?, cluster.node(1)?);
    cluster.down(2)?;
    await_event(&node, |it| {
        matches!(it, EventKind::StepDone { step: REBUILD_STEP, .. }).then_some(())
    })?;
    probe.await_unreferenced(2)?;
    assert_eq!(own_shelf.kept()?.add(1), Ok(1));
    taker.close();
    probe.await_unreferenced(3)?;
    assert_eq!(failure(owner.parse_reference::<Object>(&text)).0, ErrorKind::NoSuchObject);
    Ok(())
}
