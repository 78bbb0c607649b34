//! `docs/idl.md` says what the compiler does.

use hidra_idl::{Unsupported, LIMITS};

use crate::accept;

const MANUAL: &str = include_str!("../../../../docs/idl.md");

/// The rows of the first table under a heading.
fn rows(heading: &str) -> Vec<&'static str> {
    let (_, section) = MANUAL.split_once(&format!("\n## {heading}\n")).unwrap();
    let table = section.lines().skip_while(|line| !line.starts_with('|'));
    table.take_while(|line| line.starts_with('|')).skip(2).collect()
}

#[test]
fn it_lists_what_is_unsupported() {
    let row = |it: &Unsupported| format!("| {} | {} |", it.name(), it.advice());
    assert_eq!(rows("What is refused"), Vec::from_iter(Unsupported::ALL.iter().map(row)));
}

#[test]
fn it_lists_the_limits() {
    let expected = LIMITS.iter().map(|limit| format!("| {} | {} |", limit.most, limit.what));
    assert_eq!(rows("Limits"), Vec::from_iter(expected));
}

#[test]
fn its_example_has_the_table_that_it_shows() {
    let (_, example) = MANUAL.split_once("```idl\n").unwrap();
    let specification = accept(example.split_once("```").unwrap().0);
    let table = specification.tables()[0].to_string();
    assert!(MANUAL.contains(&table), "{table}");
}
