//! Invariant 5: an excluded member never reappears as though it had stayed.

use std::collections::BTreeMap;

use hidra_core::view::View;

/// A member that joined before its view must have had the same entry in the view before.
pub fn check(committed: &BTreeMap<u32, View>) {
    for (earlier, later) in committed.values().zip(committed.values().skip(1)) {
        for id in later.members.filter(|id| later.entries[id].joined != later.number()) {
            assert!(
                earlier.members.contains(id) && earlier.entries[id] == later.entries[id],
                "invariant 5: node {id:?} seems to have stayed from {earlier:?} to {later:?}",
            );
        }
    }
}
