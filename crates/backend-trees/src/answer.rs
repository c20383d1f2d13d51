//! Turns a target's scores into what the config asks for.

/// What `output__0` holds.
#[derive(Clone, Copy, serde::Deserialize, ts_rs::TS)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum AnswerForm {
    /// The model's own predictions.
    Scores,
    /// A probability for each class, even where the model scores only the positive one.
    EveryClass,
    /// The best class, or with a single score, whether it is above the threshold.
    Class { threshold: f32 },
}

impl AnswerForm {
    /// The number of values for a target that has `classes` scores.
    pub(crate) fn width(self, classes: usize) -> usize {
        match self {
            Self::Scores => classes,
            Self::EveryClass => classes.max(2),
            Self::Class { .. } => 1,
        }
    }

    pub(crate) fn write(self, scores: &[f64], answers: &mut Vec<f32>) {
        match (self, scores) {
            (Self::EveryClass, &[positive]) => answers.extend([(1.0 - positive) as f32, positive as f32]),
            (Self::Class { threshold }, &[score]) => answers.push(f32::from(score > f64::from(threshold))),
            (Self::Class { .. }, _) => {
                let best =
                    (0..scores.len()).fold(0, |best, class| if scores[class] > scores[best] { class } else { best });
                answers.push(best as f32);
            }
            _ => answers.extend(scores.iter().map(|&score| score as f32)),
        }
    }
}
