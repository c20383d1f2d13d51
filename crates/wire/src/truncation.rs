//! The response parameters that tell a caller that its text was cut: `truncated`, and `truncated_rows`, such as "0,2".

use std::collections::BTreeSet;

use crate::{Parameter, Parameters};

const FLAG: &str = "truncated";
const ROWS: &str = "truncated_rows";

impl Parameters {
    /// The rows of the request whose text was cut.
    pub fn truncated_rows(&self) -> BTreeSet<usize> {
        match self.0.iter().find(|(key, _)| key == ROWS) {
            Some((_, Parameter::Text(rows))) => rows.split(',').filter_map(|row| row.parse().ok()).collect(),
            _ => BTreeSet::new(),
        }
    }

    /// Reports that the text of `rows` was cut, in place of any earlier report. With no rows it does nothing.
    pub fn set_truncated_rows(&mut self, rows: &BTreeSet<usize>) {
        if rows.is_empty() {
            return;
        }
        let listed = rows.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        self.0.retain(|(key, _)| key != FLAG && key != ROWS);
        self.0.extend([(FLAG.into(), Parameter::Bool(true)), (ROWS.into(), Parameter::Text(listed))]);
    }
}
