//! Parses the JSON in which `ts/native/runtimes.ts` sends a backend's options.

use nereid_status::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::{Number, Value};

/// The key of an object that stands for a fraction, as in `{"$float": ["0.1"]}`. `serde_json` can be off by the last bit
/// when it parses one, and its exact mode would apply to every crate.
const FLOAT_KEY: &str = "$float";

/// An error names the option that is at fault.
pub(crate) fn parse_options<Options: DeserializeOwned>(json: &str) -> Result<Options> {
    let invalid = |error: serde_path_to_error::Error<serde_json::Error>| {
        Error::invalid(format!("the backend's option '{}' is invalid: {}", error.path(), error.inner()))
            .with_help("correct the value that the model's config gives for it")
    };
    let mut value = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(invalid)?;
    restore_floats(&mut value);
    serde_path_to_error::deserialize(value).map_err(invalid)
}

fn restore_floats(value: &mut Value) {
    if let Some(text) = value[FLOAT_KEY][0].as_str() {
        // Infinity and NaN become strings, which no numeric option accepts.
        *value = text.parse().ok().and_then(Number::from_f64).map_or_else(|| text.into(), Value::Number);
    } else if let Value::Array(items) = value {
        items.iter_mut().for_each(restore_floats);
    } else if let Value::Object(members) = value {
        members.values_mut().for_each(restore_floats);
    }
}
