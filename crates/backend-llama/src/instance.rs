//! One instance of a language model. The engine's thread tokenizes each request and adds it to the scheduler, and then
//! waits for room, so that later requests stay in the model's queue. The steps run on a thread of their own.

use std::sync::Arc;
use std::thread::JoinHandle;

use nereid_backend::{GenerationStats, RequestHandler, RequestTask, SharedGenerationStats, spawn_thread};
use nereid_sched::{GenerationLimits, GenerationScheduler};
use nereid_status::{Error, Result, contain_panic};
use parking_lot::{Condvar, Mutex};

use crate::context::Context;
use crate::decode_loop::{DecodeLoop, RunningGeneration, SchedulerState, SharedScheduler};
use crate::generation::Generation;
use crate::grammar::{GrammarCompiler, GrammarState};
use crate::open::Options;
use crate::request::GenerationRequest;
use crate::sampling_params::Randomness;
use crate::vocabulary::Vocabulary;

pub(crate) struct LlamaInstance {
    shared: Arc<SharedScheduler>,
    vocabulary: Arc<Vocabulary>,
    defaults: Randomness,
    context_length: usize,
    max_sequences: usize,
    /// Made for the first request with a grammar, since it indexes the whole vocabulary.
    grammars: Option<GrammarCompiler>,
    thread: Option<JoinHandle<()>>,
}

impl LlamaInstance {
    pub(crate) fn start(
        context: Context,
        vocabulary: Arc<Vocabulary>,
        limits: GenerationLimits,
        options: &Options,
    ) -> Result<Self> {
        let shared = Arc::new(SharedScheduler {
            state: Mutex::new(SchedulerState {
                scheduler: GenerationScheduler::new(limits),
                arrivals: Vec::new(),
                is_closed: false,
            }),
            has_work: Condvar::new(),
            has_room: Condvar::new(),
            stats: Arc::new(Mutex::new(GenerationStats { cache_tokens: limits.cells as u64, ..Default::default() })),
        });
        let decode_loop = DecodeLoop::new(context, Arc::clone(&shared), &options.name);
        Ok(Self {
            thread: Some(spawn_thread("nereid-decode", move || decode_loop.run())?),
            shared,
            vocabulary,
            defaults: options.defaults,
            context_length: limits.cells.min(options.context_length as usize),
            max_sequences: limits.sequences,
            grammars: None,
        })
    }

    fn prepare(&mut self, task: &RequestTask) -> Result<(GenerationRequest, Option<GrammarState>)> {
        let mut request = GenerationRequest::read(task, &self.vocabulary, self.defaults, self.context_length)?;
        // More would wait outside the model's queue, ahead of every other caller.
        if request.params.choices > self.max_sequences {
            let problem =
                format!("'n' is {}, and the model runs {} answers at once", request.params.choices, self.max_sequences);
            return Err(
                Error::invalid(problem).with_help("send several requests, or raise its parameter max_sequences")
            );
        }
        let Some(grammar) = request.params.grammar.take() else { return Ok((request, None)) };
        let compiler = match &mut self.grammars {
            Some(compiler) => compiler,
            absent => absent.insert(GrammarCompiler::new(&self.vocabulary)?),
        };
        Ok((request, Some(compiler.compile(grammar)?)))
    }

    fn submit(&self, generation: Generation) {
        let GenerationRequest { prompt, params, .. } = &generation.request;
        self.shared.stats.lock().prompt_tokens += (prompt.len() * params.choices) as u64;
        let mut state = self.shared.state.lock();
        let ids = (0..params.choices).map(|_| state.scheduler.push(prompt.clone(), &params.cache_salt)).collect();
        state.arrivals.push(RunningGeneration { ids, generation });
        self.shared.has_work.notify_one();
        self.shared.has_room.wait_while(&mut state, |state| !state.scheduler.has_room());
    }
}

impl RequestHandler for LlamaInstance {
    fn handle(&mut self, tasks: Vec<RequestTask>) {
        for task in tasks {
            match contain_panic(|| self.prepare(&task)) {
                Ok((request, grammar)) => {
                    self.submit(Generation::new(request, grammar, Arc::clone(&self.vocabulary), task.sender));
                }
                Err(error) => task.sender.finish(Err(error)),
            }
        }
    }

    fn generation_stats(&self) -> Option<SharedGenerationStats> {
        Some(Arc::clone(&self.shared.stats))
    }
}

impl Drop for LlamaInstance {
    fn drop(&mut self) {
        self.shared.state.lock().is_closed = true;
        self.shared.has_work.notify_one();
        drop(self.thread.take().map(JoinHandle::join));
    }
}
