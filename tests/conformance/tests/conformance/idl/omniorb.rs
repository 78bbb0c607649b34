//! The files of Debian's `omniorb-idl` package, as `build.rs` found them.

use std::collections::BTreeMap;

hidra_orb::include_idl!("omniorb");

const MANUAL: &str = include_str!("../../../../../docs/idl.md");

#[test]
fn each_file_builds_or_is_refused_for_a_documented_construct() {
    assert!(MANUAL.contains(&format!("the {} files", VERDICTS.len())), "is omniorb-idl installed?");
    let mut counts = BTreeMap::<&str, usize>::new();
    VERDICTS.iter().for_each(|verdict| *counts.entry(verdict).or_default() += 1);
    for (verdict, count) in counts {
        let row = match verdict {
            "compiled" => format!("| Compiled, built and linted | {count} |"),
            construct => format!("| Refused for {construct} | {count} |"),
        };
        assert!(MANUAL.contains(&row), "docs/idl.md lacks this row:\n{row}");
    }
}
