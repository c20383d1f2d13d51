//! Chooses a token from logits, as vLLM does: biases and penalties, then temperature, top-k, top-p and min-p.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use nereid_sched::Token;

use crate::sampling_params::{Randomness, SamplingParams};

/// Tokens this much less likely than the best, in nats, are not considered. A million of them add up to under 1e-7.
const NEGLIGIBLE: f32 = 30.0;
/// How many of the likeliest tokens top-p sorts first. It takes more only if they fall short.
const FIRST_SORTED: usize = 64;

/// The tokens that an answer has used, which its penalties depend on.
#[derive(Clone, Default)]
pub(crate) struct TokenHistory {
    /// The tokens of the prompt and the answer. Empty without a repetition penalty.
    seen: HashSet<Token>,
    generated: HashMap<Token, u32>,
}

impl TokenHistory {
    pub(crate) fn new(prompt: &[Token], params: &SamplingParams) -> Self {
        let seen = if params.repetition_penalty == 1.0 { HashSet::new() } else { prompt.iter().copied().collect() };
        Self { seen, generated: HashMap::new() }
    }

    pub(crate) fn add(&mut self, token: Token, params: &SamplingParams) {
        self.seen.extend((params.repetition_penalty != 1.0).then_some(token));
        *self.generated.entry(token).or_default() += 1;
    }

    pub(crate) fn adjust(&self, logits: &mut [f32], params: &SamplingParams) {
        for &(token, bias) in &params.logit_bias {
            logits[token as usize] += bias;
        }
        for &token in &self.seen {
            let logit = &mut logits[token as usize];
            *logit *= if *logit > 0.0 { params.repetition_penalty.recip() } else { params.repetition_penalty };
        }
        for (&token, &count) in &self.generated {
            logits[token as usize] -= params.presence_penalty + params.frequency_penalty * count as f32;
        }
    }
}

/// `None` if no token has a finite logit.
pub(crate) fn sample(logits: &[f32], randomness: Randomness, rng: &mut Rng) -> Option<Token> {
    let Randomness { temperature, top_k, top_p, min_p } = randomness;
    let best = Some(maximum(logits)).filter(|best| best.is_finite())?;
    if temperature == 0.0 {
        return logits.iter().position(|&logit| logit == best).map(|token| token as Token);
    }
    let mut candidates = find_candidates(logits, best - NEGLIGIBLE * temperature, top_k as usize);
    candidates.iter_mut().for_each(|(_, value)| *value = ((*value - best) / temperature).exp());
    if top_p < 1.0 {
        keep_nucleus(&mut candidates, top_p);
    }
    candidates.retain(|&(_, weight)| weight >= min_p);
    let mut point = rng.f64() * total(&candidates);
    let chosen = candidates.iter().find(|&&(_, weight)| {
        point -= f64::from(weight);
        point < 0.0
    });
    chosen.or(candidates.last()).map(|&(token, _)| token)
}

/// The tokens whose logits are at least `lowest`: the `top_k` likeliest of them, or all if that is 0.
fn find_candidates(logits: &[f32], mut lowest: f32, top_k: usize) -> Vec<(Token, f32)> {
    let keep_top = |candidates: &mut Vec<_>| {
        let kept = sort_first(candidates, top_k).len();
        candidates.truncate(kept);
    };
    let mut candidates = Vec::new();
    for (token, &logit) in (0..).zip(logits) {
        if logit >= lowest {
            candidates.push((token, logit));
            // Raising the bar as it goes spares most of the vocabulary from being stored and sorted.
            if candidates.len() == 2 * top_k {
                keep_top(&mut candidates);
                lowest = candidates[top_k - 1].1;
            }
        }
    }
    if top_k > 0 {
        keep_top(&mut candidates);
    }
    candidates
}

/// The largest logit. Sixteen running maxima let the compiler use vector instructions.
fn maximum(logits: &[f32]) -> f32 {
    let larger = |best: f32, logit: f32| if logit > best { logit } else { best };
    let (chunks, rest) = logits.as_chunks::<16>();
    let lanes = chunks
        .iter()
        .fold([f32::NEG_INFINITY; 16], |lanes, chunk| std::array::from_fn(|at| larger(lanes[at], chunk[at])));
    lanes.iter().chain(rest).copied().fold(f32::NEG_INFINITY, larger)
}

fn total(candidates: &[(Token, f32)]) -> f64 {
    candidates.iter().map(|&(_, weight)| f64::from(weight)).sum()
}

/// Moves the `count` largest to the front, in descending order, and returns them.
fn sort_first(candidates: &mut [(Token, f32)], count: usize) -> &[(Token, f32)] {
    let descending = |a: &(Token, f32), b: &(Token, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    let first =
        if count < candidates.len() { candidates.select_nth_unstable_by(count, descending).0 } else { candidates };
    first.sort_unstable_by(descending);
    first
}

/// Keeps the fewest likeliest tokens whose probabilities add up to `top_p`.
fn keep_nucleus(candidates: &mut Vec<(Token, f32)>, top_p: f32) {
    let wanted = f64::from(top_p) * total(candidates);
    let mut count = FIRST_SORTED;
    loop {
        let mut sum = 0.0;
        let last = sort_first(candidates, count).iter().position(|&(_, weight)| {
            sum += f64::from(weight);
            sum >= wanted
        });
        match last {
            Some(last) => return candidates.truncate(last + 1),
            None if count >= candidates.len() => return,
            None => count *= 8,
        }
    }
}

/// A token's probability under the model itself, before any sampling parameter applies.
pub(crate) struct TokenLogprob {
    pub(crate) token: Token,
    pub(crate) logprob: f32,
    /// 1 for the likeliest token.
    pub(crate) rank: usize,
}

/// The `sampled` token's probability, and then those of the others among the `count` likeliest.
pub(crate) fn logprobs(logits: &[f32], sampled: Token, count: usize) -> Vec<TokenLogprob> {
    let best = maximum(logits);
    let offset = best + logits.iter().map(|logit| f64::from((logit - best).exp())).sum::<f64>().ln() as f32;
    let own = logits[sampled as usize];
    let mut all: Vec<(Token, f32)> = (0..).zip(logits.iter().copied()).collect();
    let rank = 1 + all.iter().filter(|&&(token, logit)| logit > own || (logit == own && token < sampled)).count();
    let likeliest = (1..).zip(sort_first(&mut all, count)).filter(|(_, it)| it.0 != sampled);
    let others = likeliest.map(|(rank, &(token, logit))| TokenLogprob { token, logprob: logit - offset, rank });
    [TokenLogprob { token: sampled, logprob: own - offset, rank }].into_iter().chain(others).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROBABILITIES: [f32; 4] = [0.1, 0.4, 0.2, 0.3];
    const PLAIN: Randomness = Randomness { temperature: 1.0, top_k: 0, top_p: 1.0, min_p: 0.0 };

    /// Checks how often each token is drawn against `weights`, which need not add up to 1.
    fn assert_draws(randomness: Randomness, weights: [f32; 4]) {
        let mut rng = Rng::with_seed(1);
        let mut shares = [0.0; 4];
        for _ in 0..20_000 {
            shares[sample(&PROBABILITIES.map(f32::ln), randomness, &mut rng).expect("a token") as usize] +=
                1.0 / 20_000.0;
        }
        for (share, weight) in shares.into_iter().zip(weights) {
            let expected = weight / weights.iter().sum::<f32>();
            assert!((share - expected).abs() <= 0.015_f32.min(expected), "{shares:?} for {randomness:?}");
        }
    }

    #[test]
    fn tokens_are_drawn_by_their_probabilities() {
        assert_draws(PLAIN, PROBABILITIES);
        assert_draws(Randomness { temperature: 0.5, ..PLAIN }, [1.0, 16.0, 4.0, 9.0]);
        assert_draws(Randomness { temperature: 0.0, ..PLAIN }, [0.0, 1.0, 0.0, 0.0]);
        assert_draws(Randomness { top_k: 3, ..PLAIN }, [0.0, 4.0, 2.0, 3.0]);
        assert_draws(Randomness { top_k: 1, ..PLAIN }, [0.0, 1.0, 0.0, 0.0]);
        assert_draws(Randomness { top_p: 0.6, ..PLAIN }, [0.0, 4.0, 0.0, 3.0]);
        assert_draws(Randomness { top_p: 0.0, ..PLAIN }, [0.0, 1.0, 0.0, 0.0]);
        assert_draws(Randomness { min_p: 0.4, ..PLAIN }, [0.0, 4.0, 2.0, 3.0]);
        assert_draws(Randomness { top_k: 2, top_p: 0.5, ..PLAIN }, [0.0, 1.0, 0.0, 0.0]);
    }

    #[test]
    fn a_nucleus_may_be_larger_than_the_first_tokens_sorted() {
        let mut candidates: Vec<_> = (0..1000).map(|token| (token, 1.0)).collect();
        keep_nucleus(&mut candidates, 0.75);
        assert_eq!(candidates.len(), 750);
    }

    #[test]
    fn nothing_is_drawn_without_a_finite_logit() {
        assert_eq!(sample(&[f32::NAN, f32::NEG_INFINITY], PLAIN, &mut Rng::with_seed(1)), None);
    }

    #[test]
    fn penalties_count_the_answer_and_repetition_counts_the_prompt_too() {
        let json =
            r#"{"presence_penalty": 1, "frequency_penalty": "0.5", "repetition_penalty": 2, "logit_bias": {"3": 7}}"#;
        let params = SamplingParams::parse(json, "{}", PLAIN, 4).expect("valid parameters");
        let mut history = TokenHistory::new(&[0, 1], &params);
        history.add(2, &params);
        history.add(2, &params);
        let mut logits = [4.0, -4.0, 10.0, 1.0];
        history.adjust(&mut logits, &params);
        assert_eq!(logits, [2.0, -8.0, 3.0, 8.0]);
    }
}
