//! The search that both models share.

use std::hash::Hash;

use stateright::{Checker, Expectation, HasDiscoveries, Model, Path, Property};

/// A model with limits that make it finite.
pub trait Bound {
    /// What the command line calls it.
    fn name(&self) -> &'static str;

    /// Explores all of it. It fails with a counterexample, or a goal that was not reached.
    fn check(&'static self) -> Result<Size, String>;
}

/// How much there was to explore.
pub struct Size {
    /// The distinct states.
    pub states: usize,
    /// The states on the longest path that was followed.
    pub depth: usize,
}

pub fn search<M>(
    model: M,
    narrate: impl Fn(&M, Path<M::State, M::Action>) -> String,
) -> Result<Size, String>
where
    M: Model + Send + Sync + 'static,
    M::State: Clone + Hash + PartialEq + Send + Sync,
    M::Action: Clone + PartialEq,
{
    // Depth first, since a breadth of states would not fit in memory.
    let checker = model.checker().finish_when(HasDiscoveries::AnyFailures).spawn_dfs().join();
    let mut discoveries = checker.discoveries();
    for Property { name, expectation, .. } in checker.model().properties() {
        match (expectation, discoveries.remove(name)) {
            (Expectation::Always, Some(path)) => {
                return Err(format!("broke {name}\n{}", narrate(checker.model(), path)));
            }
            (Expectation::Sometimes, None) => return Err(format!("never reached {name}")),
            _ => {}
        }
    }
    Ok(Size { states: checker.unique_state_count(), depth: checker.max_depth() })
}
