//! The text of the files, and places in it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use codespan_reporting::files::SimpleFiles;

use crate::diagnostic::{Problem, Result};
use crate::limits;

pub type FileId = usize;

/// A range of bytes in one file. The limits keep its numbers small.
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    file: u32,
    start: u32,
    end: u32,
}

impl Span {
    pub fn new(file: FileId, range: Range<usize>) -> Self {
        Self { file: file as u32, start: range.start as u32, end: range.end as u32 }
    }

    pub fn file(self) -> FileId {
        self.file as usize
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// Stretches to the end of `last`, unless an `#include` put that elsewhere.
    pub fn to(self, last: Self) -> Self {
        let end = if self.file == last.file { self.end.max(last.end) } else { self.end };
        Self { end, ..self }
    }

    pub fn touches(self, next: Self) -> bool {
        self.end == next.start
    }
}

/// All text that the compiler has read.
pub struct Sources {
    files: SimpleFiles<String, String>,
    paths: Vec<PathBuf>,
    /// By canonical path, so that a file is one file however it is reached.
    opened: BTreeMap<PathBuf, FileId>,
}

impl Default for Sources {
    fn default() -> Self {
        Self { files: SimpleFiles::new(), paths: Vec::new(), opened: BTreeMap::new() }
    }
}

impl Sources {
    /// Reads a file, unless it was read before. `asked_at` is its `#include`.
    pub fn open(&mut self, path: &Path, asked_at: Option<Span>) -> Result<FileId> {
        // A pipe has no canonical path.
        let identity = path.canonicalize().unwrap_or_else(|_| path.into());
        if let Some(&file) = self.opened.get(&identity) {
            return Ok(file);
        }
        let mut contents = Vec::new();
        File::open(path)
            .and_then(|file| file.take(limits::FILE.most as u64 + 1).read_to_end(&mut contents))
            .map_err(|error| {
                let message = format!("cannot read {}: {error}", path.display());
                Problem::new(asked_at, message, "check the path, and the file's permissions")
            })?;
        let file = self.add(path, &contents, asked_at)?;
        self.opened.insert(identity, file);
        Ok(file)
    }

    /// Bytes that are not UTF-8 become U+FFFD, which only comments may hold.
    pub fn add(&mut self, path: &Path, contents: &[u8], asked_at: Option<Span>) -> Result<FileId> {
        let name = path.display().to_string();
        limits::FILE.check(contents.len(), asked_at).map_err(|problem| problem.about(&name))?;
        if contents.contains(&0) {
            let message = format!("{name} has NUL bytes, so it is UTF-16 or not text");
            return Err(Problem::new(asked_at, message, "save it as UTF-8"));
        }
        let text = String::from_utf8_lossy(contents);
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        self.paths.push(path.into());
        Ok(self.files.add(name, text))
    }

    pub fn text(&self, file: FileId) -> &str {
        self.files.get(file).expect("ids come from `add`").source()
    }

    pub fn path(&self, file: FileId) -> &Path {
        &self.paths[file]
    }

    /// The place after a file's last visible character.
    pub fn end(&self, file: FileId) -> Span {
        let end = self.text(file).trim_end().len();
        Span::new(file, end..end)
    }

    pub fn opened(&self) -> impl Iterator<Item = &Path> {
        self.opened.values().map(|&file| self.path(file))
    }

    pub fn files(&self) -> &SimpleFiles<String, String> {
        &self.files
    }
}
