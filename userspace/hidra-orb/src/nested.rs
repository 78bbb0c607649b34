//! For `#[serde(with)]` on the members through which a type contains itself. It refuses values that
//! are nested too deeply, so that no message overflows a stack.

use std::cell::Cell;

use serde::{de, ser, Deserialize, Deserializer, Serialize, Serializer};

/// How many such members may be inside each other.
pub const MAX_DEPTH: usize = 64;
/// Levels that hold kilobytes each would exhaust a stack before they reach that depth.
const MAX_STACK_BYTES: usize = 512 << 10;

thread_local! {
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// Where this thread's stack was at the outermost level.
    static STACK_BASE: Cell<usize> = const { Cell::new(0) };
}

/// One level, which ends when this is dropped, even by a panic.
struct Level;

impl Level {
    fn enter() -> Result<Self, String> {
        let depth = DEPTH.get();
        let stack = std::ptr::from_ref(&depth).addr();
        if depth == 0 {
            STACK_BASE.set(stack);
        }
        if depth == MAX_DEPTH || STACK_BASE.get().abs_diff(stack) > MAX_STACK_BYTES {
            return Err(format!("a recursive value is nested more than {depth} deep"));
        }
        DEPTH.set(depth + 1);
        Ok(Self)
    }
}

impl Drop for Level {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
    }
}

/// Writes a member, unless it lies too deep.
pub fn serialize<T: Serialize, S: Serializer>(member: &T, to: S) -> Result<S::Ok, S::Error> {
    let _level = Level::enter().map_err(ser::Error::custom)?;
    member.serialize(to)
}

/// Reads a member, unless it lies too deep.
pub fn deserialize<'de, T, D>(from: D) -> Result<T, D::Error>
where
    T: Deserialize<'de>,
    D: Deserializer<'de>,
{
    let _level = Level::enter().map_err(de::Error::custom)?;
    T::deserialize(from)
}
