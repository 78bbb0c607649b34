//! Writing to the user. A closed pipe never causes a panic.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use hidra::Node;
use serde::Serialize;

/// Writes a line on stderr, in one piece. A service goes on even if its log is gone.
macro_rules! note {
    ($($argument:tt)*) => {{
        let line = format!("hidractl: {}\n", format_args!($($argument)*));
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

/// Whoever read stdout has had enough, as `head` does.
#[derive(Debug)]
pub struct ReaderGone;

impl Display for ReaderGone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("stdout is closed")
    }
}

/// Writes a line on stdout. A reader that has left changes neither what the command does, nor its
/// exit status.
pub fn say(text: impl Display) -> Result<()> {
    stream(text).or_else(|error| if error.is::<ReaderGone>() { Ok(()) } else { Err(error) })
}

/// Writes a line of a command that only reports, and goes on for as long as somebody reads.
pub fn stream(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(anyhow::anyhow!(ReaderGone)),
        result => result.context("cannot write to stdout"),
    }
}

/// Who the output is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    /// Opens the node. A person is told on stderr what runs it, so that tables stay tables.
    pub fn open_node(self) -> Result<Node> {
        let node = Node::open()?;
        if self == Self::Text {
            note!("asking the {}", node.version()?.backend);
        }
        Ok(node)
    }

    /// Prints `value` as one line of JSON, or else what `text` returns.
    pub fn print(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        say(self.render(value, text)?)
    }

    /// The same, for [`stream`].
    pub fn stream(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        stream(self.render(value, text)?)
    }

    fn render(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<String> {
        Ok(if self == Self::Text { text() } else { serde_json::to_string(value)? })
    }
}

/// Text that any user on any node may have chosen, which must not reach the terminal raw.
pub fn printable(text: &str) -> String {
    let escape = |it: char| match it {
        '"' | '\'' | '\\' => it.to_string(),
        _ => it.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}

/// A measured time.
pub fn millis(span: Duration) -> String {
    format!("{:.1} ms", span.as_secs_f64() * 1e3)
}

/// Lines up cells under a header.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
