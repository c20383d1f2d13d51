//! The tokenizer step's padding, truncation and windows, on the small vocabulary in `tokenizer.json`.

use std::collections::BTreeSet;

use nereid_backend::TaskResponse;
use nereid_backend_steps::{NamedPrompts, OverflowPolicy, PaddingMode, TokenizerOptions, TokenizerStep};
use nereid_status::Result;

use crate::harness::{assert_invalid, integer_rows, run, strings};

const CLS: i64 = 1;
const SEP: i64 = 2;
const PAD: i64 = 3;
const A: i64 = 4;
const B: i64 = 5;
const C: i64 = 6;
const D: i64 = 7;
const E: i64 = 8;
const SUFFIX_S: i64 = 9;

/// Options under which a row has room for three tokens beside the two special ones.
fn options(overflow: OverflowPolicy, padding: PaddingMode) -> TokenizerOptions {
    TokenizerOptions {
        file: concat!(env!("CARGO_MANIFEST_DIR"), "/tests/steps/tokenizer.json").into(),
        max_length: Some(5),
        overflow: Some(overflow),
        stride: Some(1),
        pad_id: None,
        padding,
        add_special_tokens: true,
        lowercase: false,
        prompts: NamedPrompts::default(),
        max_text_bytes: 100,
        max_request_tokens: 100,
    }
}

fn tokenize(options: TokenizerOptions, texts: &[&str]) -> Result<TaskResponse> {
    run(TokenizerStep::load(options)?, [("text", strings(texts))])
}

#[test]
fn every_output_is_padded_to_the_longest_row() {
    let answer = tokenize(options(OverflowPolicy::Refuse, PaddingMode::Longest), &["as", "b"]).unwrap();
    assert_eq!(integer_rows(&answer, "input_ids"), [[CLS, A, SUFFIX_S, SEP], [CLS, B, SEP, PAD]]);
    assert_eq!(integer_rows(&answer, "attention_mask"), [[1, 1, 1, 1], [1, 1, 1, 0]]);
    assert_eq!(integer_rows(&answer, "position_ids"), [[0, 1, 2, 3], [0, 1, 2, 0]]);
    assert_eq!(integer_rows(&answer, "special_tokens_mask"), [[1, 0, 0, 1], [1, 0, 1, 1]]);
    assert_eq!(integer_rows(&answer, "word_ids"), [[-1, 0, 0, -1], [-1, 0, -1, -1]]);
    assert_eq!(integer_rows(&answer, "offsets"), [[0, 0, 0, 1, 1, 2, 0, 0], [0, 0, 0, 1, 0, 0, 0, 0]]);
    assert_eq!(integer_rows(&answer, "token_count"), [[4], [3]]);
}

#[test]
fn rows_are_padded_to_a_fixed_length_with_the_configured_id() {
    let options = TokenizerOptions { pad_id: Some(77), ..options(OverflowPolicy::Refuse, PaddingMode::MaxLength) };
    assert_eq!(integer_rows(&tokenize(options, &["a"]).unwrap(), "input_ids"), [[CLS, A, SEP, 77, 77]]);
}

#[test]
fn without_padding_rows_of_different_lengths_are_refused() {
    assert_invalid(
        tokenize(options(OverflowPolicy::Refuse, PaddingMode::None), &["a", "a b"]),
        "the texts differ in length",
    );
}

#[test]
fn a_long_text_is_cut_at_either_end_and_its_row_is_reported() {
    for (overflow, kept) in
        [(OverflowPolicy::CutRight, [CLS, A, B, C, SEP]), (OverflowPolicy::CutLeft, [CLS, C, D, E, SEP])]
    {
        let answer = tokenize(options(overflow, PaddingMode::Longest), &["e d c", "a b c d e"]).unwrap();
        assert_eq!(integer_rows(&answer, "input_ids"), [[CLS, E, D, C, SEP], kept]);
        assert_eq!(answer.parameters.truncated_rows(), BTreeSet::from([1]));
    }
}

#[test]
fn a_long_text_may_be_refused() {
    let outcome = tokenize(options(OverflowPolicy::Refuse, PaddingMode::Longest), &["a b c d"]);
    assert_invalid(outcome, "6 tokens, and max_length is 5");
}

#[test]
fn windows_share_the_stride_and_name_their_text() {
    let answer = tokenize(options(OverflowPolicy::Windows, PaddingMode::Longest), &["a b c d", "e"]).unwrap();
    let expected = [[CLS, A, B, C, SEP], [CLS, C, D, SEP, PAD], [CLS, E, SEP, PAD, PAD]];
    assert_eq!(integer_rows(&answer, "input_ids"), expected);
    assert_eq!(integer_rows(&answer, "text_index"), [[0], [0], [1]]);
    assert_eq!(integer_rows(&answer, "offsets")[1], [0, 0, 4, 5, 6, 7, 0, 0, 0, 0]);
    assert!(answer.parameters.truncated_rows().is_empty());
}

#[test]
fn without_padding_the_last_window_starts_early_enough_to_be_full() {
    let answer = tokenize(options(OverflowPolicy::Windows, PaddingMode::None), &["a b c d"]).unwrap();
    assert_eq!(integer_rows(&answer, "input_ids"), [[CLS, A, B, C, SEP], [CLS, B, C, D, SEP]]);
}

#[test]
fn padding_counts_against_the_limit_on_a_request() {
    // The rows have 5 and 3 tokens, which is 10 with padding.
    let within = |max_request_tokens| {
        let options = TokenizerOptions { max_request_tokens, ..options(OverflowPolicy::Refuse, PaddingMode::Longest) };
        tokenize(options, &["a b c", "d"])
    };
    assert_eq!(integer_rows(&within(10).unwrap(), "token_count"), [[5], [3]]);
    assert_invalid(within(9), "over 9 tokens");
}

#[test]
fn windows_of_a_pair_repeat_its_first_text() {
    let options = TokenizerOptions { max_length: Some(7), ..options(OverflowPolicy::Windows, PaddingMode::Longest) };
    let pair = |first| {
        run(TokenizerStep::load(options.clone())?, [("text", strings(&[first])), ("text_pair", strings(&["a b c d"]))])
    };
    let expected = [[CLS, E, SEP, A, B, C, SEP], [CLS, E, SEP, C, D, SEP, PAD]];
    assert_eq!(integer_rows(&pair("e").unwrap(), "input_ids"), expected);
    assert_invalid(pair("e e e"), "shorten it to under 3 tokens");
}
