//! What a request says besides its tensors.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use nereid_status::{Error, Result};

use crate::elements::{close_list, write_integer, write_string, write_text};
use crate::number;
use crate::scanner::Scanner;

/// From here on, several integers share each float.
const FIRST_INEXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// It passes unchanged to each step of an ensemble.
#[derive(Clone, Debug, Default)]
pub struct Context {
    /// The caller's own name for the request, or empty.
    pub id: String,
    /// 1 is the highest; 0 takes the model's default.
    pub priority: u64,
    /// The longest wait in a queue.
    pub timeout: Option<Duration>,
    pub sequence: Option<SequenceId>,
    pub starts_sequence: bool,
    pub ends_sequence: bool,
    /// The connection that it came on, if sequences end with that.
    pub session: Option<u64>,
    /// How many ensembles it has entered.
    pub nesting: u8,
    /// Those that are for the model.
    pub parameters: Parameters,
}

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

#[derive(Clone, Debug, PartialEq)]
pub enum Parameter {
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Parameters(pub Vec<(String, Parameter)>);

impl Context {
    /// Takes a request parameter, in whatever protocol it came.
    pub fn set(&mut self, key: &str, value: Parameter) -> Result<()> {
        match (key, value) {
            ("priority", value) => self.priority = value.unsigned()?,
            ("timeout", value) => self.set_timeout(value.unsigned()?),
            ("sequence_id", Parameter::Text(text)) => {
                self.sequence = (!text.is_empty()).then(|| SequenceId::Text(text.into()));
            }
            // It may have been rounded to another caller's id.
            ("sequence_id", Parameter::Float(number)) if number >= FIRST_INEXACT => {
                return Err(Error::invalid("an id of 2^53 or more must be a plain integer below 2^64, or a string"));
            }
            ("sequence_id", value) => {
                self.sequence = Some(value.unsigned()?).filter(|&id| id > 0).map(SequenceId::Number)
            }
            ("sequence_start", value) => self.starts_sequence = value.boolean()?,
            ("sequence_end", value) => self.ends_sequence = value.boolean()?,
            _ if key.starts_with("triton_") => {
                return Err(Error::invalid("names that start with 'triton_' are reserved"));
            }
            (_, value) => self.parameters.0.push((key.into(), value)),
        }
        Ok(())
    }

    /// As [`Context::set`], for each.
    pub fn extend(&mut self, parameters: Parameters) -> Result<()> {
        let mut set = |(key, value): (String, _)| self.set(&key, value).map_err(|error| error.about(subject(&key)));
        parameters.0.into_iter().try_for_each(&mut set)
    }

    /// What it holds of its caller's text.
    pub fn byte_size(&self) -> usize {
        let text = |value: &Parameter| if let Parameter::Text(text) = value { text.len() } else { 0 };
        let each = self.parameters.0.iter().map(|entry| size_of_val(entry) + entry.0.len() + text(&entry.1));
        let sequence = if let Some(SequenceId::Text(id)) = &self.sequence { id.len() } else { 0 };
        self.id.len() + sequence + each.sum::<usize>()
    }

    /// 0 is no limit.
    pub fn set_timeout(&mut self, microseconds: u64) {
        self.timeout = (microseconds > 0).then(|| Duration::from_micros(microseconds));
    }

    pub(crate) fn read(&mut self, json: &mut Scanner, key: &str) -> Result<()> {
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

    fn read(json: &mut Scanner) -> Result<Self> {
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
    /// From an object of strings, numbers and booleans.
    pub fn from_json(json: &str) -> Result<Self> {
        let mut parameters = Vec::new();
        Scanner::new(json.as_bytes()).object(|json, key| {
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

    /// Each is followed by a comma.
    pub(crate) fn write_members(&self, out: &mut Vec<u8>) {
        for (key, value) in &self.0 {
            write_string(out, key);
            out.push(b':');
            value.write(out);
            out.push(b',');
        }
    }
}
