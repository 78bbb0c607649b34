//! What is refused, and in which words.

use std::collections::BTreeSet;

use hidra_idl::Unsupported;

use crate::{accept, assert_refused, load};

/// Each line is a file, `=>`, and words of its error.
fn assert_all_refused(cases: &str) {
    for case in cases.trim().lines() {
        let (idl, words) = case.split_once(" => ").unwrap();
        assert_refused(load(idl), words);
    }
}

#[test]
fn an_error_shows_the_line_and_a_hint() {
    let error =
        load("module Bank { struct Money { long cents; }; };\ntypedef money Cash;\n").unwrap_err();
    let expected = "\
error: `money` is not defined
  --> test.idl:2:9
  |
2 | typedef money Cash;
  |         ^^^^^
  |
  = hint: did you mean `Bank::Money`?";
    assert_eq!(error.to_string(), expected);
    assert!(format!("{error:?}").ends_with(expected));
    assert_eq!(error.unsupported(), None);
}

#[test]
fn bad_syntax() {
    assert_all_refused(
        r#"
        struct A { long a; } => expected `;`, found the end of the file
        module A { const long a = 1; => this brace is never closed
        const long a = 1; }; => this closes nothing
        long a; => expected a definition
        struct A { long string; }; => write `_string`
        struct A { long __a; }; => a name is a letter
        struct A { unsigned a; }; => `long long` must follow
        struct Año { long a; }; => unexpected character `ñ`
        enum A { a, }; => no comma follows the last one
        enum A { a = 1 }; => with no values
        typedef sequence<long>> A; => expected a name, found `>>`
        union A switch (long) { long a; }; => expected a label
        interface A { f(); }; => needs a result type
        interface A { long size; }; => write `attribute long size;`
        interface A { void f(long a); }; => expected `in`, `out` or `inout`
        interface A { void f() concurrent (); }; => expected a name
        interface A { void f() concurrent (f) raises (E); }; => the order is
        interface A { oneway local void f(); }; => the order is
        interface A { local attribute long a; }; => always local
        interface A { attribute long a raises (E); }; => `getraises` then `setraises`
        interface A { interface B {}; }; => holds no modules or interfaces
        /* open => this comment never ends
        const string a = "open; => this literal never ends
        const string a = "\q"; => invalid escape
        const string a = "\ud800"; => invalid escape
        const char a = 'ab'; => not one character
        const long a = 09; => not a valid number
        const long a = 12ab; => not a valid number
        const long a = 18446744073709551616; => not a valid number
        const double a = 1e999; => not a valid number"#,
    );
}

#[test]
fn bad_names_and_types() {
    assert_all_refused(
        "
        typedef int A; => IDL calls it `long`
        typedef A A; => `A` is not defined
        module M { typedef long A; }; typedef long B; typedef M::B C; => `M::B` is not defined
        typedef long A; struct A { long a; }; => `A` is declared twice
        interface A {}; interface A {}; => `A` is declared twice
        struct A; union A switch (long) { case 1: long a; }; => `A` is declared twice
        enum A { x }; enum B { x }; => the scope around their enum
        struct A { long a, a; }; => `a` is declared twice in `A`
        struct A {}; => has no members
        struct A { A a; }; => `A` is not complete here
        struct A; typedef A B[2]; => `A` is not complete here
        struct A; => declared but never defined
        exception E {}; struct A { E e; }; => is an exception, not a type
        union A switch (float) { case 1: long a; }; => cannot switch on this type
        union A switch (long) { case 1: long a; case 2 - 1: long b; }; => `case 1` is used twice
        union A switch (long) { default: long a; default: long b; }; => `default` is used twice
        union A switch (boolean) { case TRUE: case FALSE: default: long a; }; => no value is left
        enum E { e }; enum F { f }; union A switch (E) { case f: long a; }; => f is not a value of `E`",
    );
}

#[test]
fn bad_constants() {
    assert_all_refused(
        r#"
        const short a = 32768; => from -32768 to 32767
        const octet a = -1; => from 0 to 255
        const long a = 1.5; => 1.5 is not a value of `long`
        const float a = 1e39; => within its range
        const boolean a = 1; => TRUE or FALSE
        const string<1> a = "ab"; => is not a value of `string<1>`
        const long a = 1 / 0; => divides by zero
        const double a = 1.0 / 0; => divides by zero
        const long a = 1 << 64; => a shift is by 0 to 63
        const long a = 0xffffffffffffffff * 0xffffffffffffffff; => overflows
        const double a = 1.0 % 2; => does not apply
        const string a = "a" + "b"; => does not apply
        const long a = a; => `a` is not defined
        typedef long A; const long b = A; => is a typedef, not a constant
        const sequence<long> a = 1; => a constant is a number
        typedef long A[0]; => this size is zero
        typedef string<-1> A; => -1 is not a value"#,
    );
}

#[test]
fn bad_interfaces() {
    assert_all_refused(
        "
        interface A : A {}; => `A` is not defined
        interface A; interface A : A {}; => only declared so far
        struct S { long a; }; interface A : S {}; => is a struct, not an interface
        interface A {}; interface B : A, A {}; => `A` is listed twice
        interface A { void f(); void f(in long a); }; => no overloading
        interface A { void f(); }; interface B : A { void f(); }; => `f` is declared twice in `B`
        interface A { void f(); }; interface B { void f(); }; interface C : A, B {}; => twice in `C`
        interface A { enum T { a }; }; interface B { enum T { b }; }; interface C : A, B { T f(); }; => write `A::T` or `B::T`
        interface A { void f(in long a, out long a); }; => `a` is declared twice
        interface A { oneway long f(); }; => nothing can come back
        interface A { oneway void f(inout long a); }; => nothing can come back
        exception E {}; interface A { oneway void f() raises (E); }; => nothing can come back
        exception E {}; interface A { void f() raises (E, E); }; => `E` is listed twice
        exception E {}; interface A { readonly attribute long a, b raises (E); }; => stand alone
        interface A { void f() raises (A); }; => is an interface, not an exception
        interface A { void f() concurrent (g); }; => there is no operation `g`
        interface A { void f() concurrent (A); }; => is an interface, not an operation
        interface A { void f(); }; interface B { void g() concurrent (A::f); }; => does not inherit",
    );
}

#[test]
fn names_that_would_collide_in_rust() {
    assert_all_refused(
        "
        struct A { long fooBar, foo_bar; }; => both need the name `foo_bar`
        enum A { dark_blue, DarkBlue }; => both need the name `DarkBlue`
        const long maxSize = 1; const long MAX_SIZE = 2; => both need the name `MAX_SIZE`
        interface Foo {}; struct FooRef { long a; }; => both need the name `FooRef`
        interface Foo {}; interface FooAsync {}; => both need the name `FooAsync`
        interface Foo {}; module foo { typedef long A; }; => both need the name `foo`
        interface A { attribute long b; void setB(); }; => both need the name `set_b`
        interface A { exception FError {}; void f() raises (FError); }; => the name `FError`
        interface A { long f(out long result, out long returnValue); }; => `return_value`
        union A switch (long) { case 1: long _default; }; => both need the name `Default`",
    );
}

#[test]
fn every_unsupported_construct_is_refused_by_name() {
    let cases = [
        (Unsupported::Any, "typedef sequence<any> A;"),
        (Unsupported::TypeCode, "typedef CORBA::TypeCode A;"),
        (Unsupported::ValueType, "custom valuetype A { public long a; };"),
        (Unsupported::ValueType, "typedef ValueBase A;"),
        (Unsupported::Fixed, "typedef fixed<5, 2> A;"),
        (Unsupported::Fixed, "const double a = 1.50d;"),
        (Unsupported::LongDouble, "typedef long double A;"),
        (Unsupported::Native, "interface A { native B; };"),
        (Unsupported::Context, "interface A { void f() context (\"user\"); };"),
        (Unsupported::AbstractInterface, "abstract interface A {};"),
        (Unsupported::LocalInterface, "local interface A {};"),
        (Unsupported::Component, "component A {};"),
        (Unsupported::Import, "import ::A;"),
        (Unsupported::TypeId, "interface A { typeid A \"IDL:B:1.0\"; };"),
        (Unsupported::Annotation, "struct A { @key long a; };"),
        (Unsupported::Map, "typedef map<long, long> A;"),
        (Unsupported::Bits, "bitmask A { a };"),
        (Unsupported::StructInheritance, "struct A { long a; }; struct B : A { long b; };"),
        (Unsupported::TemplateModule, "module A <typename T> {};"),
        (Unsupported::CorbaBuiltIn, "interface A : CORBA::Current {};"),
        (Unsupported::FunctionMacro, "#define A(b) b"),
    ];
    for (construct, idl) in cases {
        assert_eq!(load(idl).unwrap_err().unsupported(), Some(construct), "{idl}");
        assert_refused(load(idl), construct.name());
    }
    let tried = BTreeSet::from_iter(cases.map(|(construct, _)| construct));
    assert_eq!(Vec::from_iter(tried), Unsupported::ALL);
}

#[test]
fn a_name_is_found_in_the_nearest_scope_or_base() {
    let code = accept(
        "typedef long T;
         interface A { typedef short T; };
         interface B : A { typedef octet T; };
         interface C : A {};
         interface D : C, B { T near(); ::T far(); C::T inherited(); };",
    )
    .rust();
    for method in [
        "near(&mut self) -> Result<b::T",
        "far(&mut self) -> Result<T",
        "inherited(&mut self) -> Result<a::T",
    ] {
        assert!(code.contains(method), "{method}");
    }
}

#[test]
fn an_interface_that_is_only_declared_gets_a_warning() {
    let specification = accept("interface A; interface B; interface B {}; interface B;");
    let [warning] = specification.warnings() else { panic!("{:?}", specification.warnings()) };
    assert!(warning.starts_with("warning: `A` is declared but never defined"), "{warning}");
}
