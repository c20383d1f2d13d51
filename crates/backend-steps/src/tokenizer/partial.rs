//! Tokenizes no more of a long text than its kept tokens need.

use std::cell::RefCell;

use tokenizers::{
    Encoding, Model, OffsetReferential, OffsetType, PreTokenizer, Result, Token, Tokenizer, TruncationDirection,
};

/// The bytes of text to take for each needed token: twice the average for English, so the first prefix usually
/// suffices.
const BYTES_PER_TOKEN: usize = 8;

/// Within this many characters of a prefix's end, the rest of the text could change the tokens.
const MARGIN: usize = 256;

/// A text's tokens, without special ones.
pub(super) struct PartialEncoding {
    pub(super) encoding: Encoding,
    /// If false, the text has more tokens than were asked for, and only those asked for can be trusted.
    pub(super) is_whole: bool,
}

/// Tokenizes all of `text`, or at least `needed` tokens from the end that truncation in `direction` keeps.
pub(super) fn encode(
    tokenizer: &Tokenizer,
    text: &str,
    needed: usize,
    direction: TruncationDirection,
) -> Result<PartialEncoding> {
    if text.len() <= needed {
        return Ok(PartialEncoding { encoding: tokenizer.encode_char_offsets(text, false)?, is_whole: true });
    }
    // A suffix would not do for a cut on the left, since words are numbered from the start of the text.
    let mut size = needed.saturating_mul(BYTES_PER_TOKEN).saturating_add(2 * MARGIN);
    while direction == TruncationDirection::Right && size < text.len() / 2 {
        let prefix = &text[..text.floor_char_boundary(size)];
        let PartialEncoding { encoding, .. } = encode_words(tokenizer, prefix, needed, direction)?;
        let last_word = encoding.get_word_ids().get(needed.saturating_sub(1)).copied().flatten();
        let span = last_word.and_then(|word| encoding.word_to_chars(word, 0));
        if span.is_some_and(|(_, end)| end + MARGIN <= prefix.chars().count()) {
            return Ok(PartialEncoding { encoding, is_whole: false });
        }
        size = size.saturating_mul(4);
    }
    encode_words(tokenizer, text, needed, direction)
}

/// Splits all of `text` into words, but tokenizes only the words that are needed, since that is the costly part.
fn encode_words(
    tokenizer: &Tokenizer,
    text: &str,
    needed: usize,
    direction: TruncationDirection,
) -> Result<PartialEncoding> {
    let mut split = tokenizer.get_added_vocabulary().extract_and_normalize(tokenizer.get_normalizer(), text);
    if let Some(pre_tokenizer) = tokenizer.get_pre_tokenizer() {
        pre_tokenizer.pre_tokenize(&mut split)?;
    }
    // An added token, such as `[MASK]`, has its id already.
    let words = split.get_splits(OffsetReferential::Normalized, OffsetType::Byte);
    let words: Vec<&str> = words.into_iter().filter(|(.., tokens)| tokens.is_none()).map(|(word, ..)| word).collect();

    let mut tokens: Vec<Vec<Token>> = vec![Vec::new(); words.len()];
    let mut count = 0;
    let mut done = 0;
    while count < needed && done < words.len() {
        let index = if direction == TruncationDirection::Right { done } else { words.len() - 1 - done };
        tokens[index] = tokenizer.get_model().tokenize(words[index])?;
        count += tokens[index].len();
        done += 1;
    }
    let is_whole = done == words.len();

    let tokens = RefCell::new(tokens.into_iter());
    split.tokenize(|_| Ok(tokens.borrow_mut().next().unwrap_or_default()))?;
    Ok(PartialEncoding { encoding: split.into_encoding(None, 0, OffsetType::Char)?, is_whole })
}
