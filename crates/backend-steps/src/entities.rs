//! The entities step: turns each token's logits into the named entities of a text.

use nereid_status::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use ts_rs::TS;

use crate::classifier::{Activation, check_scores, rank};
use crate::elements::{FLOATS, INTEGERS, STRINGS, read_floats, read_integers, row_of, write_json};
use crate::spans::{CharIndexedText, check_windows, rows_by_text};
use crate::{OutputCollector, ProcessingStep, StepRequest, StepTensorSpec};

/// How the tokens of one word get their label. The names are those of transformers' `aggregation_strategy`.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, TS)]
#[serde(rename_all = "snake_case")]
pub enum WordAggregation {
    /// Each token keeps its own label.
    Simple,
    First,
    Average,
    /// The word gets the label of its highest-scoring token.
    Max,
}

/// The step for named entity recognition: it groups labelled tokens into spans of the text.
#[derive(Deserialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct EntityRecognitionStep {
    /// The label of each class, at least one. `B-` begins an entity, and `I-` or no prefix continues one.
    pub labels: Vec<String>,
    pub aggregation: WordAggregation,
    /// The entity types that are left out of the result, such as `O`.
    pub ignored: Vec<String>,
}

/// One token: the index of its word, its character offsets, and its score for each label.
struct TokenWithLabelScores<'a> {
    word: i64,
    span: [i64; 2],
    scores: &'a [f32],
}

/// A token or a word, with its label.
struct LabelledSpan<'a> {
    kind: &'a str,
    begins: bool,
    score: f32,
    span: [i64; 2],
}

impl EntityRecognitionStep {
    fn find(&self, text: &str, tokens: &[TokenWithLabelScores]) -> Result<Value> {
        tokens.iter().try_for_each(|token| check_scores(token.scores))?;
        let is_one_word = |a: &TokenWithLabelScores, b: &TokenWithLabelScores| {
            self.aggregation != WordAggregation::Simple && a.word == b.word
        };
        let tagged: Vec<LabelledSpan> = tokens.chunk_by(is_one_word).map(|word| self.tag(word)).collect();
        let text = CharIndexedText::new(text);

        let describe = |run: &[LabelledSpan]| {
            let start = run[0].span[0];
            let end = run[run.len() - 1].span[1];
            let word = text.slice([start, end])?;
            let score = run.iter().map(|part| f64::from(part.score)).sum::<f64>() / run.len() as f64;
            let score = (score * 1e7).round() / 1e7;
            Ok(json!({ "entity_group": run[0].kind, "score": score, "word": word, "start": start, "end": end }))
        };
        let runs = tagged.chunk_by(|a, b| a.kind == b.kind && !b.begins);
        runs.filter(|run| !self.ignored.iter().any(|kind| kind == run[0].kind)).map(describe).collect()
    }

    fn tag(&self, word: &[TokenWithLabelScores]) -> LabelledSpan<'_> {
        let scores: Vec<f32> = match self.aggregation {
            WordAggregation::Simple | WordAggregation::First => word[0].scores.into(),
            WordAggregation::Average => {
                let mean = |label: usize| word.iter().map(|token| token.scores[label]).sum::<f32>() / word.len() as f32;
                (0..self.labels.len()).map(mean).collect()
            }
            WordAggregation::Max => {
                let confidence: Vec<f32> = word.iter().map(|token| token.scores[rank(token.scores)[0]]).collect();
                word[rank(&confidence)[0]].scores.into()
            }
        };
        let best = rank(&scores)[0];
        let label = &self.labels[best];
        let (mark, kind) = label
            .split_once('-')
            .filter(|(mark, _)| mark.len() == 1 && "BIELSU".contains(mark))
            .unwrap_or(("I", label));
        LabelledSpan {
            kind,
            begins: "BSU".contains(mark),
            score: scores[best],
            span: [word[0].span[0], word[word.len() - 1].span[1]],
        }
    }
}

/// Adds the tokens of a text's next window. Each window keeps its half of the overlap, where it has seen more context.
fn append_window<'a>(tokens: &mut Vec<TokenWithLabelScores<'a>>, window: Vec<TokenWithLabelScores<'a>>) {
    let Some(first) = window.first() else { return };
    let before = |tokens: &[TokenWithLabelScores], start: i64| tokens.partition_point(|token| token.span[0] < start);
    let overlap = &tokens[before(tokens, first.span[0])..];
    let Some(seam) = overlap.get(overlap.len() / 2).map(|token| token.span[0]) else { return tokens.extend(window) };
    tokens.truncate(before(tokens, seam));
    tokens.extend(window.into_iter().skip_while(|token| token.span[0] < seam));
}

impl ProcessingStep for EntityRecognitionStep {
    fn inputs(&self) -> Vec<StepTensorSpec> {
        vec![
            StepTensorSpec::new("text", STRINGS, &[]),
            StepTensorSpec::new("logits", FLOATS, &[None, Some(self.labels.len())]),
            StepTensorSpec::new("offsets", INTEGERS, &[None, Some(2)]),
            StepTensorSpec::new("word_ids", INTEGERS, &[None]),
            StepTensorSpec::new("text_index", INTEGERS, &[]).optional(),
        ]
    }

    fn outputs(&self) -> Vec<StepTensorSpec> {
        vec![StepTensorSpec::new("entities", STRINGS, &[])]
    }

    fn check_rows(&self, inputs: &StepRequest) -> Result<()> {
        check_windows(inputs, "text", &["logits", "offsets", "word_ids"])
    }

    fn run(&self, inputs: &StepRequest, outputs: &mut OutputCollector) -> Result<()> {
        let texts = inputs.texts("text")?;
        let logits = inputs.get("logits")?;
        let offsets = read_integers(inputs.get("offsets")?);
        let words = read_integers(inputs.get("word_ids")?);
        let length = logits.shape()[1];
        let mut scores = read_floats(logits);
        scores.chunks_mut(self.labels.len()).for_each(|token| Activation::Softmax.apply(token));

        let token = |index: usize| TokenWithLabelScores {
            word: words[index],
            span: offsets.as_chunks().0[index],
            scores: row_of(&scores, index, self.labels.len()),
        };
        let find = |(index, rows): (usize, Vec<usize>)| {
            let mut tokens = Vec::new();
            for row in rows {
                // Special tokens and padding belong to no word.
                let window = (row * length..(row + 1) * length).map(token).filter(|token| token.word >= 0);
                append_window(&mut tokens, window.collect());
            }
            self.find(texts[index], &tokens).map_err(|error| inputs.about_row(index, error))
        };
        let found = rows_by_text(inputs, texts.len())?.into_iter().enumerate().map(find).collect::<Result<Vec<_>>>()?;
        outputs.put("entities", |_| write_json(&found))
    }
}
