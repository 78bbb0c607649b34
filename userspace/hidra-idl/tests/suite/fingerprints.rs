//! What changes an operation's fingerprint, and what does not.

use std::collections::HashMap;

use crate::accept;

/// That of the last operation named `f`.
fn fingerprint(idl: &str) -> u64 {
    let specification = accept(idl);
    let mut rows = specification.tables().iter().flat_map(|table| &table.rows);
    rows.rfind(|row| row.name == "f").unwrap().fingerprint
}

fn taking(types: &str) -> String {
    format!("{types} interface I {{ void f(in T x); }};")
}

#[test]
fn fingerprints_are_a_wire_format() {
    let specification = accept(
        "module Bank {
            interface Account;
            enum Colour { red, green };
            struct Node { sequence<Node, 4> kids; string<8> tags[2]; };
            union Choice switch (Colour) { case red: Node node; default: Object other; };
            exception Frozen { Account heir; };
            interface Account {
                void deposit(in long amount);
                double mix(inout Choice choice, out boolean flag) raises (Frozen);
            };
        };",
    );
    let rows = &specification.tables()[0].rows;
    assert_eq!(
        [rows[0].fingerprint, rows[1].fingerprint],
        [0x889e_4ade_af67_7efc, 0xd9b9_c1db_987a_f497]
    );
}

#[test]
fn whatever_could_be_misread_changes_it() {
    let operations = [
        "interface I { void f(); };",
        "interface J { void f(); };",
        "interface I { void f(); };\n#pragma version I 1.1",
        "interface I { oneway void f(); };",
        "interface I { long f(); };",
        "interface I { void f(in long y); };",
        "interface I { void f(out long y); };",
        "interface I { void f(inout long y); };",
        "interface I { void f(in long y, in long z); };",
        "interface I { void f(in long z, in long y); };",
        "exception E {}; interface I { void f() raises (E); };",
        "exception F {}; interface I { void f() raises (F); };",
        "exception E { long a; }; interface I { void f() raises (E); };",
        "exception E {}; exception F {}; interface I { void f() raises (E, F); };",
        "exception E {}; exception F {}; interface I { void f() raises (F, E); };",
    ];
    let types = [
        "typedef long T;",
        "typedef unsigned long T;",
        "typedef long T[1];",
        "typedef long T[2][3];",
        "typedef long T[3][2];",
        "typedef string T;",
        "typedef string<3> T;",
        "typedef sequence<long> T;",
        "typedef sequence<long, 3> T;",
        "typedef Object T;",
        "interface T {};",
        "interface U {}; typedef U T;",
        "enum T { a, b };",
        "enum T { b, a };",
        "struct T { long a; };",
        "struct T { long b; };",
        "struct U { long a; }; struct T { U a; };",
        "struct U { short a; }; struct T { U a; };",
        "union T switch (long) { case 1: long a; };",
        "union T switch (long) { case 2: long a; };",
        "union T switch (short) { case 1: long a; };",
        "union T switch (long) { case 1: case 2: long a; };",
        "union T switch (long) { case 1: default: long a; };",
        "struct T { sequence<T> a; };",
        "struct U; struct T { sequence<U> a; }; struct U { T b; long c; };",
        "struct U; struct T { sequence<U> a; }; struct U { T b; short c; };",
        "struct U; struct T { sequence<U> a; }; struct U { sequence<U> b; long c; };",
        "struct T; struct U { sequence<T> a; }; struct T { U b; long c; };",
    ];
    let mut seen = HashMap::new();
    for idl in operations.map(String::from).into_iter().chain(types.map(taking)) {
        assert_eq!(seen.insert(fingerprint(&idl), idl.clone()), None, "{idl}");
    }
}

#[test]
fn nothing_else_changes_it() {
    let plain = fingerprint("struct T { long a; }; interface I { void f(in T x); };");
    for idl in [
        "struct T { long a; }; interface I { void e(); /* New. */ void f(in T x); void g(); };",
        "struct T { long a; }; interface I { local void f(in T x) concurrent (f); };",
        "struct T { long a; }; interface I { void f(in T x); }; interface J : I {};",
        &taking("typedef long L; struct Renamed { L a; }; typedef Renamed T;"),
    ] {
        assert_eq!(fingerprint(idl), plain, "{idl}");
    }
    for [before, after] in [
        ["interface T {};", "interface T { void added(); };"],
        [
            "struct U; struct T { sequence<U> a; }; struct U { sequence<T> b; };",
            "struct T; struct U { sequence<T> b; }; struct T { sequence<U> a; };",
        ],
    ] {
        assert_eq!(fingerprint(&taking(before)), fingerprint(&taking(after)), "{after}");
    }
}
