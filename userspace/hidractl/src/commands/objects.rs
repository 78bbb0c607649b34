//! `hidractl objects`: lists the named objects, or describes one.

use std::time::Duration;

use anyhow::Result;
use hidra_orb::{Binding, Object, Options, Orb};

use crate::output::{printable, table, Format};
use crate::values::duration;

#[derive(clap::Args)]
pub struct Args {
    /// Show this object's operations
    name: Option<String>,
    /// How long each object's process has to answer
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration)]
    timeout: Duration,
}

pub fn run(args: &Args, format: Format) -> Result<()> {
    let Some(name) = &args.name else {
        let bindings = Orb::open()?.bindings(args.timeout)?;
        let rows = bindings.iter().map(row);
        return format.print(&bindings, || table(["NAME", "INTERFACE", "NODE", "ADDRESS"], rows));
    };
    let orb = Orb::open_with(Options::default().timeout(args.timeout))?;
    let interface = orb.resolve::<Object>(name)?.describe()?;
    format.print(&interface, || {
        let operations = interface.operations.iter().map(|it| printable(&it.signature));
        let lines = String::from_iter(operations.map(|signature| format!("    {signature};\n")));
        format!("interface {} {{\n{lines}}};", printable(&interface.name))
    })
}

fn row(Binding { name, interface, address, .. }: &Binding) -> [String; 4] {
    let interface = interface.as_deref().map_or("(no answer)".into(), printable);
    [printable(name), interface, address.node.to_string(), address.to_string()]
}
