//! The `hidra-idl` command, and the library's writing of a file.

use std::fs;
use std::path::Path;
use std::process::Command;

use hidra_idl::Compiler;

use crate::directory;

/// Its exit code, its output and its errors.
fn run(directory: &Path, arguments: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hidra-idl"));
    let output = command.current_dir(directory).args(arguments.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn conflicts_draws_the_matrix() {
    let table = "\
BoundedBuffer
                       1 2 3 4 5
  1 InsertItem         x x x x x
  2 GetItem            x x x x x
  3 PrintBuffer local  x x . . .
  4 ListItem    local  x x . . .
  5 PrintItems  local  x x . . .

x  conflict: one waits for the other
.  concurrent
";
    let outcome =
        run(env!("CARGO_MANIFEST_DIR").as_ref(), "conflicts tests/idl/buffer_readers.idl");
    assert_eq!(outcome, (0, table.into(), String::new()));
}

#[test]
fn options_reach_the_preprocessor_and_errors_the_exit_code() {
    let files = directory([("a.idl", "#include <b.idl>"), ("lib/b.idl", "const long b = X + Y;")]);
    assert_eq!(
        run(files.path(), "check -I lib -DX -D Y=2 a.idl"),
        (0, String::new(), String::new())
    );
    let (_, code, _) = run(files.path(), "rust -I lib -DX -D Y=2 a.idl");
    assert!(code.contains("pub const B: i32 = 3;"), "{code}");

    let (status, output, errors) = run(files.path(), "rust -I lib a.idl");
    assert_eq!((status, &*output), (1, ""));
    assert!(errors.starts_with("error: `X` is not defined\n  --> lib/b.idl:1:16"), "{errors}");
}

#[test]
fn the_library_writes_where_it_is_told_or_says_why_not() {
    let files = directory([("9 lives.v2.idl", "const long a = 1;")]);
    let input = files.path().join("9 lives.v2.idl");
    let compile = |output| Compiler::new().output(files.path().join(output)).compile(&input);
    compile("a.rs").unwrap();
    assert!(fs::read_to_string(files.path().join("a.rs")).unwrap().contains("A: i32 = 1;"));
    assert!(compile("missing/a.rs").unwrap_err().to_string().contains("cannot write"));
}
