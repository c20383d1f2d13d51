//! A request that is being answered, and its responses, whose outputs are those of Triton's vLLM backend.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{iter, mem, str};

use fastrand::Rng;
use nereid_backend::{ResponseSender, TaskResponse};
use nereid_sched::Token;
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Tensor, push_string};
use serde_json::json;

use crate::choice::{Choice, FinishReason};
use crate::grammar::GrammarState;
use crate::request::GenerationRequest;
use crate::sampler::{TokenHistory, TokenLogprob};
use crate::vocabulary::Vocabulary;

pub(crate) struct Generation {
    pub(crate) request: GenerationRequest,
    choices: Vec<Choice>,
    vocabulary: Arc<Vocabulary>,
    sender: ResponseSender,
    is_cancelled: Arc<AtomicBool>,
    has_token: bool,
    /// Whether a choice has ended since the last response.
    has_unsent_end: bool,
    failure: Option<Error>,
}

impl Generation {
    pub(crate) fn new(
        request: GenerationRequest,
        grammar: Option<GrammarState>,
        vocabulary: Arc<Vocabulary>,
        sender: ResponseSender,
    ) -> Self {
        let params = &request.params;
        let mut rng = params.seed.map_or_else(Rng::new, Rng::with_seed);
        let start = iter::repeat_n((TokenHistory::new(&request.prompt, params), grammar.map(Arc::new)), params.choices);
        let choices = start.map(|(history, grammar)| Choice::new(rng.fork(), history, grammar)).collect();
        let is_cancelled = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&is_cancelled);
        sender.on_cancel(move || flag.store(true, Relaxed));
        Self {
            request,
            choices,
            vocabulary,
            sender,
            is_cancelled,
            has_token: false,
            has_unsent_end: false,
            failure: None,
        }
    }

    /// Samples a choice's next token. Returns it if that choice goes on.
    pub(crate) fn advance(&mut self, choice: usize, logits: &mut [f32]) -> Option<Token> {
        if self.failure.is_some() {
            return None;
        }
        if !mem::replace(&mut self.has_token, true) {
            self.sender.record_first_token();
        }
        let next = self.choices[choice].advance(logits, &self.request.params, &self.vocabulary);
        let next = next.map_err(|error| self.fail(error)).ok().flatten();
        self.has_unsent_end |= next.is_none();
        next
    }

    pub(crate) fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    /// Whether nothing is left to generate, so that it is time to [`Generation::finish`].
    pub(crate) fn is_over(&self) -> bool {
        self.failure.is_some()
            || self.is_cancelled.load(Relaxed)
            || self.choices.iter().all(|choice| choice.finish_reason.is_some())
    }

    /// Streams whatever is new. It never waits for the caller: the engine buffers responses, up to its limit.
    pub(crate) fn send_progress(&mut self) {
        let has_news = mem::take(&mut self.has_unsent_end) || self.choices.iter().any(|choice| choice.text.has_text());
        if self.request.streams
            && has_news
            && let Err(error) = self.take_response().and_then(|response| self.sender.send(response, None))
        {
            self.fail(error);
        }
    }

    pub(crate) fn finish(mut self) {
        let failure = self.failure.take().or_else(|| self.is_cancelled.load(Relaxed).then(Error::cancelled));
        let outcome = failure.map_or_else(|| self.take_response(), Err);
        self.sender.finish(outcome);
    }

    /// What has come since the last response, with an element for each choice.
    fn take_response(&mut self) -> Result<TaskResponse> {
        let Self { request, choices, vocabulary, .. } = self;
        let texts = strings(choices.iter_mut().map(|choice| request.echo.clone() + &choice.text.take()))?;
        let mut outputs = vec![("text_output".into(), texts)];
        for &name in &request.optional_outputs {
            let choices = choices.iter_mut();
            let tensor = match name {
                "finish_reason" => strings(choices.map(|choice| match choice.finish_reason {
                    Some(FinishReason::Stop) => "stop",
                    Some(FinishReason::Length) => "length",
                    None => "None",
                })),
                "logprobs" if request.params.logprobs.is_none() => strings(choices.map(|_| "null")),
                "logprobs" => {
                    strings(choices.map(|choice| logprobs_json(&mem::take(&mut choice.unsent_logprobs), vocabulary)))
                }
                "cumulative_logprob" => {
                    let sum =
                        |choice: &mut Choice| request.params.logprobs.map_or(f32::NAN, |_| choice.cumulative_logprob);
                    words(DataType::Fp32, choices.map(sum).map(f32::to_bits))
                }
                "num_input_tokens" => words(DataType::Uint32, iter::once(request.prompt.len() as u32)),
                _ => words(DataType::Uint32, choices.map(|choice| mem::take(&mut choice.unsent_tokens))),
            };
            outputs.push((name.into(), tensor?));
        }
        Ok(TaskResponse { outputs, ..TaskResponse::default() })
    }
}

fn strings(mut texts: impl ExactSizeIterator<Item = impl AsRef<str>>) -> Result<Tensor> {
    let (count, mut data) = (texts.len(), Vec::new());
    texts.try_for_each(|text| push_string(&mut data, text.as_ref().as_bytes()))?;
    Tensor::new(DataType::Bytes, &[count][..], data)
}

fn words(datatype: DataType, values: impl ExactSizeIterator<Item = u32>) -> Result<Tensor> {
    Tensor::new(datatype, &[values.len()][..], values.flat_map(u32::to_le_bytes).collect::<Vec<_>>())
}

/// For each position, an object by token id with the sampled token first. A token that is part of a character also has
/// its `bytes`.
fn logprobs_json(positions: &[Vec<TokenLogprob>], vocabulary: &Vocabulary) -> String {
    let member = |&TokenLogprob { token, logprob, rank }: &TokenLogprob| {
        let bytes = vocabulary.bytes(token);
        let mut entry = json!({ "logprob": logprob, "rank": rank, "decoded_token": String::from_utf8_lossy(bytes) });
        if str::from_utf8(bytes).is_err() {
            entry["bytes"] = bytes.into();
        }
        format!("\"{token}\":{entry}")
    };
    let objects: Vec<String> = positions
        .iter()
        .map(|tokens| format!("{{{}}}", tokens.iter().map(member).collect::<Vec<_>>().join(",")))
        .collect();
    format!("[{}]", objects.join(","))
}
