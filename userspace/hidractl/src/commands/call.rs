//! `hidractl call`: calls a named object, in JSON.

use std::io::{self, Read};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use hidra_orb::{CallError, Object, Options, Orb};
use serde_json::{json, Value};

use crate::output::{printable, say, Format};
use crate::values::duration;

/// The exit status when the operation raises one of its exceptions.
const RAISED: u8 = 3;
/// The largest message fits, with room for indentation.
const MAX_INPUT_BYTES: usize = 2 * hidra::MAX_MESSAGE_BYTES;
const LOST: &str = "the call ran, but its answer is lost";

#[derive(clap::Args)]
pub struct Args {
    /// The object's name, or the text of a reference
    name: String,
    /// The operation's name in the IDL
    operation: String,
    /// The arguments, as an object or an array. `-` reads them from stdin
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    /// Give up after this
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    timeout: Duration,
}

pub fn run(args: &Args, format: Format) -> Result<ExitCode> {
    let text = match args.arguments.as_str() {
        "-" => read_input().context("cannot read the arguments")?,
        text => text.into(),
    };
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let arguments: Value = serde_json::from_slice(text)
        .context(r#"the arguments are not JSON; write them like '{"amount": 5}' or '[5]'"#)?;
    let orb = Orb::open_with(Options::default().timeout(args.timeout))?;
    let object = match args.name.starts_with("hidra:") {
        true => orb.parse_reference::<Object>(&args.name),
        false => orb.resolve(&args.name),
    };
    let call = |object: Object| object.call_json(&args.operation, &arguments).wait();
    match (object.map_err(CallError::System).and_then(call), format) {
        (Ok(Value::Null), Format::Text) => {}
        (Ok(result), _) => {
            format.print(&json!({ "result": result }), || result.to_string()).context(LOST)?
        }
        (Err(CallError::Raised(exception)), _) => {
            format
                .print(&json!({ "raised": exception }), || format!("raised {exception}"))
                .context(LOST)?;
            return Ok(RAISED.into());
        }
        (Err(CallError::System(error)), _) => {
            match format {
                Format::Json => say(json!({ "error": error }))?,
                Format::Text => note!("error: {}", printable(&error.to_string())),
            }
            return Ok(ExitCode::FAILURE);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn read_input() -> Result<Vec<u8>> {
    let mut text = Vec::new();
    io::stdin().take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut text)?;
    ensure!(
        text.len() <= MAX_INPUT_BYTES,
        "they pass the limit of {} MiB in line {}",
        MAX_INPUT_BYTES >> 20,
        text[..MAX_INPUT_BYTES].split(|&byte| byte == b'\n').count()
    );
    Ok(text)
}
