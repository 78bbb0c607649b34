//! Parses a command line whose keys and values may look like options.

use std::ffi::OsString;

use clap::{ArgMatches, Command, Subcommand};

use crate::request::Request;

/// No request has more, with all its options and the program's name.
pub const MAX_WORDS: usize = 16;

/// The usual reading wins. If there is none, a request's operands are the first run of words that
/// leaves only options around it, so `put a -h` stores `-h`.
pub fn parse(grammar: &mut Command, words: &[OsString]) -> clap::error::Result<ArgMatches> {
    grammar.try_get_matches_from_mut(words).or_else(|error| {
        let mut readings = readings(grammar, words).into_iter();
        readings.find_map(|words| grammar.try_get_matches_from_mut(words).ok()).ok_or(error)
    })
}

/// The line with each run of words that could be the operands moved behind `--`.
fn readings(grammar: &Command, words: &[OsString]) -> Vec<Vec<OsString>> {
    let mut readings = Vec::new();
    for (at, word) in words.iter().enumerate().filter(|_| words.len() <= MAX_WORDS) {
        let request = grammar.find_subcommand(word);
        let Some(request) = request.filter(|it| Request::has_subcommand(it.get_name())) else {
            continue;
        };
        let count = request.get_positionals().count();
        for end in at + 1 + count..=words.len() {
            let (before, operands) = words[..end].split_at(end - count);
            readings.push([before, &words[end..], &["--".into()], operands].concat());
        }
    }
    readings
}
