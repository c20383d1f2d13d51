//! Covers two gaps in Treelite's reader of LightGBM's text: it takes a file that is cut off between two trees, and it
//! ignores `zero_as_missing`.

use std::collections::BTreeSet;

use nereid_status::Result;

use crate::forest::damaged;

/// The bits of a split's `decision_type`.
const IS_CATEGORICAL: u8 = 1;
const MISSING_TYPE: u8 = 0b1100;
const ZERO_IS_MISSING: u8 = 0b0100;
const NAN_IS_MISSING: u8 = 0b1000;

/// The largest magnitude that LightGBM counts as zero.
pub(crate) const ZERO_LIMIT: f32 = 1e-35;

/// Rewrites each split that takes zero as missing into one that takes NaN so. Returns the text, and the features whose
/// zeros must now become NaN. LightGBM decides that for a whole feature, so no other split is affected.
pub(crate) fn prepare(text: &str) -> Result<(String, Vec<usize>)> {
    let has_end = |line: &str| line == "end of trees" || line == "version=v2";
    if !text.lines().any(has_end) {
        return Err(damaged("it is cut off before the line `end of trees`"));
    }
    let mut features = BTreeSet::new();
    let mut split_features = "";
    let mut rewritten = String::with_capacity(text.len());
    for line in text.lines() {
        split_features = line.strip_prefix("split_feature=").unwrap_or(split_features);
        if let Some(types) = line.strip_prefix("decision_type=") {
            let rewrite = |(written, feature): (&str, &str)| match (written.parse::<u8>(), feature.parse::<usize>()) {
                (Ok(bits), Ok(feature)) if bits & (MISSING_TYPE | IS_CATEGORICAL) == ZERO_IS_MISSING => {
                    features.insert(feature);
                    (bits & !MISSING_TYPE | NAN_IS_MISSING).to_string()
                }
                _ => written.to_owned(),
            };
            let types: Vec<String> = types.split(' ').zip(split_features.split(' ')).map(rewrite).collect();
            rewritten.extend(["decision_type=", &types.join(" ")]);
        } else {
            rewritten.push_str(line);
        }
        rewritten.push('\n');
    }
    Ok((rewritten, features.into_iter().collect()))
}
