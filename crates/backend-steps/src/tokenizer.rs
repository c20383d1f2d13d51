//! The tokenizer step: turns text into tokens, as a `tokenizer.json` describes.

mod partial;
mod prompts;
mod windows;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::iter::repeat;
use std::path::PathBuf;

use crate::step::StepSettingsAndTypes;
use nereid_backend::{LogCallback, OpenedModel};
use nereid_cuda::InstanceSpec;
use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Tensor};
use serde::Deserialize;
use tokenizers::normalizers::{Lowercase, Sequence};
use tokenizers::{
    Encoding, PostProcessor, PostProcessorWrapper, TruncationDirection, TruncationParams, truncate_encodings,
};
use ts_rs::TS;

use self::partial::PartialEncoding;
pub use self::prompts::NamedPrompts;
use crate::elements::{INTEGERS, STRINGS, write_integers};
use crate::{OutputCollector, ProcessingStep, StepRequest, StepTensorSpec};

/// Each text of a pair is tokenized to at least this many tokens, since which is the longer decides where they are cut.
const MIN_PAIR_TOKENS: usize = 4096;

/// What happens to a text of more than `max_length` tokens.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, TS)]
#[serde(rename_all = "snake_case")]
pub enum OverflowPolicy {
    #[serde(rename = "right")]
    CutRight,
    #[serde(rename = "left")]
    CutLeft,
    Refuse,
    /// The text is split into overlapping windows, each of which is a row. Of a pair, the second is split.
    Windows,
}

/// What the rows of a request are padded to.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, TS)]
#[serde(rename_all = "snake_case")]
pub enum PaddingMode {
    Longest,
    /// Rows are padded to `max_length`, for a model with a fixed input length.
    MaxLength,
    /// No padding, for a model whose outputs it would change. Rows of different lengths are refused.
    None,
}

/// The tokenizer step's settings. Where one is `None`, `tokenizer.json` or a default decides.
#[derive(Clone, Debug, Deserialize, TS)]
#[serde(rename_all = "camelCase")]
#[ts(optional_fields)]
pub struct TokenizerOptions {
    /// The path of `tokenizer.json`.
    pub file: PathBuf,
    /// The most tokens in a row, including the special ones.
    pub max_length: Option<usize>,
    pub overflow: Option<OverflowPolicy>,
    /// The tokens that neighbouring windows share. By default, a quarter of a window.
    pub stride: Option<usize>,
    pub pad_id: Option<u32>,
    pub padding: PaddingMode,
    pub add_special_tokens: bool,
    pub lowercase: bool,
    pub prompts: NamedPrompts,
    pub max_text_bytes: usize,
    /// The most tokens in a request, including padding, which multiplies one long text by the number of rows.
    pub max_request_tokens: usize,
}

/// The step that turns texts into token ids, masks and offsets.
pub struct TokenizerStep {
    /// The library's tokenizer, with its padding, truncation and post-processor turned off. Given a pair of long texts,
    /// it would otherwise combine every piece cut from one with every piece cut from the other.
    inner: tokenizers::Tokenizer,
    post_processor: Option<PostProcessorWrapper>,
    max_length: Option<usize>,
    overflow: OverflowPolicy,
    pad_id: u32,
    options: TokenizerOptions,
}

/// Loads a tokenizer's file, and opens it as a step.
pub fn open_tokenizer(
    instances: &[InstanceSpec],
    options: StepSettingsAndTypes<TokenizerOptions>,
    log: &LogCallback,
) -> Result<Box<dyn OpenedModel>> {
    crate::open(
        instances,
        StepSettingsAndTypes { types: options.types, settings: TokenizerStep::load(options.settings)? },
        log,
    )
}

impl TokenizerStep {
    pub fn load(options: TokenizerOptions) -> Result<Self> {
        let file = &options.file;
        let mut inner = tokenizers::Tokenizer::from_file(file)
            .map_err(|error| Error::invalid(format!("the file is not a tokenizer that can be read: {error}")))?;
        let truncation = inner.get_truncation();
        let max_length = options.max_length.or(truncation.map(|truncation| truncation.max_length));
        let overflow = options.overflow.unwrap_or(match truncation.map(|truncation| truncation.direction) {
            Some(TruncationDirection::Left) => OverflowPolicy::CutLeft,
            _ => OverflowPolicy::CutRight,
        });
        let pad_id = (options.pad_id.or(inner.get_padding().map(|padding| padding.pad_id)))
            .or_else(|| ["[PAD]", "<pad>"].into_iter().find_map(|token| inner.token_to_id(token)))
            .unwrap_or(0);
        let post_processor = inner.get_post_processor().cloned();

        inner.with_padding(None).with_post_processor(None::<PostProcessorWrapper>);
        inner.with_truncation(None).map_err(internal)?;
        if options.lowercase {
            let normalizers = [Lowercase.into()].into_iter().chain(inner.get_normalizer().cloned());
            inner.with_normalizer(Some(Sequence::new(normalizers.collect()))).map_err(internal)?;
        }

        let tokenizer = Self { inner, post_processor, max_length, overflow, pad_id, options };
        match (max_length, tokenizer.special_tokens(false)) {
            (Some(most), special) if most <= special => Err(Error::invalid(format!(
                "a max_length of {most} leaves no room beside the {special} special tokens; raise it"
            ))),
            (None, _) if tokenizer.options.padding == PaddingMode::MaxLength => {
                Err(Error::invalid("there is no length to pad to; set the parameter max_length"))
            }
            (None, _) if overflow == OverflowPolicy::Windows => {
                Err(Error::invalid("there is no length for the windows; set the parameter max_length"))
            }
            (Some(most), special) if tokenizer.options.stride.is_some_and(|stride| stride >= most - special) => {
                Err(Error::invalid(format!("a window has {} tokens of text, and stride must be less", most - special)))
            }
            _ => Ok(tokenizer),
        }
    }

    fn fixed_length(&self) -> Option<usize> {
        self.max_length.filter(|_| self.options.padding == PaddingMode::MaxLength)
    }

    fn special_tokens(&self, is_pair: bool) -> usize {
        let processor = self.post_processor.as_ref().filter(|_| self.options.add_special_tokens);
        processor.map_or(0, |processor| processor.added_tokens(is_pair))
    }

    /// Tokenizes one text, and returns its rows and whether it was truncated. It may stop early once past `budget`
    /// tokens.
    fn encode(
        &self,
        text: TokenizerInputRow,
        overflow: OverflowPolicy,
        budget: usize,
    ) -> Result<(Vec<Encoding>, bool)> {
        let special = self.special_tokens(text.pair.is_some());
        let kept = match self.max_length {
            Some(_) if overflow == OverflowPolicy::Windows => budget,
            Some(most) if text.pair.is_some() => most.max(MIN_PAIR_TOKENS),
            Some(most) => most - special,
            None => budget,
        };
        let direction =
            if overflow == OverflowPolicy::CutLeft { TruncationDirection::Left } else { TruncationDirection::Right };
        let first = self.split(text.prompt, text.text, kept + 1, direction)?;
        let second = text.pair.map(|pair| self.split("", pair, kept + 1, direction)).transpose()?;
        let is_whole = first.is_whole && second.as_ref().is_none_or(|second| second.is_whole);
        let first = first.encoding;
        let second = second.map(|second| second.encoding);

        let length = first.len() + second.as_ref().map_or(0, Encoding::len) + special;
        let Some(most) = self.max_length.filter(|&most| length > most) else {
            return Ok((vec![self.add_special_tokens(first, second)?], false));
        };
        match overflow {
            OverflowPolicy::CutRight | OverflowPolicy::CutLeft if most > special => {
                let truncation = TruncationParams { max_length: most - special, direction, ..Default::default() };
                let (mut first, mut second) = truncate_encodings(first, second, &truncation).map_err(internal)?;
                [&mut first].into_iter().chain(&mut second).for_each(|kept| drop(kept.take_overflowing()));
                Ok((vec![self.add_special_tokens(first, second)?], true))
            }
            OverflowPolicy::Windows => Ok((self.split_into_windows(first, second, most, budget)?, false)),
            _ => Err(Error::invalid(format!(
                "the text has {}{length} tokens, and max_length is {most}; shorten or split it",
                if is_whole { "" } else { "at least " }
            ))),
        }
    }

    /// Covers the last of the texts with rows of `most` tokens. The first of a pair is repeated in each.
    fn split_into_windows(
        &self,
        first: Encoding,
        second: Option<Encoding>,
        most: usize,
        budget: usize,
    ) -> Result<Vec<Encoding>> {
        let room = most.saturating_sub(self.special_tokens(second.is_some()));
        let size = room.saturating_sub(if second.is_some() { first.len() } else { 0 });
        let stride = self.options.stride.unwrap_or(size / 4);
        if size <= stride {
            return Err(Error::invalid(format!(
                "the first text of the pair leaves no room for the second; shorten it to under {} tokens",
                room.saturating_sub(stride)
            )));
        }
        let covered = second.as_ref().unwrap_or(&first);
        let ranges = windows::ranges(covered.len(), size, stride, self.options.padding == PaddingMode::None);
        let window = |range| match (windows::slice(covered, &range), &second) {
            (window, Some(_)) => self.add_special_tokens(first.clone(), Some(window)),
            (window, None) => self.add_special_tokens(window, None),
        };
        ranges.take(budget / most + 1).map(window).collect()
    }

    fn split(
        &self,
        prompt: &str,
        text: &str,
        needed: usize,
        direction: TruncationDirection,
    ) -> Result<PartialEncoding> {
        let prompted = if prompt.is_empty() { Cow::from(text) } else { Cow::from([prompt, text].concat()) };
        let mut tokens = partial::encode(&self.inner, &prompted, needed, direction)
            .map_err(|error| Error::invalid(format!("the text cannot be tokenized: {error}")))?;
        // Shift the offsets past the prompt, so that they count from the start of the caller's text.
        let shift = prompt.chars().count();
        for (start, end) in tokens.encoding.get_offsets_mut() {
            *start = start.saturating_sub(shift);
            *end = end.saturating_sub(shift);
        }
        Ok(tokens)
    }

    fn add_special_tokens(&self, first: Encoding, second: Option<Encoding>) -> Result<Encoding> {
        match &self.post_processor {
            Some(processor) => processor.process(first, second, self.options.add_special_tokens).map_err(internal),
            None => {
                let second = second.map(|mut second| {
                    second.set_type_ids(vec![1; second.len()]);
                    second.set_sequence_id(1);
                    second
                });
                Ok(Encoding::merge([first].into_iter().chain(second), false))
            }
        }
    }

    fn check_sizes(&self, inputs: &StepRequest, texts: &[&str]) -> Result<()> {
        let most = self.options.max_text_bytes;
        let Some(row) = texts.iter().position(|text| text.len() > most) else { return Ok(()) };
        let problem = format!("the text has {} bytes, and the limit is {most}", texts[row].len());
        Err(inputs
            .about_row(row, Error::invalid(format!("{problem}; split it, or raise the parameter max_text_bytes"))))
    }

    /// The overflow policy for a request, whose parameter `truncate: false` turns truncation into an error.
    fn overflow_for(&self, inputs: &StepRequest) -> Result<OverflowPolicy> {
        let cuts = matches!(self.overflow, OverflowPolicy::CutRight | OverflowPolicy::CutLeft);
        let may_cut = inputs.boolean_parameter("truncate")? != Some(false);
        Ok(if cuts && !may_cut { OverflowPolicy::Refuse } else { self.overflow })
    }
}

/// One row of a request: a text, the prompt to put before it, and its pair if it has one.
#[derive(Clone, Copy)]
struct TokenizerInputRow<'a> {
    prompt: &'a str,
    text: &'a str,
    pair: Option<&'a str>,
}

impl ProcessingStep for TokenizerStep {
    fn inputs(&self) -> Vec<StepTensorSpec> {
        vec![StepTensorSpec::new("text", STRINGS, &[]), StepTensorSpec::new("text_pair", STRINGS, &[]).optional()]
    }

    fn outputs(&self) -> Vec<StepTensorSpec> {
        let length = self.fixed_length();
        let per_token = ["input_ids", "attention_mask", "token_type_ids", "position_ids", "special_tokens_mask"];
        let others = [
            StepTensorSpec::new("word_ids", INTEGERS, &[length]),
            StepTensorSpec::new("pair_mask", INTEGERS, &[length]).optional(),
            StepTensorSpec::new("offsets", INTEGERS, &[length, Some(2)]),
            StepTensorSpec::new("token_count", INTEGERS, &[]),
        ];
        let text_index =
            (self.overflow == OverflowPolicy::Windows).then(|| StepTensorSpec::new("text_index", INTEGERS, &[]));
        let per_token = per_token.into_iter().map(|name| StepTensorSpec::new(name, INTEGERS, &[length]));
        per_token.chain(others).chain(text_index).collect()
    }

    fn run(&self, inputs: &StepRequest, outputs: &mut OutputCollector) -> Result<()> {
        let texts = inputs.texts("text")?;
        let pairs = inputs.find("text_pair").map(|_| inputs.texts("text_pair")).transpose()?;
        self.check_sizes(inputs, &texts)?;
        self.check_sizes(inputs, pairs.as_deref().unwrap_or_default())?;
        let overflow = self.overflow_for(inputs)?;
        let prompt = self.options.prompts.choose(inputs.parameter("prompt_name"))?;

        let limit = self.options.max_request_tokens;
        let mut length = self.fixed_length().unwrap_or(0);
        let mut rows = Vec::new();
        let mut text_indices = Vec::new();
        let mut truncated = BTreeSet::new();
        for (index, text) in texts.iter().enumerate() {
            inputs.check_cancelled()?;
            let text = TokenizerInputRow { prompt, text, pair: pairs.as_ref().map(|pairs| pairs[index]) };
            let budget =
                if overflow == OverflowPolicy::Windows { limit - length * rows.len() } else { limit / texts.len() };
            let (encodings, is_cut) =
                self.encode(text, overflow, budget).map_err(|error| inputs.about_row(index, error))?;
            truncated.extend(is_cut.then_some(index));
            length = encodings.iter().map(Encoding::len).fold(length, usize::max);
            rows.extend(encodings);
            text_indices.resize(rows.len(), index as i64);
            let least_rows = rows.len() + texts.len() - index - 1;
            if length.saturating_mul(least_rows) > limit {
                return Err(Error::invalid(format!(
                    "the texts come to over {limit} tokens, with padding and overlap; \
                     send fewer at once, split them, or raise the parameter max_request_tokens"
                )));
            }
        }
        if self.options.padding == PaddingMode::None && rows.iter().any(|row| row.len() != length) {
            return Err(Error::invalid(
                "the texts differ in length, and the model takes no padding; send each by itself",
            ));
        }
        outputs.parameters().set_truncated_rows(&truncated);

        let padded = RowsToPad { rows: &rows, length };
        let widen = |values: &[u32]| values.iter().copied().map(i64::from).collect();
        outputs.put("input_ids", padded.tensor(&[], self.pad_id.into(), |row| widen(row.get_ids())))?;
        outputs.put("attention_mask", padded.tensor(&[], 0, |row| vec![1; row.len()]))?;
        outputs.put("token_type_ids", padded.tensor(&[], 0, |row| widen(row.get_type_ids())))?;
        outputs.put("position_ids", padded.tensor(&[], 0, |row| (0..row.len() as i64).collect()))?;
        outputs.put("special_tokens_mask", padded.tensor(&[], 1, |row| widen(row.get_special_tokens_mask())))?;
        let words = |row: &Encoding| row.get_word_ids().iter().map(|word| word.map_or(-1, i64::from)).collect();
        outputs.put("word_ids", padded.tensor(&[], -1, words))?;
        let in_pair = |row: &Encoding| row.get_sequence_ids().iter().map(|&id| i64::from(id == Some(1))).collect();
        outputs.put("pair_mask", padded.tensor(&[], 0, in_pair))?;
        let spans = |row: &Encoding| row.get_offsets().iter().flat_map(|span| [span.0 as i64, span.1 as i64]).collect();
        outputs.put("offsets", padded.tensor(&[2], 0, spans))?;
        outputs.put("text_index", |datatype| write_integers(datatype, &[rows.len()], text_indices.into_iter()))?;
        let counts = rows.iter().map(|row| row.len() as i64);
        outputs.put("token_count", |datatype| write_integers(datatype, &[rows.len()], counts))
    }
}

/// Tokenized rows, and the length to pad them to.
struct RowsToPad<'a> {
    rows: &'a [Encoding],
    length: usize,
}

impl RowsToPad<'_> {
    fn tensor(
        &self,
        token_shape: &[usize],
        pad: i64,
        values: impl Fn(&Encoding) -> Vec<i64>,
    ) -> impl FnOnce(DataType) -> Result<Tensor> {
        let shape = [&[self.rows.len(), self.length], token_shape].concat();
        move |datatype| {
            let width = shape[1..].iter().product();
            let padded = self.rows.iter().flat_map(|row| values(row).into_iter().chain(repeat(pad)).take(width));
            write_integers(datatype, &shape, padded)
        }
    }
}

fn internal(error: tokenizers::Error) -> Error {
    Error::internal(format!("the tokenizer failed: {error}"))
}
