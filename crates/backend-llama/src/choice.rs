//! One of a request's `n` answers, from its first token to its end.

use std::sync::Arc;

use fastrand::Rng;
use nereid_sched::Token;
use nereid_status::{Error, Result};

use crate::grammar::GrammarState;
use crate::sampler::{TokenHistory, TokenLogprob, logprobs, sample};
use crate::sampling_params::SamplingParams;
use crate::text_stream::TextStream;
use crate::vocabulary::Vocabulary;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FinishReason {
    /// The model, a stop string or the grammar ended the answer.
    Stop,
    /// The answer reached `max_tokens` or the end of the context.
    Length,
}

pub(crate) struct Choice {
    rng: Rng,
    history: TokenHistory,
    /// Shared among a request's answers until each has its first token.
    grammar: Option<Arc<GrammarState>>,
    token_count: usize,
    pub(crate) text: TextStream,
    pub(crate) finish_reason: Option<FinishReason>,
    pub(crate) cumulative_logprob: f32,
    /// The number of tokens since the last response.
    pub(crate) unsent_tokens: u32,
    /// The probabilities at each token since the last response.
    pub(crate) unsent_logprobs: Vec<Vec<TokenLogprob>>,
}

impl Choice {
    pub(crate) fn new(rng: Rng, history: TokenHistory, grammar: Option<Arc<GrammarState>>) -> Self {
        Self {
            rng,
            history,
            grammar,
            token_count: 0,
            text: TextStream::default(),
            finish_reason: None,
            cumulative_logprob: 0.0,
            unsent_tokens: 0,
            unsent_logprobs: Vec::new(),
        }
    }

    /// Samples the next token. Returns it if the answer goes on.
    pub(crate) fn advance(
        &mut self,
        logits: &mut [f32],
        params: &SamplingParams,
        vocabulary: &Vocabulary,
    ) -> Result<Option<Token>> {
        let unadjusted = params.logprobs.map(|count| (logits.to_vec(), count));
        let token = self.choose(logits, params, vocabulary)?;
        self.history.add(token, params);
        self.token_count += 1;
        self.unsent_tokens += 1;
        let traits = vocabulary.traits(token);
        let is_end = traits.ends_generation && !params.ignores_end;
        if let Some((logits, count)) = unadjusted {
            let found = logprobs(&logits, token, count);
            self.cumulative_logprob += found[0].logprob;
            self.unsent_logprobs.extend((!is_end).then_some(found));
        }
        let is_shown = !(traits.is_special && params.skips_special_tokens);
        let stops = if self.token_count > params.min_tokens { &params.stop[..] } else { &[] };
        let has_stopped = is_end
            || (is_shown && self.text.push(vocabulary.bytes(token), stops))
            || self.grammar.as_mut().map_or(Ok(false), |grammar| Arc::make_mut(grammar).advance(token))?;
        if !has_stopped && self.token_count < params.max_tokens {
            return Ok(Some(token));
        }
        self.finish_reason = Some(if has_stopped { FinishReason::Stop } else { FinishReason::Length });
        self.text.finish();
        self.grammar = None;
        Ok(None)
    }

    fn choose(&mut self, logits: &mut [f32], params: &SamplingParams, vocabulary: &Vocabulary) -> Result<Token> {
        self.history.adjust(logits, params);
        let too_early = if self.token_count < params.min_tokens { &vocabulary.end_tokens[..] } else { &[] };
        for &token in vocabulary.model.suppressed.iter().chain(too_early) {
            logits[token as usize] = f32::NEG_INFINITY;
        }
        if let Some(grammar) = &mut self.grammar {
            Arc::make_mut(grammar).mask(logits)?;
        }
        sample(logits, params.randomness, &mut self.rng).ok_or_else(|| {
            Error::internal("the model's logits are not finite").with_help("try its GGUF file of another precision")
        })
    }
}
