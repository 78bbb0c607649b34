//! `hidra-idl`: checks an IDL file, and prints its conflicts or its Rust.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser};
use hidra_idl::{Compiler, Error, Specification, Table};

/// HIDRA's IDL compiler. To build a program, call the library of the same name from build.rs.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Validate a file, and print only what is wrong with it
    Check(Input),
    /// Show which operations of each interface may run at the same time
    Conflicts(Input),
    /// Print the Rust that a build script would generate
    Rust(Input),
}

#[derive(Args)]
struct Input {
    /// The IDL file
    file: PathBuf,
    /// Look for included files here too
    #[arg(short = 'I', long = "include", value_name = "DIRECTORY")]
    includes: Vec<PathBuf>,
    /// Define a macro, as 1 unless a value is given
    #[arg(short = 'D', long = "define", value_name = "NAME[=VALUE]")]
    defines: Vec<String>,
}

impl Input {
    fn load(&self) -> Result<Specification, Error> {
        let mut compiler = self.includes.iter().fold(Compiler::new(), Compiler::include);
        for define in &self.defines {
            let (name, value) = define.split_once('=').unwrap_or((define, "1"));
            compiler = compiler.define(name, value);
        }
        let specification = compiler.load(&self.file)?;
        specification.warnings().iter().for_each(|warning| note(format_args!("{warning}\n")));
        Ok(specification)
    }
}

/// A closed stderr does not change the outcome.
fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

fn conflicts(specification: Specification) -> String {
    if specification.tables().is_empty() {
        return "There are no interfaces.\n".into();
    }
    let tables = specification.tables().iter().map(|table| format!("{table}\n"));
    tables.chain([format!("{}\n", Table::LEGEND)]).collect()
}

fn main() -> ExitCode {
    let output = match Command::parse() {
        Command::Check(input) => input.load().map(|_| String::new()),
        Command::Conflicts(input) => input.load().map(conflicts),
        Command::Rust(input) => input.load().map(|specification| specification.rust()),
    };
    match output.map(|text| io::stdout().write_all(text.as_bytes())) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) if error.kind() == ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
        Ok(Err(error)) => note(format_args!("error: cannot write the output: {error}")),
        Err(error) => note(error),
    }
    ExitCode::FAILURE
}
