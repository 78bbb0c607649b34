//! What the ORB is told of each interface, and how `hidra-idl conflicts` shows it.

use std::fmt;

use crate::diagnostic::Result;
use crate::model::{Id, Model};
use crate::{conflicts, fingerprint, limits};

/// The operations of one interface. `Display` draws their conflicts.
#[derive(Clone, Debug)]
pub struct Table {
    pub(crate) id: Id,
    /// Its scoped name, such as `Bank::Account`.
    pub name: String,
    /// Such as `IDL:Bank/Account:1.0`.
    pub repository_id: String,
    /// The inherited operations, and then its own.
    pub rows: Vec<Row>,
}

/// One operation.
#[derive(Clone, Debug)]
pub struct Row {
    /// As in the IDL. Those of an attribute are `_get_NAME` and `_set_NAME`.
    pub name: String,
    /// It only reads, so any replica can answer.
    pub is_local: bool,
    /// What a call names it by. It changes with whatever could be misread.
    pub fingerprint: u64,
    /// The ascending indexes of the rows that may run at the same time.
    pub concurrent: Vec<u16>,
}

impl Table {
    /// What the marks in a drawn table mean.
    pub const LEGEND: &str = "x  conflict: one waits for the other\n.  concurrent";

    pub(crate) fn all(model: &Model) -> Result<Vec<Self>> {
        let fingerprints = fingerprint::all(model);
        let (mut tables, mut pairs) = (Vec::new(), 0);
        for id in model.ids() {
            let Some(interface) = model.interface(id) else { continue };
            let mut rows = Vec::new();
            for (&operation, concurrent) in
                interface.operations.iter().zip(conflicts::concurrent(model, interface))
            {
                pairs += concurrent.partition_point(|&other| usize::from(other) <= rows.len());
                rows.push(Row {
                    name: model[operation].wire_name(),
                    is_local: model[operation].is_local,
                    fingerprint: fingerprints[&operation],
                    concurrent,
                });
            }
            limits::PAIRS.check(pairs, model[id].span)?;
            let (name, repository_id) = (model.scoped_name(id), model.repository_id(id));
            tables.push(Self { id, name, repository_id, rows });
        }
        Ok(tables)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(name_width) = self.rows.iter().map(|row| row.name.len()).max() else {
            return writeln!(f, "{} has no operations", self.name);
        };
        let count = self.rows.len() as u16;
        let width = count.to_string().len() + 1;
        write!(f, "{}\n{:indent$}", self.name, "", indent = width + name_width + 9)?;
        (1..=count).try_for_each(|number| write!(f, "{number:width$}"))?;
        for (number, row) in (1..).zip(&self.rows) {
            let scope = if row.is_local { "local" } else { "" };
            write!(f, "\n {number:width$} {:name_width$} {scope:6}", row.name)?;
            for other in 0..count {
                let mark = if row.concurrent.binary_search(&other).is_ok() { '.' } else { 'x' };
                write!(f, "{mark:>width$}")?;
            }
        }
        writeln!(f)
    }
}
