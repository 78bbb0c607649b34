//! Parses a command line whose keys and values may look like options.

use std::ffi::OsString;
use std::ops::Range;

use clap::error::ErrorKind;
use clap::{ArgMatches, Command, Subcommand};

use crate::request::Request;

/// No request has more, with all its options and the program's name.
pub const MAX_WORDS: usize = 16;

/// The usual reading wins. If there is none, a request's operands are the run of words that leaves
/// only options around it, so `put a -h` stores `-h`.
pub fn parse(grammar: &mut Command, words: &[OsString]) -> clap::error::Result<ArgMatches> {
    let error = match grammar.try_get_matches_from_mut(words) {
        Err(error) if words.len() <= MAX_WORDS => error,
        outcome => return outcome,
    };
    let mut readings = operand_runs(grammar, words).into_iter().filter_map(|run| {
        let options = words[..run.start].iter().chain(&words[run.end..]).map(OsString::as_os_str);
        let operands = words[run].iter().map(OsString::as_os_str);
        grammar.try_get_matches_from_mut(options.chain(["--".as_ref()]).chain(operands)).ok()
    });
    let first = readings.next().ok_or(error)?;
    match readings.next() {
        None => Ok(first),
        Some(_) => Err(ambiguous()),
    }
}

pub fn ambiguous() -> clap::Error {
    let advice = "put those first, then `--`, then the operands";
    let text = format!("it is not clear which words are options; {advice}\n");
    clap::Error::raw(ErrorKind::ArgumentConflict, text)
}

/// Where the operands could stand.
fn operand_runs(grammar: &Command, words: &[OsString]) -> Vec<Range<usize>> {
    let mut runs = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let request = grammar.find_subcommand(word);
        if let Some(request) = request.filter(|it| Request::has_subcommand(it.get_name())) {
            let count = request.get_positionals().count();
            runs.extend((at + 1 + count..=words.len()).map(|end| end - count..end));
        }
    }
    runs.sort_by_key(|run| (run.start, run.end));
    runs.dedup();
    runs
}
