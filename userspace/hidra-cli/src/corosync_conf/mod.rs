//! The syntax of `corosync.conf`, and of the files in `uidgid.d`.

mod access;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{bail, ensure, Context, Result};

pub use self::access::Access;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 8;
const MAX_NAME_BYTES: usize = 255;

/// A line that means something. Names are in lower case, and those of nested sections have dots between them.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Line<'a> {
    /// A section begins.
    Section(&'a str),
    /// A `key` of a `section` has a `value`.
    Setting { section: &'a str, key: &'a str, value: &'a str },
}

/// Hands over each line of a file. An error, also one of `take`, names the line.
pub fn read(path: &Path, mut take: impl FnMut(Line) -> Result<()>) -> Result<()> {
    let (mut bytes, mut sections) = (Vec::new(), Vec::new());
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 1 MiB");
    // Corosync reads bytes, so a comment may be in any encoding.
    let text = String::from_utf8_lossy(&bytes);
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        ensure!(
            !line.trim().contains('\r'),
            "line {number} ends with a lone CR; save the file with LF or CRLF"
        );
        parse(line.trim(), &mut sections, &mut take).with_context(|| format!("line {number}"))?;
    }
    ensure!(
        sections.is_empty(),
        "the section {} lacks its `}}`",
        sections.join(".").escape_debug()
    );
    Ok(())
}

fn parse(
    line: &str,
    sections: &mut Vec<String>,
    take: &mut impl FnMut(Line) -> Result<()>,
) -> Result<()> {
    if line.is_empty() || line.starts_with('#') {
        Ok(())
    } else if line.contains(char::REPLACEMENT_CHARACTER) {
        bail!("it is not UTF-8")
    } else if line == "}" {
        sections.pop().map(drop).context("this `}` closes nothing")
    } else if let Some(section) = line.strip_suffix('{') {
        ensure!(sections.len() < MAX_DEPTH, "sections nest deeper than {MAX_DEPTH}");
        sections.push(name(section)?);
        take(Line::Section(&sections.join(".")))
    } else {
        let (key, value) = line.split_once(':').context("expected `key: value`, or a brace")?;
        take(Line::Setting { section: &sections.join("."), key: &name(key)?, value: value.trim() })
    }
}

fn name(text: &str) -> Result<String> {
    ensure!(text.len() <= MAX_NAME_BYTES, "a name is longer than {MAX_NAME_BYTES} bytes");
    ensure!(!text.contains(['{', '}']), "a brace must end its line");
    Ok(text.trim().to_lowercase())
}
