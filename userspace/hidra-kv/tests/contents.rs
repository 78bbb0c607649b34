//! The store's state, without a cluster.

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::Result;
use hidra_kv::{Contents, Store};
use hidra_orb::{CallError, Draft, Replicated};

const HOUR_MS: u32 = 3_600_000;

fn encode(contents: &Contents) -> Result<Vec<u8>> {
    Ok(postcard::to_stdvec(&contents.snapshot())?)
}

fn load(bytes: &[u8]) -> Result<Contents> {
    Ok(Contents::restore(postcard::from_bytes(bytes)?))
}

fn restore(bytes: &[u8]) -> Result<Draft<Contents>> {
    let mut contents = load(bytes)?;
    contents.after_restore();
    Ok(Draft::new(contents))
}

/// The snapshot of a store that has no lock.
fn snapshot_of(values: &BTreeMap<String, String>, last_token: u64) -> Result<Vec<u8>> {
    Ok(postcard::to_stdvec(&(values, [(); 0].as_slice(), last_token))?)
}

/// Takes a lock that expires at once.
fn next_token(store: &mut Draft<Contents>) -> Result<u64> {
    let token = store.lock("door".into(), "ada".into(), 0)?;
    store.commit();
    Ok(token)
}

fn wall_us() -> Result<u64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_micros().try_into()?)
}

#[test]
fn a_snapshot_has_the_bytes_of_its_moment_whatever_came_before_or_after() -> Result<()> {
    let (mut random, mut model) = (fastrand::Rng::with_seed(1), BTreeMap::new());
    let mut store = Draft::new(load(&snapshot_of(&model, 7)?)?);
    let mut taken = Vec::new();
    for round in 0..30 {
        // The store grows, and shrinks to almost nothing, by turns.
        let deletes_in_ten = if round % 10 < 4 { 2 } else { 10 };
        for _ in 0..2000 {
            let key = random.u32(..3000).to_string();
            assert_eq!(store.get(key.clone()).ok().as_ref(), model.get(&key));
            if random.u8(..10) < deletes_in_ten {
                assert_eq!(store.delete(key.clone()).is_ok(), model.remove(&key).is_some());
            } else {
                store.put(key.clone(), round.to_string())?;
                model.insert(key, round.to_string());
            }
            store.commit();
        }
        taken.push((store.snapshot(), snapshot_of(&model, 7)?));
        if round % 3 == 0 {
            store = Draft::new(load(&encode(&store)?)?);
        }
    }
    for (snapshot, expected) in taken {
        assert!(encode(&snapshot)? == expected && encode(&load(&expected)?)? == expected);
    }
    Ok(())
}

#[test]
fn a_loaded_lock_is_held_and_a_restored_one_is_not() -> Result<()> {
    let mut store = Draft::new(Contents::default());
    let token = store.lock("door".into(), "ada".into(), HOUR_MS)?;
    store.commit();
    let bytes = encode(&store)?;

    let mut loaded = Draft::new(load(&bytes)?);
    assert_eq!(encode(&loaded)?, bytes);
    assert!(matches!(loaded.lock("door".into(), "bo".into(), 1), Err(CallError::Raised(_))));
    loaded.renew("door".into(), token, 1)?;

    let mut restored = restore(&bytes)?;
    assert!(matches!(restored.renew("door".into(), token, 1), Err(CallError::Raised(_))));
    assert!(next_token(&mut restored)? > token);
    Ok(())
}

#[test]
fn tokens_grow_through_a_restore_and_in_a_new_store() -> Result<()> {
    // Format 1 gave out the time itself.
    let mut tokens = vec![wall_us()?];
    let mut store = Draft::new(Contents::default());
    let saved = encode(&store)?;
    for round in 0..3 {
        for _ in 0..3 {
            tokens.push(next_token(&mut store)?);
        }
        // No real store grants more than one a microsecond.
        while wall_us()? <= tokens[tokens.len() - 1] {}
        store = if round == 0 { restore(&saved)? } else { Draft::new(Contents::default()) };
    }
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
    Ok(())
}

#[test]
fn a_restore_under_a_clock_that_is_behind_skips_the_tokens_that_followed_the_save() -> Result<()> {
    const YEAR_US: u64 = 365 * 86_400_000_000;
    let last = wall_us()? + YEAR_US;
    assert!(next_token(&mut restore(&snapshot_of(&BTreeMap::new(), last)?)?)? > last + YEAR_US);
    Ok(())
}

#[test]
fn tokens_do_not_wrap_around() -> Result<()> {
    let mut store = restore(&snapshot_of(&BTreeMap::new(), u64::MAX - 1)?)?;
    assert!(next_token(&mut store).unwrap_err().to_string().contains("used up its tokens"));
    Ok(())
}
