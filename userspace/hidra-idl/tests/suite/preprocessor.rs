//! Files as people save them, directives, and repository ids.

use hidra_idl::{Compiler, Specification};

use crate::{accept, assert_refused, directory, load};

fn ids(specification: &Specification) -> Vec<&str> {
    specification.tables().iter().map(|table| &*table.repository_id).collect()
}

#[test]
fn line_ends_and_marks_change_nothing() {
    let plain = "#define T \\\n long\n// About A.\ninterface A { T f(); };\n#if 1\n#endif\n";
    let expected = accept(plain).rust();
    assert!(expected.contains("/// About A.") && expected.contains("Result<i32"));
    for saved in [
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\r"),
        plain.replace(' ', "\u{a0}").replace("About\u{a0}", "About "),
        format!("\u{feff}{plain}"),
        plain.trim_end().into(),
    ] {
        assert_eq!(accept(&saved).rust(), expected, "{saved:?}");
    }
}

#[test]
fn other_encodings_pass_in_comments_and_are_named_elsewhere() {
    assert_eq!(ids(&accept(b"// Mu\xf1oz\ninterface A {}; /* \xe9*/")), ["IDL:A:1.0"]);
    assert_refused(load(b"const string a = \"Mu\xf1oz\";"), "save the file as UTF-8");
    assert_refused(load(b"typedef long A\xf1o;"), "save the file as UTF-8");
    assert_refused(load(b"\xff\xfe/\0/\0"), "UTF-16");
    assert_refused(load("\x1b[32mtypedef"), "unexpected character `\u{fffd}` (\\u{1b})");
}

#[test]
fn conditions_are_those_of_c() {
    let holds = |condition: &str| {
        let idl = format!("#define TWO 1 + 1\n#if {condition}\ninterface A {{}};\n#endif");
        !accept(idl).tables().is_empty()
    };
    for condition in [
        "TWO * 2 == 3",
        "defined TWO && !defined(THREE) && __HIDRA_IDL__",
        "1 || 1 / 0",
        "UNKNOWN ? 0 : 0x10UL >> 4",
        "-1 < 0 == 1 && ~0 == -1 && 2 >= 2 && 7 - 2 - 1 == 4",
    ] {
        assert!(holds(condition) && !holds(&format!("!({condition})")), "{condition}");
    }
}

#[test]
fn only_one_branch_is_read() {
    let idl = "
        #if 0
            It's not IDL: \" ñ $
            #bogus
            #if 1 / 0
            #else
                interface A {};
            #endif
        #elif 0
            interface B {};
        #elif 1
            interface C {};
        #elif 1
            interface D {};
        #else
            #error unreachable
        #endif OLD_STYLE";
    assert_eq!(ids(&accept(idl)), ["IDL:C:1.0"]);
}

#[test]
fn macros_expand_until_they_meet_themselves() {
    let idl =
        "#define A B\n#define B A\n#define C (1)\n#define C (1)\n#define D E\ninterface A {};\n\
        interface D {};\n#undef D\ninterface D {};";
    assert_eq!(ids(&accept(idl)), ["IDL:A:1.0", "IDL:E:1.0", "IDL:D:1.0"]);
}

#[test]
fn bad_directives() {
    for (idl, words) in [
        ("#error Not for this ORB, it's old", "#error Not for this ORB, it's old"),
        ("#line 4", "unknown directive `#line`"),
        ("#ifndef A", "this has no `#endif`"),
        ("#endif", "no `#if` is open"),
        ("#if 1\n#else\n#elif 1\n#endif", "a branch after `#else`"),
        ("#if 0\n#else if 0\n#endif", "write `#elif CONDITION`"),
        ("#if 0\n#elifdef A\n#endif", "write `#elif CONDITION`"),
        ("#ifdef A || B\n#endif", "to test several"),
        ("#if\n#endif", "expected a value"),
        ("#if 1 % 0\n#endif", "divides by zero"),
        ("#define A 1\n#define A 2", "already defined"),
        ("#define", "expected a macro's name"),
        ("#include a.idl", "expected a file's name"),
        ("#include \"a.idl\"", "it can include none"),
        ("#pragma prefix omg.org", "expected a string"),
        ("#pragma prefix \"a\";", "no semicolon"),
        ("#pragma ID A \"a\"", "`A` is not defined"),
        ("interface A {};\n#pragma version A 1", "expected a version"),
        ("interface A {};\n#pragma ID A \"a\"\n#pragma ID A \"b\"", "another repository id"),
        ("interface A {};\n#pragma ID A \"a:1.0\"\n#pragma version A 2.0", "another repository id"),
        (
            "interface A {}; interface B {};\n#pragma ID B \"IDL:A:1.0\"",
            "two interfaces have the id",
        ),
    ] {
        assert_refused(load(idl), words);
    }
    assert_refused(Compiler::new().define("A B", "1").load_bytes("a", b""), "cannot define `A B`");
}

#[test]
fn unknown_pragmas_get_a_bounded_number_of_warnings() {
    let specification = accept("#pragma hh #include \"a.h\"\n".repeat(25));
    let warnings = specification.warnings();
    assert!(warnings[0].starts_with("warning: `#pragma hh` is ignored"), "{}", warnings[0]);
    assert_eq!(warnings[20..], ["warning: and 5 more"]);
}

#[test]
fn a_prefix_lasts_to_the_end_of_its_scope_or_file() {
    let main = r#"
        #pragma prefix "outer"
        #include "part.idl"
        module M {
            interface C {};
            module N {
                #pragma prefix "inner"
                interface D {};
            };
            interface E {};
            interface F {};
            #pragma version E 2.4
        };
        #pragma ID M::F "LOCAL:f"
        #pragma prefix ""
        interface G {};"#;
    let part = "interface A {};\n#pragma prefix \"part\"\ninterface B {};";
    let files = directory([("main.idl", main), ("part.idl", part)]);
    assert_eq!(
        ids(&Compiler::new().load(files.path().join("main.idl")).unwrap()).join(" "),
        "IDL:A:1.0 IDL:part/B:1.0 IDL:outer/M/C:1.0 IDL:inner/D:1.0 IDL:outer/M/E:2.4 LOCAL:f IDL:G:1.0"
    );
}

#[test]
fn quotes_look_beside_the_file_first_and_angles_last() {
    let files = directory([
        ("main.idl", "#include \"a.idl\"\n#include <a.idl>\n#include <sub/../a.idl> // Again."),
        ("a.idl", "#pragma once\ninterface Beside {};"),
        ("sub/a.idl", "#ifndef A\n#define A\n#include \"a.idl\"\ninterface Included {};\n#endif"),
        ("lost.idl", "#include \"gone.idl\""),
    ]);
    let compiler = Compiler::new().include(files.path().join("sub"));
    let specification = compiler.load(files.path().join("main.idl")).unwrap();
    assert_eq!(ids(&specification), ["IDL:Beside:1.0", "IDL:Included:1.0"]);
    assert_eq!(
        specification.files(),
        ["a.idl", "main.idl", "sub/a.idl"].map(|it| files.path().join(it))
    );

    assert_refused(compiler.load(files.path().join("lost.idl")), "sub/gone.idl; add a directory");
    assert_refused(compiler.load(files.path().join("gone.idl")), "cannot read");
    assert_refused(compiler.load(files.path()), "cannot read");
}

#[test]
fn comments_go_to_what_they_describe() {
    let code = accept(
        "// A heading.\n\n// Leads,\n// twice.\nstruct A {\n long b; // Trails.\n /* Inline. */ long c;\n};\n\
         module M {\n exception E {}; // Is short.\n}; // End of M.",
    )
    .rust();
    let docs: Vec<_> = code.lines().filter_map(|line| line.trim().strip_prefix("/// ")).collect();
    assert_eq!(docs.join(" "), "Leads, twice. Trails. Inline. `M`, a module of the IDL. Is short.");
}
