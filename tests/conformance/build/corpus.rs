//! Compiles `idl/awkward`, and tries every file of Debian's `omniorb-idl` package. The suite's
//! module `idl` builds the results.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use hidra_idl::Compiler;

const OMNIORB: [&str; 2] = ["/usr/share/idl/omniORB", "/usr/share/idl/omniORB/COS"];

pub fn compile() -> Result<(), Box<dyn Error>> {
    let compiler = Compiler::new().include("idl/awkward/parts").define("BRANCHES", "3");
    for name in ["bank", "comments", "prelude", "types"] {
        compiler.compile(format!("idl/awkward/{name}.idl"))?;
    }
    // This one earns a warning, which `compile` would show in every build of the workspace.
    let out = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo:rerun-if-changed=idl/awkward/names.idl");
    fs::write(out.join("names.rs"), compiler.load("idl/awkward/names.idl")?.rust())?;
    omniorb(&out)
}

/// Writes a module for each file that compiles, and the verdicts on all. Without the package there
/// are none, which fails the test and not the workspace's build.
fn omniorb(out: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed={}", OMNIORB[0]);
    let entries = OMNIORB.iter().flat_map(fs::read_dir).flatten();
    let mut files: Vec<PathBuf> =
        entries.map(|it| it.map(|it| it.path())).collect::<Result<_, _>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "idl"));
    files.sort();

    let compiler = OMNIORB.iter().fold(Compiler::new(), Compiler::include);
    let (mut modules, mut verdicts) = (String::new(), String::new());
    for (number, file) in files.iter().enumerate() {
        let verdict = match compiler.load(file) {
            Ok(specification) => {
                let code = specification.rust();
                writeln!(modules, "#[doc = {file:?}]\npub mod file_{number} {{\n{code}}}")?;
                "compiled".into()
            }
            Err(error) => error.unsupported().map_or(error.to_string(), |it| it.name().into()),
        };
        writeln!(verdicts, "{verdict:?},")?;
    }
    let verdicts = format!("const VERDICTS: &[&str] = &[{verdicts}];");
    Ok(fs::write(out.join("omniorb.rs"), modules + &verdicts)?)
}
