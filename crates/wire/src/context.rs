//! A request's id and parameters: everything in it but the tensors.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use nereid_status::{Error, Result};

use crate::elements::{close_list, write_integer, write_string, write_text};
use crate::number;
use crate::scanner::JsonScanner;

/// 2^53, from which an `f64` can no longer represent every integer.
const FIRST_INEXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// A request's id, scheduling options and parameters. An ensemble passes them on to each of its steps.
#[derive(Clone, Debug, Default)]
pub struct RequestContext {
    /// The id that the caller gave the request. Empty if it gave none.
    pub id: String,
    /// The request's priority level. 1 is the highest, and 0 means the model's default.
    pub priority: u64,
    /// The longest wait in a queue.
    pub timeout: Option<Duration>,
    pub sequence: Option<SequenceId>,
    pub starts_sequence: bool,
    pub ends_sequence: bool,
    /// The connection that the request came on, if closing that connection ends its sequences.
    pub session: Option<u64>,
    /// How many ensembles deep the request is nested.
    pub nesting: u8,
    /// If the request has only some of a caller's rows, the position of its first. Messages count rows from there.
    pub first_row: usize,
    /// The parameters that the server does not interpret, which are passed to the model.
    pub parameters: Parameters,
}

/// The correlation id that groups requests into a sequence.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SequenceId {
    Number(u64),
    Text(Arc<str>),
}

impl fmt::Display for SequenceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => write!(f, "'{text:.128}'"),
        }
    }
}

/// The value of one request or response parameter.
#[derive(Clone, Debug, PartialEq)]
pub enum Parameter {
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(String),
}

/// The parameters of a request or response, as names and values in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parameters(pub Vec<(String, Parameter)>);

impl RequestContext {
    /// Applies one request parameter. Those that the server knows set a field, and the rest are kept for the model.
    pub fn set(&mut self, key: &str, value: Parameter) -> Result<()> {
        match (key, value) {
            ("priority", value) => self.priority = value.unsigned()?,
            ("timeout", value) => self.set_timeout(value.unsigned()?),
            ("sequence_id", Parameter::Text(text)) => {
                self.sequence = (!text.is_empty()).then(|| SequenceId::Text(text.into()));
            }
            // A float this large may have been rounded to another caller's sequence id.
            ("sequence_id", Parameter::Float(number)) if number >= FIRST_INEXACT => {
                return Err(Error::invalid("an id of 2^53 or more must be a plain integer below 2^64, or a string"));
            }
            ("sequence_id", value) => {
                self.sequence = Some(value.unsigned()?).filter(|&id| id > 0).map(SequenceId::Number)
            }
            ("sequence_start", value) => self.starts_sequence = value.boolean()?,
            ("sequence_end", value) => self.ends_sequence = value.boolean()?,
            _ if key.starts_with("triton_") => {
                return Err(Error::invalid("names that start with 'triton_' are reserved for Triton usage"));
            }
            (_, value) => self.parameters.0.push((key.into(), value)),
        }
        Ok(())
    }

    /// Applies each of `parameters` with [`RequestContext::set`].
    pub fn extend(&mut self, parameters: Parameters) -> Result<()> {
        let mut set = |(key, value): (String, _)| self.set(&key, value).map_err(|error| error.about(subject(&key)));
        parameters.0.into_iter().try_for_each(&mut set)
    }

    /// The memory that the ids and parameters take, in bytes.
    pub fn byte_size(&self) -> usize {
        let text = |value: &Parameter| if let Parameter::Text(text) = value { text.len() } else { 0 };
        let each = self.parameters.0.iter().map(|entry| size_of_val(entry) + entry.0.len() + text(&entry.1));
        let sequence = if let Some(SequenceId::Text(id)) = &self.sequence { id.len() } else { 0 };
        self.id.len() + sequence + each.sum::<usize>()
    }

    /// Sets the queue timeout. 0 means none.
    pub fn set_timeout(&mut self, microseconds: u64) {
        self.timeout = (microseconds > 0).then(|| Duration::from_micros(microseconds));
    }

    pub(crate) fn read(&mut self, json: &mut JsonScanner, key: &str) -> Result<()> {
        Parameter::read(json).and_then(|value| self.set(key, value)).map_err(|error| error.about(subject(key)))
    }
}

fn subject(key: &str) -> String {
    format!("parameter '{key:.64}'")
}

impl Parameter {
    fn unsigned(&self) -> Result<u64> {
        match *self {
            Self::Integer(number) => number.try_into().ok(),
            Self::Float(number) => Some(number as u64).filter(|&whole| whole as f64 == number),
            _ => None,
        }
        .ok_or_else(|| self.unexpected("an integer of 0 or more"))
    }

    fn boolean(&self) -> Result<bool> {
        if let Self::Bool(value) = *self { Ok(value) } else { Err(self.unexpected("true or false")) }
    }

    fn unexpected(&self, wanted: &str) -> Error {
        let mut json = Vec::new();
        self.write(&mut json);
        Error::invalid(format!("expected {wanted}, got `{:.40}`", String::from_utf8_lossy(&json)))
    }

    fn read(json: &mut JsonScanner) -> Result<Self> {
        match json.peek() {
            Some(b'"') => return json.string().map(|text| Self::Text(text.into_owned())),
            Some(b't' | b'f') => return json.boolean().map(Self::Bool),
            _ => {}
        }
        // `1.0` stays a float, since Python tells them apart.
        let is_plain = |&(_, length): &(i128, usize)| json.rest()[1..length].iter().all(u8::is_ascii_digit);
        let integer =
            number::integer(json.rest()).filter(is_plain).map(|(value, length)| (Self::Integer(value), length));
        let float =
            || number::float(json.rest(), |value: f64| value).map(|(value, length)| (Self::Float(value), length));
        let (value, length) = integer.or_else(float).ok_or_else(|| json.expected("a string, number or boolean"))?;
        json.advance(length);
        Ok(value)
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Bool(value) => write_text(out, &value.to_string()),
            Self::Integer(value) => write_integer(out, *value),
            Self::Float(value) if value.is_finite() => write_text(out, &format!("{value:?}")),
            Self::Float(_) => write_text(out, "null"),
            Self::Text(text) => write_string(out, text),
        }
    }
}

impl Parameters {
    /// Parses a JSON object whose values are strings, numbers and booleans.
    pub fn from_json(json: &str) -> Result<Self> {
        let mut parameters = Vec::new();
        JsonScanner::new(json.as_bytes()).object(|json, key| {
            let value = Parameter::read(json).map_err(|error| error.about(subject(key)))?;
            parameters.push((key.into(), value));
            Ok(())
        })?;
        Ok(Self(parameters))
    }

    pub fn to_json(&self) -> String {
        let mut out = vec![b'{'];
        self.write_members(&mut out);
        close_list(&mut out, b'}');
        String::from_utf8_lossy(&out).into_owned()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Writes the parameters as JSON object members, each followed by a comma.
    pub(crate) fn write_members(&self, out: &mut Vec<u8>) {
        for (key, value) in &self.0 {
            write_string(out, key);
            out.push(b':');
            value.write(out);
            out.push(b',');
        }
    }
}
