//! The conflict matrix. Two operations on one object conflict unless something says otherwise.

use std::collections::{HashMap, HashSet};

use crate::model::{Interface, Model, OperationId, Role};

/// For each operation of the interface, the ascending indexes of those that may run beside it. A pair
/// may if either names the other, or if both read attributes.
pub fn concurrent(model: &Model, interface: &Interface) -> Vec<Vec<u16>> {
    let numbered = || interface.operations.iter().copied().zip(0..);
    let indexes: HashMap<OperationId, u16> = numbered().collect();
    let getters: Vec<u16> =
        numbered().filter(|&(id, _)| model[id].role == Role::Getter).map(|(_, it)| it).collect();

    let mut rows = vec![Vec::new(); indexes.len()];
    for (id, index) in numbered() {
        for partner in model[id].concurrent.iter().map(|partner| indexes[partner]) {
            rows[usize::from(index)].push(partner);
            rows[usize::from(partner)].push(index);
        }
    }
    for &getter in &getters {
        rows[usize::from(getter)].extend(&getters);
    }
    for row in &mut rows {
        row.sort_unstable();
        row.dedup();
    }
    rows
}

/// The operations that take `&self`. A base's trait serves all that inherit from it, so one clause
/// anywhere is enough.
pub fn shared(model: &Model) -> HashSet<OperationId> {
    let mut shared = HashSet::new();
    for (id, operation) in model.operations() {
        shared.extend((operation.is_local || !operation.concurrent.is_empty()).then_some(id));
        shared.extend(&operation.concurrent);
    }
    shared
}
