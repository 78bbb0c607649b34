//! The TOML files that an operator writes for services, and errors that name their lines.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{anyhow, ensure, Context, Result};
use serde::de::{DeserializeOwned, Error, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use toml::Value;
use twox_hash::XxHash64;

const MAX_BYTES: u64 = 64 << 10;
/// Those that people add to a finished file, and so at its end.
const TOP_LEVEL_KEYS: [&str; 9] = [
    "nodes",
    "failback",
    "with",
    "apart",
    "restarts",
    "wait_for_fencing",
    "grace",
    "stop_time",
    "startup_delay",
];

/// A file's text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub path: String,
    pub text: String,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let (name, mut bytes) = (path.display().to_string(), Vec::new());
        let metadata = fs::metadata(path).context(name.clone())?;
        ensure!(metadata.is_file(), "{name} is no regular file");
        check_owner(path, &metadata)?;
        File::open(path)
            .and_then(|it| it.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .context(name.clone())?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "{name} is larger than 64 KiB");
        let text = String::from_utf8(bytes).map_err(|error| {
            let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
            anyhow!("{name}, line {line}: this is not UTF-8; save the file as that")
        })?;
        Ok(Self { path: name, text })
    }

    /// An error does not quote its line, which may have a password.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|it| {
            let span = it.span().unwrap_or_default();
            let is_toml = toml::from_str::<IgnoredAny>(&self.text).is_ok();
            let hidden = hidra::config::hidden_cause(&self.text, span.start).filter(|_| !is_toml);
            self.error(span, hidden.unwrap_or_else(|| reword(it.message())))
        })
    }

    pub fn error(&self, span: Range<usize>, cause: impl Display) -> anyhow::Error {
        anyhow!("{}, line {}: {cause}", self.path, line_at(self.text.as_bytes(), span.start))
    }
}

/// Says in TOML's terms what the parser says in Rust's.
fn reword(message: &str) -> String {
    let is_misplaced = |key: &&str| message.starts_with(&format!("unknown field `{key}`"));
    if let Some(key) = TOP_LEVEL_KEYS.into_iter().find(is_misplaced) {
        return format!(
            "`{key}` is part of the table above it here; move it before the first table"
        );
    }
    let terms = [
        (
            "map, expected a sequence",
            "a single table, expected double brackets, as in `[[resource]]`",
        ),
        ("expected a sequence", r#"expected a list, such as ["a", "b"] or [1, 2]"#),
        ("expected u32", "expected a whole number, without quotes"),
        ("expected u8", "expected a whole number up to 255, without quotes"),
        ("\n", "; "),
    ];
    terms.into_iter().fold(message.trim().into(), |text, (from, to)| text.replace(from, to))
}

fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|&&it| it == b'\n').count()
}

/// Whoever can change these files can run commands as the manager's user.
pub fn check_owner(path: &Path, metadata: &Metadata) -> Result<()> {
    let path = path.display();
    let is_trusted = [0, nix::unistd::geteuid().as_raw()].contains(&metadata.uid());
    ensure!(is_trusted, "{path} belongs to the user {}; run: chown root {path}", metadata.uid());
    ensure!(metadata.mode() & 0o022 == 0, "others can write to {path}; run: chmod go-w {path}");
    Ok(())
}

/// Of what a file means, whatever its comments and its layout.
pub fn digest(meaning: &impl Serialize) -> u64 {
    XxHash64::oneshot(0, &serde_json::to_vec(meaning).expect("all keys are text or numbers"))
}

/// A time, as the commands take it.
#[derive(Clone, Copy, Debug)]
pub struct Span(pub Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time =
            hidra_cli::duration(&Scalar::deserialize(deserializer)?.0).map_err(D::Error::custom)?;
        let is_sensible = (Duration::from_millis(10)..=Duration::from_secs(3600)).contains(&time);
        is_sensible.then_some(Self(time)).ok_or(D::Error::custom("write a time from 10ms to 1h"))
    }
}

pub fn span_or(span: Option<Span>, seconds: u64) -> Duration {
    span.map_or(Duration::from_secs(seconds), |it| it.0)
}

/// Text, a number or a truth value, as text.
#[derive(Clone, Debug)]
pub struct Scalar(pub String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) if text.contains('\0') => {
                Err(D::Error::custom("it has a null character"))
            }
            Value::String(text) => Ok(Self(text)),
            it @ (Value::Integer(_) | Value::Float(_) | Value::Boolean(_)) => {
                Ok(Self(it.to_string()))
            }
            _ => Err(D::Error::custom("write text between quotes, a number, true or false")),
        }
    }
}

/// What an agent is given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, Scalar>")]
pub struct Parameters(pub BTreeMap<String, String>);

impl TryFrom<BTreeMap<String, Scalar>> for Parameters {
    type Error = String;

    fn try_from(given: BTreeMap<String, Scalar>) -> Result<Self, String> {
        match given.keys().find(|it| !is_word(it, "_-")) {
            Some(name) => Err(format!("{name:?} is no name of a parameter")),
            None => Ok(Self(given.into_iter().map(|(name, value)| (name, value.0)).collect())),
        }
    }
}

/// Whether it has only ASCII's letters and digits and these others, and starts like no option.
pub fn is_word(text: &str, others: &str) -> bool {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || others.contains(it);
    !text.is_empty() && !text.starts_with(['-', '.']) && text.chars().all(is_allowed)
}
