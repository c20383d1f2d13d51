//! Header forwarding: the headers whose names match a pattern reach the model as request parameters.

use nereid_status::{Error, Result};
use regex::{Regex, RegexBuilder};

use crate::{Parameter, RequestContext};

/// The parameters that the server reads. A header may not set them, nor any that starts with `triton_`.
const RESERVED: [&str; 7] =
    ["sequence_id", "sequence_start", "sequence_end", "priority", "timeout", "headers", "binary_data_output"];

/// Selects headers by a regular expression that matches any part of the name, in any case. The default selects none.
#[derive(Clone, Debug, Default)]
pub struct HeaderPattern(Option<Regex>);

impl HeaderPattern {
    pub fn new(pattern: Option<&str>) -> Result<Self> {
        let compile = |pattern| {
            let compiled = RegexBuilder::new(pattern).case_insensitive(true).build();
            compiled.map_err(|error| Error::invalid(format!("the pattern of headers to forward is not valid: {error}")))
        };
        pattern.filter(|pattern| !pattern.is_empty()).map(compile).transpose().map(Self)
    }

    pub fn select<'a>(&self, headers: impl Iterator<Item = (&'a str, &'a [u8])>) -> ForwardedHeaders {
        let Some(pattern) = &self.0 else { return ForwardedHeaders::default() };
        let selected = headers.filter(|(name, _)| pattern.is_match(name));
        ForwardedHeaders(selected.map(|(name, value)| (name.into(), String::from_utf8_lossy(value).into())).collect())
    }
}

#[derive(Clone, Debug, Default)]
pub struct ForwardedHeaders(Vec<(String, String)>);

impl ForwardedHeaders {
    /// Each header replaces the parameter of its name, so that a body cannot override a header that a gateway has set.
    pub fn add_to(self, RequestContext { parameters, .. }: &mut RequestContext) -> Result<()> {
        for (name, value) in self.0 {
            if RESERVED.contains(&name.as_str()) || name.starts_with("triton_") {
                let problem = format!("Header '{name:.64}' is reserved for Triton usage and cannot be forwarded");
                return Err(Error::invalid(problem).with_help("rename it, or narrow the pattern"));
            }
            parameters.0.retain(|(key, _)| !key.eq_ignore_ascii_case(&name));
            parameters.0.push((name, Parameter::Text(value)));
        }
        Ok(())
    }
}
