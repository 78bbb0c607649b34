//! Groups the definitions that contain each other: the strongly connected components of the graph
//! that leads from each to its members' types.

use crate::model::{Id, Kind, Model, Type};

/// The named types that a definition holds, through any typedefs, sequences and arrays.
pub fn held(model: &Model, id: Id) -> Vec<Id> {
    let kind = &model[id].kind;
    let discriminator =
        if let Kind::Union(union) = kind { Some(&union.discriminator) } else { None };
    let types = kind.members().into_iter().map(|member| &member.ty).chain(discriminator);
    types
        .filter_map(|ty| match model.innermost(ty) {
            Type::Named(id) => Some(*id),
            _ => None,
        })
        .collect()
}

#[derive(Clone, Copy)]
enum Mark {
    Unseen,
    /// At this index of those that have no component yet.
    Pending(usize),
    Placed,
}

/// Every component, after all that it holds. This is the path-based algorithm, with its own stack,
/// since forward declarations can make a chain of any length.
pub fn components(model: &Model) -> Vec<Vec<Id>> {
    let mut marks = vec![Mark::Unseen; model.ids().len()];
    let (mut components, mut pending) = (Vec::new(), Vec::new());
    // Where each component that is still growing starts in `pending`.
    let mut starts: Vec<usize> = Vec::new();
    // Each step of the search: its index in `pending`, and the edges left to follow.
    let mut path = vec![(usize::MAX, model.ids().collect::<Vec<_>>())];

    while let Some((index, edges)) = path.last_mut() {
        match edges.pop().map(|next| (next, marks[next.index()])) {
            Some((next, Mark::Unseen)) => {
                marks[next.index()] = Mark::Pending(pending.len());
                starts.push(pending.len());
                path.push((pending.len(), held(model, next)));
                pending.push(next);
            }
            Some((_, Mark::Pending(earlier))) => {
                starts.truncate(starts.partition_point(|&start| start <= earlier));
            }
            Some((_, Mark::Placed)) => {}
            None => {
                if starts.last() == Some(index) {
                    starts.pop();
                    let component = pending.split_off(*index);
                    component.iter().for_each(|id| marks[id.index()] = Mark::Placed);
                    components.push(component);
                }
                path.pop();
            }
        }
    }
    components
}
