//! Reads a request's inputs, which are those of Triton's vLLM backend.

use std::str;

use nereid_backend::RequestTask;
use nereid_sched::Token;
use nereid_status::{Error, Result};
use nereid_tensor::{StringElementIter, Tensor};

use crate::sampling_params::{Randomness, SamplingParams};
use crate::vocabulary::Vocabulary;

/// The outputs that come only if the input `return_NAME` is true.
const OPTIONAL_OUTPUTS: [&str; 5] =
    ["finish_reason", "cumulative_logprob", "logprobs", "num_input_tokens", "num_output_tokens"];

pub(crate) struct GenerationRequest {
    pub(crate) prompt: Vec<Token>,
    /// What each answer's text begins with: the prompt, unless it is excluded.
    pub(crate) echo: String,
    pub(crate) streams: bool,
    pub(crate) optional_outputs: Vec<&'static str>,
    /// Their `max_tokens` is lowered to what the context has room for.
    pub(crate) params: SamplingParams,
}

impl GenerationRequest {
    /// `context_length` is the most tokens in a prompt and its answer together.
    pub(crate) fn read(
        task: &RequestTask,
        vocabulary: &Vocabulary,
        defaults: Randomness,
        context_length: usize,
    ) -> Result<Self> {
        let text = text_input(task, "text_input")?.ok_or_else(|| Error::invalid("'text_input' is missing"))?;
        let streams = flag_input(task, "stream").unwrap_or(false);
        let excludes_input = flag_input(task, "exclude_input_in_output").unwrap_or(streams);
        if streams && !excludes_input {
            return Err(Error::invalid("When streaming, `exclude_input_in_output` = False is not allowed."));
        }
        let parameters = task.context.parameters.to_json();
        let json = text_input(task, "sampling_parameters")?.unwrap_or(&parameters);
        let mut params = SamplingParams::parse(json, &parameters, defaults, vocabulary.tokens.len())?;
        let prompt = tokenize(text, vocabulary, context_length)?;
        params.max_tokens = params.max_tokens.min(context_length - prompt.len());
        let is_asked = |name: &&str| flag_input(task, &format!("return_{name}")).unwrap_or(false);
        Ok(Self {
            prompt,
            echo: if excludes_input { String::new() } else { text.into() },
            streams,
            optional_outputs: OPTIONAL_OUTPUTS.into_iter().filter(is_asked).collect(),
            params,
        })
    }
}

fn tokenize(text: &str, vocabulary: &Vocabulary, context_length: usize) -> Result<Vec<Token>> {
    let too_long = |tokens: String| {
        let problem = format!(
            "the prompt has {tokens} tokens, and the model's maximum context length is {context_length} tokens, answer included"
        );
        Error::invalid(problem).with_help("shorten the prompt").with_reason("context-length")
    };
    let fewest = vocabulary.fewest_tokens(text);
    if fewest >= context_length {
        return Err(too_long(format!("at least {fewest}")));
    }
    match vocabulary.tokenize(text)? {
        tokens if tokens.is_empty() => {
            Err(Error::invalid("the prompt is empty, and this model needs a token to go on from"))
        }
        tokens if tokens.len() >= context_length => Err(too_long(tokens.len().to_string())),
        tokens => Ok(tokens),
    }
}

fn input<'a>(task: &'a RequestTask, name: &str) -> Option<&'a Tensor> {
    task.inputs.iter().find(|(given, _)| **given == *name).map(|(_, tensor)| tensor)
}

fn flag_input(task: &RequestTask, name: &str) -> Option<bool> {
    input(task, name)?.data().first().map(|&byte| byte != 0)
}

fn text_input<'a>(task: &'a RequestTask, name: &str) -> Result<Option<&'a str>> {
    let bytes = input(task, name).and_then(|tensor| StringElementIter::new(tensor.data()).next());
    bytes.map(str::from_utf8).transpose().map_err(|error| Error::invalid(format!("'{name}' is not UTF-8: {error}")))
}
