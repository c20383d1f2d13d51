//! Continuous batching for a language model: which sequences' tokens go into each step, within the room of its KV cache.
//!
//! A step either generates a token for every sequence that is ready, or reads a chunk of prompts, and the two kinds take
//! turns. They are not mixed, since llama.cpp would then attend over all the sequences' cells for every token.
//!
//! Cells are taken as a sequence grows, since most end long before their limit. When they run out, the youngest
//! sequence is preempted, and later computes again whatever was evicted meanwhile. The oldest always fits.

use std::mem;
use std::time::Duration;

use crate::kv_cache::{CacheEdit, KvCache, Token, common_prefix};

/// How long a step that reads prompts should take, since every other sequence's next token waits for it.
const STEP_TIME: Duration = Duration::from_millis(500);
/// A chunk of prompts is a multiple of this many tokens, which is the size of the attention kernel's tiles.
const CHUNK_MULTIPLE: usize = 64;
/// The cells that admission leaves for each running sequence to grow into, so that a newcomer is not preempted at once.
const HEADROOM: usize = 16;
/// A sequence waits for an older one to compute their shared prefix only if that saves this many tokens.
const MIN_AWAITED_PREFIX: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct GenerationLimits {
    /// The most sequences that run at once.
    pub sequences: usize,
    /// The cache's slots, at least `sequences`. The spare ones keep ended sequences for reuse.
    pub slots: usize,
    /// The cache's size in tokens.
    pub cells: usize,
    /// The most tokens in one step. It must be at least `sequences`.
    pub step_tokens: usize,
    /// Whether a slot can be cut to any length. A recurrent model's state cannot, so it is reused only whole.
    pub can_rewind: bool,
}

/// Identifies a sequence. A later one has a higher id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GenerationId(u64);

/// One run of the model: first the edits, in order, and then all the spans as one batch.
#[derive(Debug)]
pub struct GenerationStep {
    pub edits: Vec<CacheEdit>,
    pub spans: Vec<TokenSpan>,
}

/// Consecutive tokens of one sequence, to be added to its slot.
#[derive(Debug)]
pub struct TokenSpan {
    pub id: GenerationId,
    pub slot: usize,
    /// The position of the first token in its sequence.
    pub position: usize,
    pub tokens: Vec<Token>,
    /// Whether the span ends with the sequence's last token, so that the step gives the logits of the next.
    pub is_last: bool,
}

/// A scheduler's counters, and its present load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GenerationUsage {
    pub running: usize,
    /// The cells of the running sequences.
    pub active_cells: usize,
    /// All cells that hold a token, including those kept only for reuse.
    pub used_cells: usize,
    /// The prompt tokens that were found in the cache.
    pub reused_tokens: u64,
    pub preemptions: u64,
}

struct Sequence {
    id: GenerationId,
    tokens: Vec<Token>,
    salt: String,
    /// `None` while the sequence waits.
    slot: Option<usize>,
    was_preempted: bool,
}

/// Plans a model's steps. After each, the caller must `append` to, or `remove`, every sequence whose span `is_last`.
/// Sequences may be added and removed while a step runs.
pub struct GenerationScheduler {
    limits: GenerationLimits,
    /// Oldest first.
    sequences: Vec<Sequence>,
    cache: KvCache,
    /// Whether a sequence waits for cells.
    is_cache_full: bool,
    /// The most prompt tokens in a step.
    prompt_chunk: usize,
    /// Whether the last step read prompts.
    has_read_prompts: bool,
    next_id: u64,
    reused_tokens: u64,
    preemptions: u64,
}

impl GenerationScheduler {
    pub fn new(limits: GenerationLimits) -> Self {
        assert!(limits.sequences <= limits.slots && limits.sequences <= limits.step_tokens);
        Self {
            limits,
            sequences: Vec::new(),
            cache: KvCache::new(limits.slots, limits.cells, limits.can_rewind),
            is_cache_full: false,
            prompt_chunk: CHUNK_MULTIPLE,
            has_read_prompts: false,
            next_id: 0,
            reused_tokens: 0,
            preemptions: 0,
        }
    }

    /// Whether to take another request from the model's queue.
    pub fn has_room(&self) -> bool {
        self.sequences.len() < self.limits.sequences && !self.is_cache_full
    }

    /// Adds a sequence, which shares cached tokens only with those of the same `salt`. It must have a token, and may
    /// never grow longer than the cache.
    pub fn push(&mut self, prompt: Vec<Token>, salt: &str) -> GenerationId {
        assert!((1..=self.limits.cells).contains(&prompt.len()));
        self.next_id += 1;
        let id = GenerationId(self.next_id);
        self.sequences.push(Sequence { id, tokens: prompt, salt: salt.into(), slot: None, was_preempted: false });
        self.admit();
        id
    }

    /// Adds the token that was sampled for a sequence.
    pub fn append(&mut self, id: GenerationId, token: Token) {
        if let Some(sequence) = self.sequences.iter_mut().find(|sequence| sequence.id == id) {
            assert!(sequence.tokens.len() < self.limits.cells);
            sequence.tokens.push(token);
        }
    }

    /// Ends a sequence, if it is still there. Its tokens stay cached until their cells are needed.
    pub fn remove(&mut self, id: GenerationId) {
        for sequence in self.sequences.extract_if(.., |sequence| sequence.id == id) {
            sequence.slot.into_iter().for_each(|slot| self.cache.release(slot));
        }
        self.admit();
    }

    /// Forgets the cache's contents after a step has failed. The remaining sequences compute their tokens again.
    pub fn reset(&mut self) {
        self.sequences.iter_mut().for_each(|sequence| sequence.slot = None);
        self.cache.clear();
    }

    /// Plans the next step. `None` if there is no sequence.
    pub fn next_step(&mut self) -> Option<GenerationStep> {
        self.preempt();
        self.admit();
        let (generating, prompts): (Vec<_>, Vec<_>) = self.pending().partition(|&(_, count)| count == 1);
        self.has_read_prompts = !prompts.is_empty() && (generating.is_empty() || !self.has_read_prompts);
        let mut spans = Vec::new();
        for (index, count) in if self.has_read_prompts { self.divide_chunk(prompts) } else { generating } {
            let Sequence { id, tokens, slot, .. } = &self.sequences[index];
            let slot = slot.expect("only running sequences get tokens");
            let position = self.cache.length(slot);
            let span = tokens[position..position + count].to_vec();
            self.cache.extend(slot, &span);
            spans.push(TokenSpan { id: *id, slot, position, tokens: span, is_last: position + count == tokens.len() });
        }
        (!spans.is_empty()).then(|| GenerationStep { edits: mem::take(&mut self.cache.edits), spans })
    }

    /// Sizes later chunks of prompts by how long `step` took.
    pub fn record_time(&mut self, step: &GenerationStep, time: Duration) {
        let tokens: usize = step.spans.iter().map(|span| span.tokens.len()).sum();
        // A step with few tokens is bound by reading the weights, so it says little about a token's cost.
        if self.has_read_prompts && tokens >= CHUNK_MULTIPLE {
            let fitting = (tokens as f64 * STEP_TIME.div_duration_f64(time)) as usize;
            self.prompt_chunk = (fitting / CHUNK_MULTIPLE).max(1) * CHUNK_MULTIPLE;
        }
    }

    pub fn usage(&self) -> GenerationUsage {
        GenerationUsage {
            running: self.pending().count(),
            active_cells: self.cache.active_cells(),
            used_cells: self.cache.used(),
            reused_tokens: self.reused_tokens,
            preemptions: self.preemptions,
        }
    }

    /// The index of each running sequence, with the number of its tokens that are not in the cache yet.
    fn pending(&self) -> impl Iterator<Item = (usize, usize)> {
        let lacking = |sequence: &Sequence| Some(sequence.tokens.len() - self.cache.length(sequence.slot?));
        self.sequences.iter().enumerate().filter_map(move |(index, sequence)| Some((index, lacking(sequence)?)))
    }

    /// The cells that the running sequences hold, or need for the tokens that they have.
    fn committed_cells(&self) -> usize {
        self.cache.active_cells() + self.pending().map(|(_, count)| count).sum::<usize>()
    }

    fn preempt(&mut self) {
        while self.committed_cells() > self.limits.cells {
            let (youngest, _) = self.pending().last().expect("cells are committed to running sequences");
            let sequence = &mut self.sequences[youngest];
            sequence.was_preempted = true;
            sequence.slot.take().into_iter().for_each(|slot| self.cache.release(slot));
            self.preemptions += 1;
        }
    }

    /// Gives slots to waiting sequences in order of age. None overtakes one that waits for cells.
    fn admit(&mut self) {
        self.is_cache_full = false;
        for index in 0..self.sequences.len() {
            let Sequence { tokens, salt, slot: None, was_preempted, .. } = &self.sequences[index] else { continue };
            let running = self.pending().count();
            if running == self.limits.sequences {
                return;
            }
            // The last token is always computed, since its logits are not cached.
            let reusable = &tokens[..tokens.len() - 1];
            let prefix = self.cache.find_prefix(reusable, salt);
            let computes_more = |older: &Sequence| {
                older.slot.is_some()
                    && older.salt == *salt
                    && common_prefix(&older.tokens, reusable) >= prefix.length + MIN_AWAITED_PREFIX
            };
            if self.limits.can_rewind && self.sequences[..index].iter().any(computes_more) {
                continue;
            }
            let needed = tokens.len() - self.cache.active_cells_of(prefix) + HEADROOM * (running + 1);
            if running > 0 && self.committed_cells() + needed > self.limits.cells {
                self.is_cache_full = true;
                return;
            }
            if !was_preempted {
                self.reused_tokens += prefix.length as u64;
            }
            self.sequences[index].slot = Some(self.cache.acquire(prefix, salt));
        }
    }

    /// Divides a chunk among `prompts`, each an index and its pending tokens. Half is the oldest prompt's, so that it
    /// cannot starve, and the rest goes to the shortest, so that they need not wait.
    fn divide_chunk(&self, mut prompts: Vec<(usize, usize)>) -> Vec<(usize, usize)> {
        let (oldest, oldest_count) = prompts[0];
        let chunk = self.prompt_chunk.min(self.limits.step_tokens);
        let reserved = oldest_count.min(chunk.div_ceil(2));
        let mut budget = chunk - reserved;
        prompts.sort_by_key(|&(_, count)| count);
        let share = |(index, count): (usize, usize)| {
            let own = if index == oldest { reserved } else { 0 };
            let more = (count - own).min(budget);
            budget -= more;
            (own + more > 0).then_some((index, own + more))
        };
        prompts.into_iter().filter_map(share).collect()
    }
}
