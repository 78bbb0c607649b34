//! The files that a run leaves. They are written after each row, so one that fails loses no other.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use crate::chart;
use crate::row::Row;

const DETAILS: &str = "details.json";

pub struct Results {
    folder: PathBuf,
    rows: Vec<Row>,
}

impl Results {
    pub fn open(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder)?;
        let (path, mut rows) = (folder.join(DETAILS), Vec::new());
        if path.exists() {
            let advice = || format!("cannot read {}; delete it", path.display());
            rows = serde_json::from_slice(&fs::read(&path)?).with_context(advice)?;
        }
        Ok(Self { folder: folder.into(), rows })
    }

    pub fn record(&mut self, row: Row) -> Result<()> {
        match self.rows.iter_mut().find(|old| old.name == row.name) {
            Some(old) => *old = row,
            None => self.rows.push(row),
        }
        let medians = Vec::from_iter(self.rows.iter().map(|row| {
            let (hidra, peer) = (row.hidra.median, row.peer.as_ref().map(|it| it.median));
            json!({ "name": row.name, "hidra": hidra, "peer": peer, "unit": row.unit })
        }));
        fs::write(self.folder.join(DETAILS), serde_json::to_vec_pretty(&self.rows)?)?;
        fs::write(self.folder.join("results.json"), serde_json::to_vec_pretty(&medians)?)?;
        chart::draw(&self.rows, &self.folder.join("chart.svg"))
    }
}
