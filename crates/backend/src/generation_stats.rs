//! What an instance that generates text reports for the metrics.

use std::iter::Sum;
use std::sync::Arc;

use parking_lot::Mutex;

/// The instance updates them after each step, and the engine reads them for each scrape.
pub type SharedGenerationStats = Arc<Mutex<GenerationStats>>;

#[derive(Clone, Copy, Debug, Default)]
pub struct GenerationStats {
    pub prompt_tokens: u64,
    /// The prompt tokens that were found in the cache, and not computed.
    pub reused_tokens: u64,
    pub generated_tokens: u64,
    /// How many times a running sequence had to give up its place in the cache.
    pub preemptions: u64,
    pub running_sequences: u64,
    /// The size of the cache.
    pub cache_tokens: u64,
    /// The part of the cache that running sequences hold.
    pub active_cache_tokens: u64,
    /// The part of the cache that is kept only for reuse.
    pub idle_cache_tokens: u64,
}

impl Sum for GenerationStats {
    fn sum<I: Iterator<Item = Self>>(instances: I) -> Self {
        instances.fold(Self::default(), |total, more| Self {
            prompt_tokens: total.prompt_tokens + more.prompt_tokens,
            reused_tokens: total.reused_tokens + more.reused_tokens,
            generated_tokens: total.generated_tokens + more.generated_tokens,
            preemptions: total.preemptions + more.preemptions,
            running_sequences: total.running_sequences + more.running_sequences,
            cache_tokens: total.cache_tokens + more.cache_tokens,
            active_cache_tokens: total.active_cache_tokens + more.active_cache_tokens,
            idle_cache_tokens: total.idle_cache_tokens + more.idle_cache_tokens,
        })
    }
}
