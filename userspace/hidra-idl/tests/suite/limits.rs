//! Each limit is exact, and input that would explode in a naive compiler does not.

use hidra_idl::{Compiler, Error, Specification, LIMITS};

use crate::{accept, assert_refused, directory, load};

fn each(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(line).collect()
}

fn limit(what: &str) -> (usize, String) {
    let limit = LIMITS.iter().find(|limit| limit.what.contains(what)).unwrap();
    (limit.most, format!("more than {} {}", limit.most, limit.what))
}

/// `attempt` is given a count of what the limit counts.
#[track_caller]
fn assert_exact(
    what: &str,
    attempt: impl Fn(usize) -> Result<Specification, Error>,
) -> Specification {
    let (most, words) = limit(what);
    assert_refused(attempt(most + 1), &words);
    attempt(most).unwrap()
}

fn nest(count: usize, open: &str, core: &str, close: &str) -> String {
    open.repeat(count) + core + &close.repeat(count)
}

fn load_first(files: Vec<String>) -> Result<Specification, Error> {
    let files = directory(files.into_iter().enumerate().map(|(n, text)| (n.to_string(), text)));
    Compiler::new().load(files.path().join("0"))
}

#[test]
fn sizes() {
    assert_exact("in one file", |n| load_first(vec![" ".repeat(n)]));
    assert_exact("in a name", |n| load(format!("typedef long {};", "a".repeat(n))));
    assert_exact("string literal", |n| load(format!("const string a = \"{}\";", "a".repeat(n))));
    assert_exact("one dimension", |n| load(format!("typedef long A[{n}];")));
    let bytes = |n: usize| {
        format!(
            "typedef octet K[32][32]; struct A {{ K k[15]; octet {} z; }};",
            each(n - 15 * 1024 - 1, |n| format!("a{n},"))
        )
    };
    assert_exact("of stack", |n| load(bytes(n)));
    let parameters = "typedef long A[32][32][3]; interface I { void f(in A a, in A b); };";
    assert_refused(load(parameters), &limit("of stack").1);
}

#[test]
fn depths() {
    // The emitter and its formatter recurse too, on a test's small stack.
    assert_exact("of braces", |n| load(nest(n, "module m {", "typedef long A;", "};"))).rust();
    assert_exact("of braces", |n| load(format!("const long a = {};", nest(n, "(", "1", ")"))));
    assert_exact("of braces", |n| load(format!("#if {}1\n#endif", "!".repeat(n))));
    let sequence = |n| format!("typedef {} A;", nest(n - 1, "sequence<", "long", ">"));
    assert_exact("layers", |n| load(sequence(n))).rust();
    let aliases = |n| each(n, |n| format!("typedef T{n} T{};", n + 1));
    assert_exact("layers", |n| load(format!("typedef long T0; {}", aliases(n - 1))));
    assert_exact("layers", |n| load(format!("typedef long A{};", "[1]".repeat(n - 1)))).rust();

    let macros = |n| each(n, |n| format!("#define M{n} M{}\n", n + 1));
    assert_exact("macros within", |n| load(macros(n) + "typedef long M0;"));
    let includes =
        |n| (1..=n).map(|n| format!("#include \"{n}\"")).chain([String::new()]).collect();
    assert_exact("levels of `#include`", |n| load_first(includes(n)));

    for opening in ["struct A {", "union A switch (", "module A {"] {
        assert_refused(load(opening.repeat(1000)), &limit("of braces").1);
    }
}

#[test]
fn interfaces() {
    let chain = |n| each(n, |n| format!("interface I{} : I{n} {{}};", n + 1));
    assert_exact("indirect bases", |n| load(format!("interface I0 {{}}; {}", chain(n))));
    let operations = |n| each(n, |n| format!("void f{n}();"));
    assert_exact("operations in an", |n| load(format!("interface I {{ {} }};", operations(n))));

    let heirs = each(100, |n| format!("interface J{n} : I {{}};"));
    let parameters = each(500, |n| format!("in long a{n},"));
    let wide = format!("interface I {{ void f({parameters} in long z); }}; {heirs}");
    assert_refused(load(wide), &limit("parameters and exceptions").1);
    let getters = each(500, |n| format!("readonly attribute long a{n};"));
    let dense = format!(
        "interface I {{ {getters} }}; {}",
        each(4, |n| format!("interface J{n} : I {{}};"))
    );
    assert_refused(load(dense), &limit("concurrent pairs").1);
}

#[test]
fn doubling_macros_and_includes_are_stopped() {
    let name = "a".repeat(100);
    let macros = each(30, |n| format!("#define {name}{n} {name}{0} {name}{0}\n", n + 1));
    assert_refused(load(format!("{macros}{name}0")), &limit("from all macros").1);
    let twice = |n| format!("#include \"{n}\"\n").repeat(2);
    let files = (1..30).map(twice).chain([" ".repeat(10_000)]).collect();
    assert_refused(load_first(files), &limit("in included files").1);
}

/// Walked as trees, these have billions of nodes.
#[test]
fn doubling_types_and_diamonds_compile() {
    let types = each(30, |n| {
        format!(
            "union T{} switch (long) {{ case 1: T{n} a; case 2: T{n} b; case 3: T{n} c; }};",
            n + 1
        )
    });
    let diamonds = each(31, |n| {
        format!("interface A{0} : A{n}, B{n} {{}}; interface B{0} : A{n}, B{n} {{}};", n + 1)
    });
    let specification = accept(format!(
        "typedef long T0; {types} interface A0 {{ typedef T30 T; }}; interface B0 {{}}; {diamonds}
         interface Last : A31, B31 {{ T f(in T0 a); }};"
    ));
    assert_eq!(specification.tables().last().unwrap().rows.len(), 1);
}

#[test]
fn long_chains_need_no_deep_stack() {
    let sum = accept(format!("const long a = 1{};", "+1".repeat(20_000)));
    assert!(sum.rust().contains("= 20001;"));
    let forwards = each(3000, |n| format!("struct S{n};"));
    let ring = each(3000, |n| format!("struct S{n} {{ sequence<S{}> next; }};", n + 1));
    let ring = forwards + "struct S3000;" + &ring + "struct S3000 { sequence<S0> next; };";
    assert_eq!(accept(ring + "interface I { S0 f(); };").tables().len(), 1);
}
