//! `hidra-kv batch`: makes the requests on stdin, and prints a line for each.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser};
use hidra_kv::StoreRef;
use hidra_orb::{Error, ErrorKind};

use crate::output::{Answer, Format, REFUSED};
use crate::request::Request;
use crate::script::{Entry, Script};
use crate::words;

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Line {
    #[command(subcommand)]
    request: Request,
}

/// It succeeds only if every request was done.
pub fn run(connect: impl Fn() -> Result<StoreRef, Error>, format: Format) -> Result<ExitCode> {
    let (mut script, mut grammar) = (Script::new(io::stdin().lock()), Line::command());
    let (mut store, mut has_refusal, mut has_error) = (None, false, false);
    while let Some(Entry { line, words }) = script.next_entry().context("cannot read stdin")? {
        let request = words.and_then(|words| parse(&mut grammar, words));
        let request = request.map_err(|cause| Error::refused(ErrorKind::BadValue, cause));
        let answer = request.and_then(|request| {
            let connected = store.take().map_or_else(&connect, Ok)?;
            let answer = request.make(&connected);
            // An ORB ends with its node's membership, and the next request opens another.
            let is_over = |error: &Error| matches!(error.kind(), ErrorKind::Closed);
            store = Some(connected).filter(|_| !answer.as_ref().is_err_and(is_over));
            answer
        });
        has_refusal |= matches!(answer, Ok(Answer::Refused(_)));
        has_error |= answer.is_err();
        let text = format.line(line, answer);
        writeln!(io::stdout(), "{text}").with_context(|| {
            format!("line {line} may have been done, but its answer is lost, so the batch ends")
        })?;
    }
    Ok(match (has_error, has_refusal) {
        (true, _) => ExitCode::FAILURE,
        (false, true) => REFUSED.into(),
        (false, false) => ExitCode::SUCCESS,
    })
}

fn parse(grammar: &mut clap::Command, words: Vec<String>) -> Result<Request, String> {
    let name: String = words.iter().take(1).flat_map(|it| it.chars()).take(32).collect();
    let matches = words::parse(grammar, &Vec::from_iter(words.into_iter().map(OsString::from)));
    match matches.and_then(|matches| Line::from_arg_matches(&matches)) {
        Ok(Line { request }) => Ok(request),
        Err(error) => {
            Err(format!("{name:?}: {}", error.kind().as_str().unwrap_or("that is no request")))
        }
    }
}
