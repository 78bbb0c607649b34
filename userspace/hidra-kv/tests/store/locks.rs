//! Locks and their tokens.

use std::time::SystemTime;

use anyhow::Result;
use hidra_kv::{Contents, Store};
use hidra_orb::{CallError, Draft};

use crate::{encode, load, restore};

const HOUR_MS: u32 = 3_600_000;

/// The snapshot of an empty store. Its last token comes before five empty parts.
fn snapshot_with(last_token: u64) -> Result<Vec<u8>> {
    let mut store = Draft::new(Contents::default());
    let (bytes, own) = (encode(&store)?, postcard::to_stdvec(&(next_token(&mut store)? - 1))?);
    let (start, end) = bytes.split_at(bytes.len() - 5);
    Ok([start.strip_suffix(&own[..]).unwrap(), &postcard::to_stdvec(&last_token)?, end].concat())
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
fn a_loaded_lock_is_held_and_a_restored_one_is_not() -> Result<()> {
    let mut store = Draft::new(Contents::default());
    let token = store.lock("door".into(), "ada".into(), HOUR_MS)?;
    store.commit();
    let bytes = encode(&store)?;

    let mut loaded = load(&bytes)?;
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
    assert!(next_token(&mut restore(&snapshot_with(last)?)?)? > last + YEAR_US);
    Ok(())
}

#[test]
fn tokens_do_not_wrap_around() -> Result<()> {
    let mut store = restore(&snapshot_with(u64::MAX - 1)?)?;
    assert!(next_token(&mut store).unwrap_err().to_string().contains("used up its tokens"));
    Ok(())
}
