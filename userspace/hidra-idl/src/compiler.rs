//! The options, and the run of one file through all stages.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::diagnostic::{Error, Problem, Result, Warnings};
use crate::model::Model;
use crate::preprocess::{self, Search};
use crate::source::{FileId, Sources};
use crate::table::Table;
use crate::{parse, resolve, rust};

/// The compiler, with its options.
///
/// ```no_run
/// hidra_idl::Compiler::new().include("idl/common").define("AUDITED", "1").compile("idl/bank.idl")?;
/// # Ok::<(), hidra_idl::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Compiler {
    includes: Vec<PathBuf>,
    defines: Vec<(String, String)>,
    output: Option<PathBuf>,
}

impl Compiler {
    /// A compiler with no options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a directory in which `#include` looks.
    #[must_use]
    pub fn include(mut self, directory: impl AsRef<Path>) -> Self {
        self.includes.push(directory.as_ref().into());
        self
    }

    /// Defines a macro, as `#define NAME VALUE` would.
    #[must_use]
    pub fn define(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.defines.push((name.into(), value.into()));
        self
    }

    /// Names the file that [`compile`](Self::compile) writes.
    #[must_use]
    pub fn output(mut self, file: impl AsRef<Path>) -> Self {
        self.output = Some(file.as_ref().into());
        self
    }

    /// From a build script, writes the Rust for `NAME.idl`, by default to `$OUT_DIR/NAME.rs`. Tells
    /// Cargo of the warnings, and to run the script again when any file that was read changes.
    pub fn compile(&self, file: impl AsRef<Path>) -> Result<(), Error> {
        let specification = self.load(file)?;
        for file in specification.files() {
            println!("cargo:rerun-if-changed={}", file.display());
        }
        for line in specification.warnings().iter().flat_map(|warning| warning.lines()) {
            println!("cargo:warning={line}");
        }
        self.write(&specification).map_err(|problem| problem.into_error(&Sources::default()))
    }

    fn write(&self, specification: &Specification) -> Result<()> {
        let default =
            || Some(Path::new(&env::var_os("OUT_DIR")?).join(format!("{}.rs", specification.stem)));
        let output = self.output.clone().or_else(default).ok_or_else(|| {
            Problem::nowhere("OUT_DIR is not set", "call this from build.rs, or name an `output`")
        })?;
        fs::write(&output, specification.rust()).map_err(|error| {
            let message = format!("cannot write {}: {error}", output.display());
            Problem::nowhere(message, "its directory must exist and be writable")
        })
    }

    /// Reads and checks a file, with all that it includes.
    pub fn load(&self, file: impl AsRef<Path>) -> Result<Specification, Error> {
        let search = Search::Directories(&self.includes);
        self.run(search, |sources| sources.open(file.as_ref(), None))
    }

    /// Checks the contents of a file, which messages call `name`. It reads nothing from disk, so
    /// `#include` is an error.
    pub fn load_bytes(&self, name: &str, contents: &[u8]) -> Result<Specification, Error> {
        self.run(Search::Nowhere, |sources| sources.add(name.as_ref(), contents, None))
    }

    fn run(
        &self,
        search: Search,
        open: impl FnOnce(&mut Sources) -> Result<FileId>,
    ) -> Result<Specification, Error> {
        let mut sources = Sources::default();
        let result = open(&mut sources).and_then(|main| self.analyse(&mut sources, main, search));
        result.map_err(|problem| problem.into_error(&sources))
    }

    fn analyse(
        &self,
        sources: &mut Sources,
        main: FileId,
        search: Search,
    ) -> Result<Specification> {
        let mut warnings = Warnings::default();
        let text = preprocess::run(sources, main, search, &self.defines, &mut warnings)?;
        let tree = parse::specification(&text.tokens, sources.end(main))?;
        let model = resolve::run(&tree, text.pragmas, &mut warnings)?;
        rust::check_names(&model)?;
        Ok(Specification {
            stem: sources.path(main).file_stem().unwrap_or_default().to_string_lossy().into(),
            tables: Table::all(&model)?,
            model,
            files: sources.opened().map(PathBuf::from).collect(),
            warnings: warnings.render(sources),
        })
    }
}

/// An IDL file that was found to be right, with all that it includes.
#[derive(Debug)]
pub struct Specification {
    stem: String,
    model: Model,
    tables: Vec<Table>,
    files: Vec<PathBuf>,
    warnings: Vec<String>,
}

impl Specification {
    /// Generates the code.
    pub fn rust(&self) -> String {
        rust::generate(&self.model, &self.tables, &self.stem)
    }

    /// The operations of each interface, and their conflicts.
    pub fn tables(&self) -> &[Table] {
        &self.tables
    }

    /// Every file that was read.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// What is suspect, each with its source line.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
