//! Leases, with the ticks that the ORB would send.

use anyhow::Result;
use hidra_kv::{Contents, Store};
use hidra_orb::{Draft, Replicated};

use crate::{encode, entries, load, put, restore, write, NO_QUOTA};

fn pass(store: &mut Draft<Contents>, ms: u32) -> Result<()> {
    for _ in 0..ms / 100 {
        let number = store.tick(u64::MAX, 0)?;
        store.tick(number, 100)?;
        store.commit();
    }
    Ok(())
}

fn keys(store: &Draft<Contents>) -> Result<String> {
    Ok(entries(store, 0)?.iter().map(|it| it.key[0] as char).collect())
}

#[test]
fn a_lease_takes_the_keys_that_still_have_it_in_one_revision() -> Result<()> {
    let mut store = Draft::new(Contents::default());
    let id = store.grant(0, 2_000, NO_QUOTA)?.id;
    store.commit();
    ["a", "b", "c"].iter().try_for_each(|key| write(&mut store, put(key, "", id)).map(drop))?;
    let revision = write(&mut store, put("b", "", 0))?;
    pass(&mut store, 1_500)?;
    store.keep_alive(id)?;
    store.commit();
    pass(&mut store, 2_000)?;

    let saved = encode(&store)?;
    for (mut store, left_ms) in [(load(&saved)?, 100), (restore(&saved)?, 2_100)] {
        let before = store.summarize()?.revision;
        pass(&mut store, left_ms - 100)?;
        assert_eq!(keys(&store)?, "abc");
        pass(&mut store, 100)?;
        assert_eq!((keys(&store)?, store.summarize()?.revision), ("b".into(), before + 1));
        assert!(
            before >= revision && store.next_tick().is_none() && store.keep_alive(id)?.ttl_ms == 0
        );
    }
    Ok(())
}

#[test]
fn a_key_with_a_time_to_live_leaves_no_lease_behind_when_it_is_set_again() -> Result<()> {
    let mut store = Draft::new(Contents::default());
    for ttl_ms in [3_600_000, 3_600_000, 500] {
        store.put_bytes(b"k".into(), Vec::new(), ttl_ms, Vec::new())?;
        store.commit();
        assert_eq!(store.summarize()?.leases, 1);
    }
    pass(&mut store, 600)?;
    assert_eq!((keys(&store)?, store.summarize()?.leases), (String::new(), 0));
    Ok(())
}
