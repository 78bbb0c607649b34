//! The IDL compiler, from bytes to Rust. A refusal has a hint, and every matrix is symmetric.

use hidra_idl::{Compiler, Table};

use crate::Outcomes;

const DIRECTIVES: &str = r#"#pragma prefix "example.org"
#define SIZE (2 << 1)
#if defined(SIZE) && SIZE > 3 ? !0 : ~1 % 2
exception E { string<SIZE> why; };
#elif 0
#error no
#else
#undef SIZE
#endif
interface A { attribute long a getraises (E); oneway void b(in Object c); };
interface B : A { local long d(inout A e, out float f) raises (E) concurrent (a, A::b); };
#pragma version A 1.2
#pragma ID B "IDL:C:1.0"
"#;

pub fn run(input: &[u8]) -> Outcomes {
    let outcome = Compiler::new().load_bytes("fuzz.idl", input);
    match &outcome {
        Ok(specification) => {
            specification.tables().iter().for_each(assert_symmetric);
            // The emitter panics unless its output parses as Rust.
            let code = specification.rust();
            let mut docs = code.lines().filter_map(|line| line.trim_start().strip_prefix("///"));
            let starts_doctest =
                |doc: &str| [" ```", " ~~~", "  "].iter().any(|it| doc.starts_with(it));
            assert!(!docs.any(starts_doctest), "a comment became a doctest");
        }
        Err(error) => assert!(error.to_string().contains("hint: ")),
    }
    Outcomes::of(outcome.is_ok())
}

fn assert_symmetric(table: &Table) {
    for (row, index) in table.rows.iter().zip(0..) {
        let agrees = |&other: &u16| table.rows[usize::from(other)].concurrent.contains(&index);
        assert!(row.concurrent.iter().all(agrees), "{table}");
    }
}

/// The files of the compiler's tests, whole and by paragraph, since short inputs run faster.
pub fn seeds() -> Vec<Vec<u8>> {
    let files = [
        DIRECTIVES,
        include_str!("../../conformance/idl/awkward/comments.idl"),
        include_str!("../../conformance/idl/awkward/names.idl"),
        include_str!("../../conformance/idl/awkward/prelude.idl"),
        include_str!("../../conformance/idl/awkward/types.idl"),
        include_str!("../../../userspace/hidra-idl/tests/idl/buffer_readers.idl"),
    ];
    files
        .into_iter()
        .chain(files.iter().flat_map(|file| file.split("\n\n")))
        .map(Vec::from)
        .collect()
}
