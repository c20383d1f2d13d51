//! The answers step: finds the spans of a context that best answer a question.

use std::collections::HashMap;

use nereid_status::Result;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::classifier::{Activation, check_scores};
use crate::elements::{FLOATS, INTEGERS, STRINGS, read_floats, read_integers, row_of, write_json};
use crate::spans::{CharIndexedText, check_windows, rows_by_text};
use crate::{OutputCollector, ProcessingStep, StepRequest, StepTensorSpec};

/// The most answers that a request may ask for. Each repeats part of the context.
const MAX_TOP_K: usize = 100;

/// The most tokens in an answer that a request may allow.
const MAX_ANSWER_TOKENS: usize = 512;

/// A longer span is no answer. A few tokens can cover any length of white space, which each answer would repeat.
const MAX_ANSWER_CHARACTERS: i64 = 4096;

/// The span of the empty answer, which says that the context has none.
const NO_ANSWER: [i64; 2] = [0, 0];

/// The step for extractive question answering. A span's score is the probability of its start times that of its end.
/// A request may override each setting.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct QuestionAnsweringStep {
    /// How many answers to return.
    pub top_k: usize,
    /// The most tokens in an answer.
    pub max_answer_len: usize,
    /// Whether an answer is widened to whole words.
    pub align_to_words: bool,
    /// Whether the empty answer competes with the spans.
    pub handle_impossible_answer: bool,
}

/// One row of the inputs: a question and some of its context.
struct QuestionWindow<'a> {
    start_logits: &'a [f32],
    end_logits: &'a [f32],
    offsets: &'a [[i64; 2]],
    words: &'a [i64],
    is_context: &'a [i64],
}

#[derive(Serialize)]
struct ScoredAnswer<'a> {
    answer: &'a str,
    score: f32,
    start: i64,
    end: i64,
}

impl QuestionAnsweringStep {
    fn for_request(&self, inputs: &StepRequest) -> Result<Self> {
        let flag = |key, default| inputs.boolean_parameter(key).map(|given| given.unwrap_or(default));
        Ok(Self {
            top_k: inputs.count_parameter("top_k", MAX_TOP_K)?.unwrap_or(self.top_k),
            max_answer_len: inputs.count_parameter("max_answer_len", MAX_ANSWER_TOKENS)?.unwrap_or(self.max_answer_len),
            align_to_words: flag("align_to_words", self.align_to_words)?,
            handle_impossible_answer: flag("handle_impossible_answer", self.handle_impossible_answer)?,
        })
    }

    /// The characters that each of `tokens` stands for: its own, or its whole word's.
    fn token_spans(
        &self,
        window: &QuestionWindow,
        tokens: &[usize],
        context: &CharIndexedText,
    ) -> Result<Vec<[i64; 2]>> {
        let mut spans = Vec::new();
        for word in tokens.chunk_by(|&a, &b| window.words[a] == window.words[b]) {
            let whole = [window.offsets[word[0]][0], window.offsets[word[word.len() - 1]][1]];
            let widens = self.align_to_words && !context.slice(whole)?.chars().any(is_written_without_spaces);
            for &token in word {
                let [start, end] = if widens { whole } else { window.offsets[token] };
                // Some tokenizers count the space before a word as part of it.
                let spaces = context.slice([start, end])?.chars().take_while(|each| each.is_whitespace()).count();
                spans.push([start + spaces as i64, end]);
            }
        }
        Ok(spans)
    }

    /// Scores a window's spans, and the empty answer. A span that several pairs of tokens give may come several times.
    fn score_spans(
        &self,
        window: &QuestionWindow,
        context: &CharIndexedText,
        mut add: impl FnMut([i64; 2], f32),
    ) -> Result<f32> {
        let tokens: Vec<usize> = (0..window.words.len()).filter(|&token| window.is_context[token] != 0).collect();
        // The model is trained to point at the first token where a window has no answer.
        let probabilities = |logits: &[f32]| {
            let first = logits.first().copied().unwrap_or_default();
            let mut scores: Vec<f32> = tokens.iter().map(|&token| logits[token]).chain([first]).collect();
            Activation::Softmax.apply(&mut scores);
            check_scores(&scores).map(|()| scores)
        };
        let starts = probabilities(window.start_logits)?;
        let ends = probabilities(window.end_logits)?;

        let spans = self.token_spans(window, &tokens, context)?;
        let has_text = |&token: &usize| spans[token][0] < spans[token][1];
        for first in (0..tokens.len()).filter(has_text) {
            for last in (first..tokens.len().min(first + self.max_answer_len)).filter(has_text) {
                if spans[last][1] - spans[first][0] <= MAX_ANSWER_CHARACTERS {
                    add([spans[first][0], spans[last][1]], starts[first] * ends[last]);
                }
            }
        }
        Ok(starts[tokens.len()] * ends[tokens.len()])
    }

    fn answer<'a>(
        &self,
        context: &'a str,
        windows: impl Iterator<Item = QuestionWindow<'a>>,
    ) -> Result<Vec<ScoredAnswer<'a>>> {
        let context = CharIndexedText::new(context);
        let top_k = self.top_k;
        let mut best: Vec<([i64; 2], f32)> = Vec::new();
        let mut no_answer = 1.0_f32;
        for window in windows {
            // Once there are enough spans, most are below the worst of them.
            let least = best.get(top_k - 1).map_or(0.0, |&(_, score)| score);
            let mut scores: HashMap<[i64; 2], f32> = best.into_iter().collect();
            no_answer = no_answer.min(self.score_spans(&window, &context, |span, score| {
                if score >= least {
                    scores.entry(span).and_modify(|known| *known = known.max(score)).or_insert(score);
                }
            })?);
            best = keep_best(scores.into_iter().collect(), top_k);
        }
        best.extend(self.handle_impossible_answer.then_some((NO_ANSWER, no_answer)));

        let describe = |([start, end], score): ([i64; 2], f32)| {
            Ok(ScoredAnswer { answer: context.slice([start, end])?, score, start, end })
        };
        keep_best(best, top_k).into_iter().map(describe).collect()
    }
}

/// Whether a character is Thai, Lao, Burmese, Khmer, Japanese or Chinese, where a tokenizer's word may be a sentence.
fn is_written_without_spaces(character: char) -> bool {
    matches!(u32::from(character), 0x0e00..=0x0eff | 0x1000..=0x109f | 0x1780..=0x17ff | 0x3040..=0x30ff | 0x3400..=0x9fff)
}

/// The `count` best spans, in order. A tie goes to the earlier span.
fn keep_best(mut spans: Vec<([i64; 2], f32)>, count: usize) -> Vec<([i64; 2], f32)> {
    spans.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    spans.truncate(count);
    spans
}

impl ProcessingStep for QuestionAnsweringStep {
    fn inputs(&self) -> Vec<StepTensorSpec> {
        vec![
            StepTensorSpec::new("context", STRINGS, &[]),
            StepTensorSpec::new("start_logits", FLOATS, &[None]),
            StepTensorSpec::new("end_logits", FLOATS, &[None]),
            StepTensorSpec::new("offsets", INTEGERS, &[None, Some(2)]),
            StepTensorSpec::new("word_ids", INTEGERS, &[None]),
            StepTensorSpec::new("pair_mask", INTEGERS, &[None]),
            StepTensorSpec::new("text_index", INTEGERS, &[]).optional(),
        ]
    }

    fn outputs(&self) -> Vec<StepTensorSpec> {
        vec![StepTensorSpec::new("answers", STRINGS, &[])]
    }

    fn check_rows(&self, inputs: &StepRequest) -> Result<()> {
        check_windows(inputs, "context", &["start_logits", "end_logits", "offsets", "word_ids", "pair_mask"])
    }

    fn run(&self, inputs: &StepRequest, outputs: &mut OutputCollector) -> Result<()> {
        let settings = self.for_request(inputs)?;
        let contexts = inputs.texts("context")?;
        let length = inputs.get("start_logits")?.shape()[1];
        let start_logits = read_floats(inputs.get("start_logits")?);
        let end_logits = read_floats(inputs.get("end_logits")?);
        let offsets = read_integers(inputs.get("offsets")?);
        let words = read_integers(inputs.get("word_ids")?);
        let is_context = read_integers(inputs.get("pair_mask")?);

        let window = |row: usize| QuestionWindow {
            start_logits: row_of(&start_logits, row, length),
            end_logits: row_of(&end_logits, row, length),
            offsets: row_of(offsets.as_chunks().0, row, length),
            words: row_of(&words, row, length),
            is_context: row_of(&is_context, row, length),
        };
        let answer = |(index, rows): (usize, Vec<usize>)| {
            inputs.check_cancelled()?;
            settings
                .answer(contexts[index], rows.into_iter().map(window))
                .map_err(|error| inputs.about_row(index, error))
        };
        let by_text = rows_by_text(inputs, contexts.len())?;
        let answers = by_text.into_iter().enumerate().map(answer).collect::<Result<Vec<_>>>()?;
        outputs.put("answers", |_| write_json(&answers))
    }
}
