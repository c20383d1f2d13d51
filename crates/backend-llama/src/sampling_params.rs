//! A request's sampling parameters, under vLLM's names.

use std::ops::RangeInclusive;

use llguidance::api::TopLevelGrammar;
use nereid_sched::Token;
use nereid_status::{Error, Result};
use serde_json::{Map, Value};

use crate::grammar::read_grammar;

const MAX_JSON_BYTES: usize = 1 << 20;
const MAX_CHOICES: i64 = 128;
const MAX_LOGPROBS: i64 = 20;
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;

/// The parameters that a model's makers may recommend values for.
#[derive(Clone, Copy, Debug, serde::Deserialize, ts_rs::TS)]
#[serde(rename_all = "camelCase")]
pub struct Randomness {
    /// 0 always takes the likeliest token.
    pub temperature: f32,
    /// 0 keeps all tokens.
    pub top_k: u32,
    pub top_p: f32,
    pub min_p: f32,
}

pub(crate) struct SamplingParams {
    pub(crate) choices: usize,
    pub(crate) randomness: Randomness,
    pub(crate) seed: Option<u64>,
    pub(crate) presence_penalty: f32,
    pub(crate) frequency_penalty: f32,
    pub(crate) repetition_penalty: f32,
    pub(crate) logit_bias: Vec<(Token, f32)>,
    pub(crate) min_tokens: usize,
    pub(crate) max_tokens: usize,
    pub(crate) stop: Vec<String>,
    pub(crate) ignores_end: bool,
    pub(crate) skips_special_tokens: bool,
    /// How many of the likeliest tokens to report beside each sampled one. `None` reports no probabilities.
    pub(crate) logprobs: Option<usize>,
    pub(crate) grammar: Option<TopLevelGrammar>,
    pub(crate) cache_salt: String,
}

impl SamplingParams {
    /// What `json` leaves out is taken from `fallback`, whose unknown members are ignored.
    pub(crate) fn parse(json: &str, fallback: &str, defaults: Randomness, vocabulary_size: usize) -> Result<Self> {
        let bytes = json.len().max(fallback.len());
        if bytes > MAX_JSON_BYTES {
            let problem = format!("the sampling parameters have {bytes} bytes, and the limit is {MAX_JSON_BYTES}");
            return Err(Error::invalid(problem).with_help("send a smaller schema, or fewer tools"));
        }
        let members = serde_json::from_str(json)
            .map_err(|error| Error::invalid(format!("'sampling_parameters' is not a JSON object: {error}")))?;
        let mut reader =
            MemberReader { members, fallback: serde_json::from_str(fallback).unwrap_or_default(), known: Vec::new() };
        let count = |count: i64| count.max(0) as usize;
        let biases = format!("an object of token ids below {vocabulary_size}, each with a bias from -100 to 100");
        let stops = format!("up to {MAX_STOPS} strings of 1 to {MAX_STOP_BYTES} bytes");
        let grammars = "an object with one of json, json_object, regex, choice and grammar";
        let params = Self {
            choices: reader.integer("n", 1..=MAX_CHOICES)?.map_or(1, count),
            randomness: Randomness {
                temperature: reader.number("temperature", 0.0..=100.0)?.unwrap_or(defaults.temperature),
                top_k: reader.integer("top_k", -1..=i32::MAX.into())?.map_or(defaults.top_k, |k| count(k) as u32),
                top_p: reader.number("top_p", 0.0..=1.0)?.unwrap_or(defaults.top_p),
                min_p: reader.number("min_p", 0.0..=1.0)?.unwrap_or(defaults.min_p),
            },
            seed: reader.integer("seed", i64::MIN..=i64::MAX)?.map(i64::cast_unsigned),
            presence_penalty: reader.number("presence_penalty", -2.0..=2.0)?.unwrap_or(0.0),
            frequency_penalty: reader.number("frequency_penalty", -2.0..=2.0)?.unwrap_or(0.0),
            repetition_penalty: reader.number("repetition_penalty", 0.01..=100.0)?.unwrap_or(1.0),
            logit_bias: reader.read("logit_bias", &biases, |it| read_biases(it, vocabulary_size))?.unwrap_or_default(),
            min_tokens: reader.integer("min_tokens", 0..=i64::MAX)?.map_or(0, count),
            max_tokens: reader.integer("max_tokens", 1..=i64::MAX)?.map_or(usize::MAX, count),
            stop: reader.read("stop", &stops, read_stops)?.unwrap_or_default(),
            ignores_end: reader.boolean("ignore_eos")?.unwrap_or(false),
            skips_special_tokens: reader.boolean("skip_special_tokens")?.unwrap_or(true),
            logprobs: reader.integer("logprobs", 0..=MAX_LOGPROBS)?.map(count),
            grammar: reader.read("structured_outputs", grammars, read_grammar)?,
            cache_salt: reader.read("cache_salt", "a string", |it| Some(it.as_str()?.to_owned()))?.unwrap_or_default(),
        };
        reader.refuse_others()?;
        if params.grammar.is_some() && (params.ignores_end || params.min_tokens > 0) {
            let problem = "a schema or grammar decides where the answer ends";
            return Err(Error::invalid(problem).with_help("leave out ignore_eos and min_tokens"));
        }
        Ok(params)
    }
}

/// Takes the members of an object one by one. Null counts as absent, and a number may be quoted, as in Triton's samples.
struct MemberReader {
    members: Map<String, Value>,
    fallback: Map<String, Value>,
    known: Vec<&'static str>,
}

impl MemberReader {
    fn read<T>(
        &mut self,
        key: &'static str,
        wanted: &str,
        convert: impl FnOnce(Value) -> Option<T>,
    ) -> Result<Option<T>> {
        self.known.push(key);
        let given = self.members.remove(key).filter(|value| !value.is_null());
        let Some(value) = given.or_else(|| self.fallback.remove(key)) else { return Ok(None) };
        let refusal = format!("'{key}' takes {wanted}, got {:.80}", value.to_string());
        convert(value).map(Some).ok_or_else(|| Error::invalid(refusal))
    }

    fn number(&mut self, key: &'static str, range: RangeInclusive<f32>) -> Result<Option<f32>> {
        let wanted = format!("a number from {} to {}", range.start(), range.end());
        self.read(key, &wanted, |value| unquote(&value).parse().ok().filter(|number| range.contains(number)))
    }

    fn integer(&mut self, key: &'static str, range: RangeInclusive<i64>) -> Result<Option<i64>> {
        let wanted = format!("an integer from {} to {}", range.start(), range.end());
        self.read(key, &wanted, |value| unquote(&value).parse().ok().filter(|number| range.contains(number)))
    }

    fn boolean(&mut self, key: &'static str) -> Result<Option<bool>> {
        self.read(key, "true or false", |value| unquote(&value).to_lowercase().parse().ok())
    }

    fn refuse_others(&self) -> Result<()> {
        let Some((key, _)) = self.members.iter().find(|(_, value)| !value.is_null()) else { return Ok(()) };
        let problem = format!("the sampling parameter '{key:.64}' is not supported");
        Err(Error::invalid(problem).with_help(format!("those that are: {}", self.known.join(", "))))
    }
}

fn unquote(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

fn read_biases(value: Value, vocabulary_size: usize) -> Option<Vec<(Token, f32)>> {
    let read = |(token, bias): (&String, &Value)| {
        let token = token.parse().ok().filter(|&token: &usize| token < vocabulary_size)?;
        Some((token as Token, bias.as_f64().filter(|bias| bias.abs() <= 100.0)? as f32))
    };
    value.as_object()?.iter().map(read).collect()
}

fn read_stops(value: Value) -> Option<Vec<String>> {
    let list = if value.is_string() { Value::Array(vec![value]) } else { value };
    let stops: Vec<String> = serde_json::from_value(list).ok()?;
    (stops.len() <= MAX_STOPS && stops.iter().all(|stop| (1..=MAX_STOP_BYTES).contains(&stop.len()))).then_some(stops)
}
