//! How the answers step turns tokens into spans of the context.

use nereid_backend_steps::QuestionAnsweringStep;
use serde_json::Value;

use crate::harness::{floats, integers, run, strings, texts};

/// The answers for a context whose `tokens` are each a word's index and its offsets. Token `best` is the likeliest.
fn answers(context: &str, tokens: &[[i64; 3]], best: usize, top_k: usize) -> Vec<String> {
    let length = tokens.len() + 1;
    let all = || [[-1, 0, 0]].iter().chain(tokens);
    let logits: Vec<f32> = (0..length).map(|token| if token == best + 1 { 9.0 } else { 0.0 }).collect();
    let step =
        QuestionAnsweringStep { top_k, max_answer_len: 15, align_to_words: true, handle_impossible_answer: false };
    let inputs = [
        ("context", strings(&[context])),
        ("start_logits", floats(&[1, length], &logits)),
        ("end_logits", floats(&[1, length], &logits)),
        ("offsets", integers(&[1, length, 2], &all().flat_map(|token| [token[1], token[2]]).collect::<Vec<_>>())),
        ("word_ids", integers(&[1, length], &all().map(|token| token[0]).collect::<Vec<_>>())),
        ("pair_mask", integers(&[1, length], &all().map(|token| i64::from(token[0] >= 0)).collect::<Vec<_>>())),
    ];
    let json = &texts(&run(step, inputs).expect("the step runs"), "answers")[0];
    let found: Vec<Value> = serde_json::from_str(json).expect("the output is JSON");
    found.iter().map(|each| each["answer"].as_str().expect("an answer is text").into()).collect()
}

#[test]
fn a_token_is_widened_to_its_word_but_not_to_a_sentence_without_spaces() {
    assert_eq!(answers("to Oslo", &[[0, 0, 2], [1, 2, 5], [1, 5, 7]], 1, 1), ["Oslo"]);
    assert_eq!(answers("首都は東京です", &[[0, 0, 3], [0, 3, 5], [0, 5, 7]], 1, 1), ["東京"]);
}

#[test]
fn white_space_is_no_answer_and_makes_none_twice() {
    assert_eq!(answers("\nBob", &[[0, 0, 1], [1, 1, 4]], 1, 9), ["Bob"]);
}

#[test]
fn a_span_over_thousands_of_spaces_is_no_answer() {
    let context = format!("a{}b", " ".repeat(5000));
    assert_eq!(answers(&context, &[[0, 0, 1], [1, 5001, 5002]], 0, 9), ["a", "b"]);
}
