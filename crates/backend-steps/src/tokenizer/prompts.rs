//! The prompts that a model expects before its texts, such as `query: `.

use std::collections::BTreeMap;

use nereid_status::{Error, Result};
use nereid_wire::Parameter;
use serde::Deserialize;
use ts_rs::TS;

/// A model's named prompts, of which a request chooses one.
#[derive(Clone, Debug, Default, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct NamedPrompts {
    pub by_name: BTreeMap<String, String>,
    /// The name of the prompt to use when a request names none.
    pub default: Option<String>,
}

/// The reason of an error in the request's `prompt_name`.
const BAD_PROMPT_NAME: &str = "bad-prompt-name";

impl NamedPrompts {
    /// Returns the prompt that `asked`, the request's parameter `prompt_name`, selects. With no prompt it is empty.
    pub(super) fn choose(&self, asked: Option<&Parameter>) -> Result<&str> {
        let name = match (asked, &self.default) {
            (Some(Parameter::Text(name)), _) | (None, Some(name)) => name,
            (Some(_), _) => return Err(Error::invalid("'prompt_name' takes a string").with_reason(BAD_PROMPT_NAME)),
            (None, None) => return Ok(""),
        };
        self.by_name.get(name).map(String::as_str).ok_or_else(|| {
            let names: Vec<_> = self.by_name.keys().map(|name| format!("'{name}'")).collect();
            let fix = if names.is_empty() {
                "it has none, so put the prompt in the text, or set its tokenizer's parameter prompts".into()
            } else {
                format!("it has {}", names.join(", "))
            };
            Error::invalid(format!("'prompt_name' is '{name:.64}', and the model has no such prompt; {fix}"))
                .with_reason(BAD_PROMPT_NAME)
        })
    }
}
