//! Compiles the definitions that the crate `etcd-client` ships.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{ensure, Context, Result};
use serde_json::Value;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=Cargo.toml");
    let mut compiler = protox::Compiler::new([definitions()?])?;
    compiler.include_imports(true).open_file("etcd/api/etcdserverpb/rpc.proto")?;
    let output = PathBuf::from(env::var("OUT_DIR")?);
    // The library's own encoding keeps the options, which have the paths of the JSON gateway.
    fs::write(output.join("descriptors"), compiler.encode_file_descriptor_set())?;
    let builder = tonic_prost_build::configure().generate_default_stubs(true).use_arc_self(true);
    Ok(builder.compile_fds(compiler.file_descriptor_set())?)
}

/// Asking cargo for the crate's place also downloads it.
fn definitions() -> Result<PathBuf> {
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["metadata", "--format-version=1", "--filter-platform=x86_64-unknown-none"]);
    let output = cargo.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "`cargo metadata` failed");
    let metadata: Value = serde_json::from_slice(&output.stdout)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let package = packages.find(|it| it["name"] == "etcd-client");
    let manifest = package.and_then(|it| it["manifest_path"].as_str());
    Ok(Path::new(manifest.context("cargo does not list etcd-client")?).with_file_name("proto"))
}
