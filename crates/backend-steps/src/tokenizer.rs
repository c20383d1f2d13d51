//! Text to tokens, as a `tokenizer.json` describes.

use std::iter::repeat;
use std::path::Path;

use nereid_status::{Error, Result};
use nereid_tensor::{DataType, Tensor};
use tokenizers::normalizers::{Lowercase, Sequence};
use tokenizers::{
    Encoding, PostProcessor, PostProcessorWrapper, TruncationDirection, TruncationParams, truncate_encodings,
};

use crate::elements::{INTEGERS, STRINGS, read_texts, write_integers};
use crate::{Inputs, Outputs, Slot, Step};

/// Padding multiplies one long text by the number of rows.
const MAX_PADDED_TOKENS: usize = 1 << 22;

/// What happens to a text of more than `max_length` tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    CutRight,
    CutLeft,
    Refuse,
}

/// What is `None` is taken from the file.
#[derive(Clone, Debug)]
pub struct TokenizerOptions {
    /// With the special tokens.
    pub max_length: Option<usize>,
    pub overflow: Option<Overflow>,
    pub pad_id: Option<u32>,
    /// For a model of one fixed length.
    pub pad_to_max_length: bool,
    pub add_special_tokens: bool,
    pub lowercase: bool,
    pub max_text_bytes: usize,
}

pub struct Tokenizer {
    /// Without its padding, truncation and post-processor. Given a pair of long texts, the library would combine
    /// every piece cut from one with every piece cut from the other.
    splitter: tokenizers::Tokenizer,
    post_processor: Option<PostProcessorWrapper>,
    max_length: Option<usize>,
    overflow: Overflow,
    pad_id: u32,
    options: TokenizerOptions,
}

impl Tokenizer {
    pub fn load(file: &Path, options: TokenizerOptions) -> Result<Self> {
        let mut splitter = tokenizers::Tokenizer::from_file(file)
            .map_err(|error| Error::invalid(format!("the file is not a tokenizer that can be read: {error}")))?;
        let truncation = splitter.get_truncation();
        let max_length = options.max_length.or(truncation.map(|truncation| truncation.max_length));
        let overflow = options.overflow.unwrap_or(match truncation.map(|truncation| truncation.direction) {
            Some(TruncationDirection::Left) => Overflow::CutLeft,
            _ => Overflow::CutRight,
        });
        let pad_id = (options.pad_id.or(splitter.get_padding().map(|padding| padding.pad_id)))
            .or_else(|| ["[PAD]", "<pad>"].into_iter().find_map(|token| splitter.token_to_id(token)))
            .unwrap_or(0);
        let post_processor = splitter.get_post_processor().cloned();

        splitter.with_padding(None).with_post_processor(None::<PostProcessorWrapper>);
        splitter.with_truncation(None).map_err(internal)?;
        if options.lowercase {
            let normalizers = [Lowercase.into()].into_iter().chain(splitter.get_normalizer().cloned());
            splitter.with_normalizer(Some(Sequence::new(normalizers.collect()))).map_err(internal)?;
        }

        let tokenizer = Self { splitter, post_processor, max_length, overflow, pad_id, options };
        match (max_length, tokenizer.special_tokens(false)) {
            (Some(most), special) if most <= special => Err(Error::invalid(format!(
                "a max_length of {most} leaves no room beside the {special} special tokens; raise it"
            ))),
            (None, _) if tokenizer.options.pad_to_max_length => {
                Err(Error::invalid("there is no length to pad to; set the parameter max_length"))
            }
            _ => Ok(tokenizer),
        }
    }

    fn special_tokens(&self, is_pair: bool) -> usize {
        let processor = self.post_processor.as_ref().filter(|_| self.options.add_special_tokens);
        processor.map_or(0, |processor| processor.added_tokens(is_pair))
    }

    fn encode(&self, text: &str, pair: Option<&str>) -> Result<Encoding> {
        let (first, second) = self.fit(self.split(text)?, pair.map(|pair| self.split(pair)).transpose()?)?;
        match &self.post_processor {
            Some(processor) => processor.process(first, second, self.options.add_special_tokens).map_err(internal),
            None => {
                let second = second.map(|mut second| {
                    second.set_type_ids(vec![1; second.len()]);
                    second
                });
                Ok(Encoding::merge([first].into_iter().chain(second), false))
            }
        }
    }

    fn split(&self, text: &str) -> Result<Encoding> {
        let (size, most) = (text.len(), self.options.max_text_bytes);
        if size > most {
            return Err(Error::invalid(format!(
                "the text has {size} bytes, and the limit is {most}; split it, or raise the parameter max_text_bytes"
            )));
        }
        let encoded = self.splitter.encode_char_offsets(text, false);
        encoded.map_err(|error| Error::invalid(format!("the text cannot be tokenized: {error}")))
    }

    fn fit(&self, first: Encoding, second: Option<Encoding>) -> Result<(Encoding, Option<Encoding>)> {
        let special = self.special_tokens(second.is_some());
        let length = first.len() + second.as_ref().map_or(0, Encoding::len) + special;
        let Some(most) = self.max_length.filter(|&most| length > most) else { return Ok((first, second)) };
        let direction = match self.overflow {
            Overflow::CutRight if most > special => TruncationDirection::Right,
            Overflow::CutLeft if most > special => TruncationDirection::Left,
            _ => {
                let problem = format!("the text has {length} tokens, and max_length is {most}; shorten or split it");
                return Err(Error::invalid(problem));
            }
        };
        let truncation = TruncationParams { max_length: most - special, direction, ..TruncationParams::default() };
        let (mut first, mut second) = truncate_encodings(first, second, &truncation).map_err(internal)?;
        [&mut first].into_iter().chain(&mut second).for_each(|kept| drop(kept.take_overflowing()));
        Ok((first, second))
    }
}

impl Step for Tokenizer {
    fn inputs(&self) -> Vec<Slot> {
        vec![Slot::new("text", STRINGS, &[]), Slot::new("text_pair", STRINGS, &[]).optional()]
    }

    fn outputs(&self) -> Vec<Slot> {
        let length = self.max_length.filter(|_| self.options.pad_to_max_length);
        let per_token = ["input_ids", "attention_mask", "token_type_ids", "position_ids", "special_tokens_mask"];
        let others = [
            Slot::new("word_ids", INTEGERS, &[length]),
            Slot::new("offsets", INTEGERS, &[length, Some(2)]),
            Slot::new("token_count", INTEGERS, &[]),
        ];
        per_token.into_iter().map(|name| Slot::new(name, INTEGERS, &[length])).chain(others).collect()
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let texts = read_texts("text", inputs.get("text")?)?;
        let pairs = inputs.find("text_pair").map(|pairs| read_texts("text_pair", pairs)).transpose()?;
        let mut length = self.max_length.filter(|_| self.options.pad_to_max_length).unwrap_or(0);
        let mut rows = Vec::new();
        for (row, text) in texts.iter().enumerate() {
            let encoding = self.encode(text, pairs.as_ref().map(|pairs| pairs[row]));
            let encoding = encoding.map_err(|error| error.about(format!("row {row}")))?;
            length = length.max(encoding.len());
            if length.saturating_mul(texts.len()) > MAX_PADDED_TOKENS {
                return Err(Error::invalid(format!(
                    "{} texts padded to {length} tokens exceed {MAX_PADDED_TOKENS} tokens; send fewer at once",
                    texts.len()
                )));
            }
            rows.push(encoding);
        }

        let padded = Padded { rows: &rows, length };
        let widen = |values: &[u32]| values.iter().copied().map(i64::from).collect();
        outputs.put("input_ids", padded.tensor(&[], self.pad_id.into(), |row| widen(row.get_ids())))?;
        outputs.put("attention_mask", padded.tensor(&[], 0, |row| vec![1; row.len()]))?;
        outputs.put("token_type_ids", padded.tensor(&[], 0, |row| widen(row.get_type_ids())))?;
        outputs.put("position_ids", padded.tensor(&[], 0, |row| (0..row.len() as i64).collect()))?;
        outputs.put("special_tokens_mask", padded.tensor(&[], 1, |row| widen(row.get_special_tokens_mask())))?;
        let words = |row: &Encoding| row.get_word_ids().iter().map(|word| word.map_or(-1, i64::from)).collect();
        outputs.put("word_ids", padded.tensor(&[], -1, words))?;
        let spans = |row: &Encoding| row.get_offsets().iter().flat_map(|span| [span.0 as i64, span.1 as i64]).collect();
        outputs.put("offsets", padded.tensor(&[2], 0, spans))?;
        let counts = rows.iter().map(|row| row.len() as i64);
        outputs.put("token_count", |datatype| write_integers(datatype, &[rows.len()], counts))
    }
}

struct Padded<'a> {
    rows: &'a [Encoding],
    length: usize,
}

impl Padded<'_> {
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
