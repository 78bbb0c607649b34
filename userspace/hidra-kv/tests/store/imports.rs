//! An import takes effect whole, or not at all.

use anyhow::Result;
use hidra_kv::{Contents, Entry, KeyRange, Lease, Position, Store};
use hidra_orb::Draft;

use crate::{encode, entries, load, put, write};

fn entry(key: &str, lease: i64) -> Entry {
    Entry {
        key: key.into(),
        value: b"value".into(),
        create_revision: 40,
        mod_revision: 50,
        version: 3,
        lease,
    }
}

fn begin(store: &mut Draft<Contents>, entry: Entry) -> Result<u64> {
    let number = store.begin_import()?;
    store.commit();
    store.stage(number, vec![entry], Vec::new())?;
    store.commit();
    Ok(number)
}

#[test]
fn an_interrupted_import_shows_nothing_and_the_next_starts_afresh() -> Result<()> {
    let mut store = Draft::new(Contents::default());
    let first = begin(&mut store, entry("stale", 0))?;
    assert!(entries(&store, 0)?.is_empty());
    let second = begin(&mut store, entry("fresh", 7))?;
    let mut store = load(&encode(&store)?)?;
    assert!(
        store.stage(first, Vec::new(), Vec::new()).is_err()
            && store.finish_import(first, 60).is_err()
    );
    assert!(store.finish_import(second, 60).unwrap_err().to_string().contains("lease"));

    store.stage(
        second,
        Vec::new(),
        vec![Lease { revision: 0, id: 7, ttl_ms: 5_000, remaining_ms: 0 }],
    )?;
    store.commit();
    assert!(store.finish_import(second, 60)? > 60);
    store.commit();
    assert_eq!(entries(&store, 0)?, [entry("fresh", 7)]);
    assert!(store.changes(KeyRange::prefix(""), Position::before(61), false, 0).is_err());
    store.revoke(7)?;
    store.commit();
    assert!(entries(&store, 0)?.is_empty() && store.finish_import(second, 60).is_err());
    Ok(())
}

#[test]
fn an_import_replaces_no_key_that_was_written_meanwhile() -> Result<()> {
    let mut store = Draft::new(Contents::default());
    let number = begin(&mut store, entry("imported", 0))?;
    write(&mut store, put("own", "", 0))?;
    assert!(store.finish_import(number, 60).is_err() && store.begin_import().is_err());
    assert!(!encode(&store)?.windows(8).any(|it| it == b"imported"));
    Ok(())
}
