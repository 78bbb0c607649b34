//! `local`, `concurrent`, and the matrices that they give.

use crate::accept;

/// The last interface's rows: the name, `*` if it is local, and `.` under each concurrent column.
fn matrix(idl: &str) -> Vec<String> {
    let specification = accept(idl);
    let rows = &specification.tables().last().unwrap().rows;
    let draw = |row: &hidra_idl::Row| {
        assert!(row.concurrent.is_sorted_by(|a, b| a < b));
        let mark = |other| if row.concurrent.contains(&other) { '.' } else { 'x' };
        let marks: String = (0..rows.len() as u16).map(mark).collect();
        format!("{marks} {}{}", row.name, if row.is_local { "*" } else { "" })
    };
    rows.iter().map(draw).collect()
}

#[test]
fn the_bounded_buffer_without_clauses_is_mutually_exclusive() {
    assert_eq!(
        matrix(include_str!("../idl/buffer_exclusive.idl")),
        [
            "xxxxx InsertItem",
            "xxxxx GetItem",
            "xxxxx PrintBuffer*",
            "xxxxx ListItem*",
            "xxxxx PrintItems*"
        ]
    );
}

#[test]
fn the_bounded_buffer_with_clauses_has_one_writer_or_many_readers() {
    assert_eq!(
        matrix(include_str!("../idl/buffer_readers.idl")),
        [
            "xxxxx InsertItem",
            "xxxxx GetItem",
            "xx... PrintBuffer*",
            "xx... ListItem*",
            "xx... PrintItems*"
        ]
    );
}

#[test]
fn c5_either_side_may_declare_a_pair() {
    for (on_a, on_b) in [
        ("concurrent (b)", ""),
        ("", "concurrent (a)"),
        ("concurrent (b, b)", "concurrent (::I::a)"),
    ] {
        let idl = format!("interface I {{ void a() {on_a}; void b() {on_b}; }};");
        assert_eq!(matrix(&idl), ["x. a", ".x b"]);
    }
}

#[test]
fn concurrency_is_not_transitive() {
    let idl = "interface I { void a(); void b() concurrent (a, c); void c(); };";
    assert_eq!(matrix(idl), ["x.x a", ".x. b", "x.x c"]);
}

#[test]
fn a_diamond_inherits_each_operation_and_clause_once() {
    let idl = "
        interface Top { void t() concurrent (t); };
        interface Left : Top { void l() concurrent (Top::t); };
        interface Right : Top { void r(); };
        interface Bottom : Left, Right, Top { void b() concurrent (r, Left::l); };";
    assert_eq!(matrix(idl), ["..xx t", ".xx. l", "xxx. r", "x..x b"]);
}

#[test]
fn a_clause_does_not_reach_a_sibling() {
    let idl = "
        interface Top { void t(); };
        interface Left : Top { void l() concurrent (t); };
        interface Right : Top { void r(); };";
    assert_eq!(matrix(idl), ["xx t", "xx r"]);
}

#[test]
fn getters_are_local_and_concurrent_with_each_other() {
    let idl = "
        interface A { attribute long a; };
        interface B { readonly attribute long b; };
        interface C : A, B { void c() concurrent (a); };";
    assert_eq!(matrix(idl), [".x.. _get_a*", "xxxx _set_a", ".x.x _get_b*", ".xxx c"]);
}

#[test]
fn only_an_operation_that_always_runs_alone_may_change_its_servant_freely() {
    let code = accept(
        "interface A { void alone(); void named(); local void reads(); attribute long x; };
         interface B : A { void names() concurrent (named); };",
    )
    .rust();
    for method in [
        "alone(&mut self",
        "named(&self",
        "reads(&self",
        "x(&self",
        "set_x(&mut self",
        "names(&self",
    ] {
        assert!(code.contains(&format!("  fn {method}")), "{method}");
    }
}
