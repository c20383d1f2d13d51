//! The entities step.

use nereid_backend::TaskResponse;
use nereid_backend_steps::{EntityRecognitionStep, WordAggregation};
use nereid_status::Result;
use serde_json::Value;

use crate::harness::{assert_invalid, floats, integers, run, strings, texts};

const LABELS: [&str; 4] = ["O", "B-PER", "I-PER", "B-LOC"];

/// A token's word index, its character offsets, and its probability for each of [`LABELS`].
type Token = (i64, [i64; 2], [f32; 4]);

const OUTSIDE: [f32; 4] = [0.7, 0.1, 0.1, 0.1];
const PERSON: [f32; 4] = [0.1, 0.6, 0.2, 0.1];
const PERSON_CONTINUED: [f32; 4] = [0.05, 0.1, 0.8, 0.05];
const PLACE: [f32; 4] = [0.05, 0.05, 0.1, 0.8];

/// A special token, whose label must be ignored.
const SPECIAL: Token = (-1, [0, 0], PLACE);

/// Runs the step on one text, whose windows all have the same number of tokens.
fn find(aggregation: WordAggregation, text: &str, windows: &[&[Token]]) -> Result<TaskResponse> {
    let step =
        EntityRecognitionStep { labels: LABELS.map(String::from).into(), aggregation, ignored: vec!["O".into()] };
    let rows = windows.len();
    let length = windows[0].len();
    let tokens = windows.concat();
    let words: Vec<i64> = tokens.iter().map(|token| token.0).collect();
    let offsets: Vec<i64> = tokens.iter().flat_map(|token| token.1).collect();
    let logits: Vec<f32> = tokens.iter().flat_map(|token| token.2.map(f32::ln)).collect();
    run(
        step,
        [
            ("text", strings(&[text])),
            ("logits", floats(&[rows, length, LABELS.len()], &logits)),
            ("offsets", integers(&[rows, length, 2], &offsets)),
            ("word_ids", integers(&[rows, length], &words)),
            ("text_index", integers(&[rows], &vec![0; rows])),
        ],
    )
}

/// Each entity as `TYPE word start..end score`.
fn describe(answer: &TaskResponse) -> Vec<String> {
    let entities: Vec<Value> = serde_json::from_str(&texts(answer, "entities")[0]).expect("the output is a JSON list");
    let describe = |entity: &Value| {
        let text = |key: &str| entity[key].as_str().expect("the member is a string").to_owned();
        let score = entity["score"].as_f64().expect("the score is a number");
        format!("{} {} {}..{} {score:.3}", text("entity_group"), text("word"), entity["start"], entity["end"])
    };
    entities.iter().map(describe).collect()
}

#[test]
fn the_aggregation_decides_the_label_of_a_word_whose_tokens_disagree() {
    // The first character takes two bytes, and offsets count characters.
    let tokens = [SPECIAL, (0, [0, 1], OUTSIDE), (1, [2, 5], PERSON), (1, [5, 6], PLACE), SPECIAL];
    let found = |aggregation| describe(&find(aggregation, "é Adam", &[&tokens]).unwrap());
    assert_eq!(found(WordAggregation::Simple), ["PER Ada 2..5 0.600", "LOC m 5..6 0.800"]);
    assert_eq!(found(WordAggregation::First), ["PER Adam 2..6 0.600"]);
    assert_eq!(found(WordAggregation::Max), ["LOC Adam 2..6 0.800"]);
    assert_eq!(found(WordAggregation::Average), ["LOC Adam 2..6 0.450"]);
}

#[test]
fn an_inside_label_continues_an_entity_and_a_begin_label_starts_another() {
    let tokens = [(0, [0, 3], PERSON), (1, [4, 8], PERSON_CONTINUED), (2, [9, 12], PERSON)];
    let answer = find(WordAggregation::Simple, "Ada King Bob", &[&tokens]).unwrap();
    assert_eq!(describe(&answer), ["PER Ada King 0..8 0.700", "PER Bob 9..12 0.600"]);
}

#[test]
fn each_window_labels_its_own_half_of_an_overlap() {
    let first = [(0, [0, 1], PERSON), (1, [2, 3], PERSON), (2, [4, 5], PERSON)];
    let second = [(1, [2, 3], PLACE), (2, [4, 5], PLACE), (3, [6, 7], PLACE)];
    let answer = find(WordAggregation::Simple, "a b c d", &[&first, &second]).unwrap();
    assert_eq!(describe(&answer), ["PER a 0..1 0.600", "PER b 2..3 0.600", "LOC c 4..5 0.800", "LOC d 6..7 0.800"]);
}

#[test]
fn offsets_past_the_end_of_the_text_are_refused() {
    let outcome = find(WordAggregation::Simple, "Ada", &[&[(0, [0, 4], PERSON)]]);
    assert_invalid(outcome, "offsets 0 to 4 are not within the text's 3 characters");
}
