//! Reads the request parameters that steps take, such as `top_k`. Each is `None` if the request lacks it.

use nereid_status::{Error, Result};
use nereid_wire::Parameter;

use crate::StepRequest;

impl StepRequest<'_> {
    /// Reads an integer from 1 to `most`.
    pub(crate) fn count_parameter(&self, key: &str, most: usize) -> Result<Option<usize>> {
        let range = if most == usize::MAX { "of 1 or more".into() } else { format!("from 1 to {most}") };
        self.typed_parameter(key, &format!("an integer {range}"), |value| {
            let number = number(value).filter(|number| number.fract() == 0.0)?;
            Some(number as usize).filter(|count| (1..=most).contains(count))
        })
    }

    /// Reads a number from 0 to 1.
    pub(crate) fn fraction_parameter(&self, key: &str) -> Result<Option<f32>> {
        self.typed_parameter(key, "a number from 0 to 1", |value| {
            number(value).filter(|number| (0.0..=1.0).contains(number)).map(|number| number as f32)
        })
    }

    pub(crate) fn boolean_parameter(&self, key: &str) -> Result<Option<bool>> {
        self.typed_parameter(key, "true or false", |value| match value {
            &Parameter::Bool(value) => Some(value),
            _ => None,
        })
    }

    fn typed_parameter<T>(
        &self,
        key: &str,
        wanted: &str,
        parse: impl Fn(&Parameter) -> Option<T>,
    ) -> Result<Option<T>> {
        let read = |value| parse(value).ok_or_else(|| Error::invalid(format!("'{key}' takes {wanted}")));
        self.parameter(key).map(read).transpose()
    }
}

fn number(value: &Parameter) -> Option<f64> {
    match *value {
        Parameter::Integer(number) => Some(number as f64),
        Parameter::Float(number) => Some(number),
        _ => None,
    }
}
