//! What the commands print.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use base64::prelude::{Engine, BASE64_STANDARD};
use hidra_kv::Entry;
use serde_json::{json, Number, Value};

/// The exit status when the store says no.
pub const REFUSED: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
}

/// What the store said to a request.
pub enum Answer {
    Done,
    Found {
        entry: Entry,
        is_raw: bool,
    },
    /// With its name in JSON.
    Number(&'static str, Number),
    Refused(String),
}

impl Format {
    /// Prints the answer to a command.
    pub fn report(self, answer: Answer) -> Result<ExitCode> {
        let status = if let Answer::Refused(_) = answer { REFUSED } else { 0 };
        let bytes = match answer {
            answer if self == Self::Json => format!("{}\n", answer.to_json()).into(),
            Answer::Done => Vec::new(),
            Answer::Found { entry, is_raw: true } => entry.value,
            Answer::Found { entry, is_raw: false } => [&entry.value[..], b"\n"].concat(),
            Answer::Number(_, number) => format!("{number}\n").into(),
            Answer::Refused(reason) => {
                let _ = writeln!(io::stderr(), "hidra-kv: {reason}");
                Vec::new()
            }
        };
        let printed = io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush());
        printed.context("the request was done, but its answer is lost").map(|()| status.into())
    }

    /// The line for a request of a batch, which began in line `number`.
    pub fn line(self, number: u64, answer: hidra_orb::Result<Answer>) -> String {
        match (self, answer) {
            (Self::Json, Ok(answer)) => answer.to_json().to_string(),
            (Self::Json, Err(error)) => {
                json!({ "ok": false, "error": error.to_string(), "line": number }).to_string()
            }
            (_, Ok(Answer::Done)) => "ok".into(),
            (_, Ok(Answer::Found { entry, .. })) => format!("ok {}", escape(&entry.value)),
            (_, Ok(Answer::Number(_, number))) => format!("ok {number}"),
            (_, Ok(Answer::Refused(reason))) => format!("no {reason}"),
            (_, Err(error)) => {
                format!("error line {number}: {}", error.to_string().replace('\n', " "))
            }
        }
    }
}

impl Answer {
    fn to_json(&self) -> Value {
        let mut object = match self {
            Self::Done => json!({}),
            Self::Found { entry, .. } => to_json(entry, true),
            Self::Number(name, number) => json!({ *name: number }),
            Self::Refused(reason) => json!({ "refused": reason }),
        };
        object["ok"] = (!matches!(self, Self::Refused(_))).into();
        object
    }
}

pub fn to_json(entry: &Entry, has_value: bool) -> Value {
    let Entry { key, value, create_revision, mod_revision, version, lease } = entry;
    let mut object = json!({ "create_revision": create_revision, "mod_revision": mod_revision, "version": version });
    for (name, bytes) in [("key", key)].into_iter().chain(has_value.then_some(("value", value))) {
        match std::str::from_utf8(bytes) {
            Ok(text) => object[name] = text.into(),
            Err(_) => object[format!("{name}_base64")] = BASE64_STANDARD.encode(bytes).into(),
        }
    }
    if *lease != 0 {
        // As `etcdctl` writes it. Many readers of JSON would round so large a number.
        object["lease"] = format!("{lease:016x}").into();
    }
    object
}

/// Bytes as text without a line break or a tab.
pub fn escape(bytes: &[u8]) -> String {
    let escape = |it: std::str::Utf8Chunk| {
        format!("{}{}", it.valid().escape_debug(), it.invalid().escape_ascii())
    };
    bytes.utf8_chunks().map(escape).collect()
}
