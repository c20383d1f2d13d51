//! What the steps that find spans of a text share: its windows, and its characters by offset.

use nereid_status::{Error, Result};

use crate::StepRequest;
use crate::elements::read_integers;

/// A text that is sliced by the tokenizer's offsets, which count code points.
pub(crate) struct CharIndexedText<'a> {
    text: &'a str,
    /// The byte at which each character starts, and then the text's length.
    boundaries: Vec<usize>,
}

impl<'a> CharIndexedText<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self { text, boundaries: text.char_indices().map(|(byte, _)| byte).chain([text.len()]).collect() }
    }

    pub(crate) fn slice(&self, [start, end]: [i64; 2]) -> Result<&'a str> {
        let byte_at = |character: i64| self.boundaries.get(usize::try_from(character).ok()?).copied();
        byte_at(start).zip(byte_at(end)).and_then(|(start, end)| self.text.get(start..end)).ok_or_else(|| {
            Error::invalid(format!(
                "offsets {start} to {end} are not within the text's {} characters; pass the text that was tokenized",
                self.boundaries.len() - 1
            ))
        })
    }
}

/// Checks that the inputs `per_token` have the same rows and tokens, and that each row belongs to one of `texts`.
pub(crate) fn check_windows(inputs: &StepRequest, texts: &str, per_token: &[&str]) -> Result<()> {
    let first = per_token[0];
    per_token[1..].iter().try_for_each(|other| inputs.check_alike(first, other, 2))?;
    inputs.check_alike(first, if inputs.find("text_index").is_some() { "text_index" } else { texts }, 1)
}

/// The rows that are each text's windows, in order. Without the input `text_index`, each text has one.
pub(crate) fn rows_by_text(inputs: &StepRequest, texts: usize) -> Result<Vec<Vec<usize>>> {
    let text_indices = inputs.find("text_index").map_or_else(|| (0..texts as i64).collect(), read_integers);
    let mut by_text = vec![Vec::new(); texts];
    for (row, index) in text_indices.into_iter().enumerate() {
        let rows = usize::try_from(index).ok().and_then(|index| by_text.get_mut(index));
        let problem = || format!("row {row} of 'text_index' is {index}, but there are {texts} texts");
        rows.ok_or_else(|| Error::invalid(problem()))?.push(row);
    }
    Ok(by_text)
}
