//! Fuzzes `RequestSizeLimits::check_tree`, which measures JSON before another parser builds a tree of it.

use nereid_wire::RequestSizeLimits;
use serde_json::Value;

use crate::oracle::{accepted, reference};
use crate::{ParserCheck, texts};

pub(super) const SIZE: ParserCheck = ParserCheck { check, seeds: || texts(&[r#"{"a":[1,{"[\\":"\",{"}],"b":[]}"#]) };

/// Returns a JSON value's nesting depth and its number of commas.
fn measure(value: &Value) -> (usize, usize) {
    let items: Vec<_> = match value {
        Value::Array(items) => items.iter().map(measure).collect(),
        Value::Object(members) => members.values().map(measure).collect(),
        _ => return (0, 0),
    };
    let depth = 1 + items.iter().map(|item| item.0).max().unwrap_or(0);
    (depth, items.len().saturating_sub(1) + items.iter().map(|item| item.1).sum::<usize>())
}

fn check(json: &[u8]) -> bool {
    let limits = RequestSizeLimits { max_depth: 4, max_fields: 8, ..RequestSizeLimits::default() };
    let passes = accepted(limits.check_tree(json)).is_some();
    if let Some((depth, commas)) = reference(json).as_ref().map(measure) {
        assert_eq!(passes, depth <= limits.max_depth && commas < limits.max_fields);
    }
    passes
}
