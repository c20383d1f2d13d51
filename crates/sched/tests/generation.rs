//! Runs the generation scheduler against a simulated runtime, whose cache is separate from the scheduler's bookkeeping.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use nereid_sched::{CacheEdit, GenerationId, GenerationLimits, GenerationScheduler, GenerationStep, Token};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// A computed token. As in a real cache, its value depends on every token before it.
struct Cell {
    context: u64,
    salt: String,
}

fn hash_on(context: u64, &token: &Token) -> u64 {
    (context ^ (token as u64 + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23)
}

struct Request {
    tokens: Vec<Token>,
    salt: String,
    remaining: usize,
}

struct Simulation {
    limits: GenerationLimits,
    scheduler: GenerationScheduler,
    slots: Vec<Vec<Rc<Cell>>>,
    requests: BTreeMap<GenerationId, Request>,
    computed: usize,
}

impl Simulation {
    fn new(limits: GenerationLimits) -> Self {
        let scheduler = GenerationScheduler::new(limits);
        Self { limits, scheduler, slots: vec![Vec::new(); limits.slots], requests: BTreeMap::new(), computed: 0 }
    }

    fn push(&mut self, prompt: Vec<Token>, salt: &str, outputs: usize) -> GenerationId {
        let id = self.scheduler.push(prompt.clone(), salt);
        self.requests.insert(id, Request { tokens: prompt, salt: salt.into(), remaining: outputs });
        id
    }

    fn cancel(&mut self, id: GenerationId) {
        self.requests.remove(&id);
        self.scheduler.remove(id);
    }

    /// Plans a step and computes it, checking that each sequence sees its own tokens and nothing else.
    fn begin(&mut self) -> Option<GenerationStep> {
        let step = self.scheduler.next_step();
        assert_eq!(step.is_some(), !self.requests.is_empty(), "the model is idle only without requests");
        let step = step?;
        for &edit in &step.edits {
            match edit {
                CacheEdit::Truncate { slot, length } => {
                    assert!(self.limits.can_rewind || length == 0);
                    self.slots[slot].truncate(length);
                }
                CacheEdit::Share { from, to, length } => {
                    assert!(self.limits.can_rewind && self.slots[to].is_empty());
                    self.slots[to] = self.slots[from][..length].to_vec();
                }
            }
        }
        for span in &step.spans {
            let Request { tokens, salt, .. } = &self.requests[&span.id];
            let slot = &mut self.slots[span.slot];
            assert_eq!(slot.len(), span.position);
            for &token in &span.tokens {
                let context = hash_on(slot.last().map_or(0, |cell| cell.context), &token);
                slot.push(Rc::new(Cell { context, salt: salt.clone() }));
            }
            assert_eq!(slot[slot.len() - 1].context, tokens[..slot.len()].iter().fold(0, hash_on));
            assert!(slot.iter().all(|cell| cell.salt == *salt));
            assert_eq!(span.is_last, slot.len() == tokens.len());
        }
        let tokens: usize = step.spans.iter().map(|span| span.tokens.len()).sum();
        self.computed += tokens;
        let cells: HashSet<_> = self.slots.iter().flatten().map(Rc::as_ptr).collect();
        assert!(tokens <= self.limits.step_tokens && step.spans.len() <= self.limits.sequences);
        assert!(cells.len() <= self.limits.cells);
        assert_eq!(self.scheduler.usage().used_cells, cells.len());
        Some(step)
    }

    fn finish(&mut self, step: &GenerationStep) {
        for span in step.spans.iter().filter(|span| span.is_last) {
            let Some(request) = self.requests.get_mut(&span.id) else { continue };
            request.remaining -= 1;
            if request.remaining == 0 || request.tokens.len() == self.limits.cells {
                self.cancel(span.id);
            } else {
                let token = request.tokens.iter().sum::<Token>() % 3;
                request.tokens.push(token);
                self.scheduler.append(span.id, token);
            }
        }
    }

    fn step(&mut self) -> Option<GenerationStep> {
        self.begin().inspect(|step| self.finish(step))
    }

    fn drain(&mut self) {
        assert!((0..100_000).any(|_| self.step().is_none()), "the requests never ended");
    }
}

const ROOMY: GenerationLimits =
    GenerationLimits { sequences: 4, slots: 8, cells: 4000, step_tokens: 64, can_rewind: true };

/// `shared` tokens that all prompts of a `family` begin with, and then `own` that follow from `seed`.
fn prompt(family: Token, shared: usize, seed: Token, own: usize) -> Vec<Token> {
    [vec![family; shared], vec![100 + seed; own]].concat()
}

#[derive(Clone, Debug)]
enum Event {
    Push {
        prompt: Vec<Token>,
        is_salted: bool,
        outputs: usize,
    },
    /// Repeats a live request's tokens with one more, as a later turn does.
    Continue(usize),
    Cancel(usize),
    Step(Duration),
    Fail,
}

fn limits() -> impl Strategy<Value = GenerationLimits> {
    (1..6_usize, 0..4_usize, 100..400_usize, 1..80_usize, prop::bool::weighted(0.8)).prop_map(
        |(sequences, spare, cells, extra, can_rewind)| GenerationLimits {
            sequences,
            slots: sequences + spare,
            cells,
            step_tokens: sequences + extra,
            can_rewind,
        },
    )
}

fn push() -> impl Strategy<Value = Event> {
    (0..2, 0..60_usize, 0..3, 1..40_usize, prop::bool::weighted(0.2), 1..150_usize).prop_map(
        |(family, shared, seed, own, is_salted, outputs)| Event::Push {
            prompt: prompt(family, shared, seed, own),
            is_salted,
            outputs,
        },
    )
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        6 => push(),
        2 => any::<usize>().prop_map(Event::Continue),
        2 => any::<usize>().prop_map(Event::Cancel),
        60 => (0..1000_u64).prop_map(|ms| Event::Step(Duration::from_millis(ms))),
        1 => Just(Event::Fail),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..Default::default()
    })]

    /// Requests come and go while a step is running, as they do in the server.
    #[test]
    fn nothing_leaks_and_no_state_crosses(limits in limits(), events in vec(event(), 0..400)) {
        let mut simulation = Simulation::new(limits);
        let mut running: Option<GenerationStep> = None;
        for event in events {
            let live = |index: usize| simulation.requests.iter().nth(index % simulation.requests.len().max(1));
            match event {
                Event::Push { prompt, is_salted, outputs } => {
                    simulation.push(prompt, if is_salted { "other" } else { "" }, outputs);
                }
                Event::Continue(index) => {
                    if let Some((&id, request)) = live(index).filter(|(_, it)| it.tokens.len() < limits.cells) {
                        let (tokens, salt) = ([&request.tokens[..], &[7]].concat(), request.salt.clone());
                        simulation.cancel(id);
                        simulation.push(tokens, &salt, 5);
                    }
                }
                Event::Cancel(index) => {
                    if let Some((&id, _)) = live(index) {
                        simulation.cancel(id);
                    }
                }
                Event::Step(time) => {
                    if let Some(step) = &running {
                        simulation.scheduler.record_time(step, time);
                        simulation.finish(step);
                    }
                    running = simulation.begin();
                }
                Event::Fail => {
                    running = None;
                    simulation.scheduler.reset();
                    simulation.slots.iter_mut().for_each(|slot| slot.truncate(slot.len() / 2));
                }
            }
        }
        running.iter().for_each(|step| simulation.finish(step));
        simulation.drain();
        let usage = simulation.scheduler.usage();
        prop_assert_eq!((usage.running, usage.active_cells), (0, 0));
        prop_assert!(simulation.scheduler.has_room());
        // Every cell can be had again.
        simulation.push(vec![9; limits.cells], "", 1);
        simulation.drain();
    }

    #[test]
    fn nobody_starves_while_requests_keep_coming(limits in limits(), arrivals in vec(push(), 1..20)) {
        let mut simulation = Simulation::new(limits);
        let mut arrivals = arrivals.into_iter().cycle();
        let mut oldest = None;
        let mut steps_as_oldest = 0;
        for _ in 0..2 * limits.cells + 700 {
            while simulation.scheduler.has_room() {
                let Some(Event::Push { prompt, outputs, .. }) = arrivals.next() else { unreachable!() };
                simulation.push(prompt, "", outputs);
            }
            let first = simulation.requests.keys().next().copied();
            steps_as_oldest = if first == oldest { steps_as_oldest + 1 } else { 0 };
            oldest = first;
            // At worst it gets one token in every other step.
            prop_assert!(steps_as_oldest <= 2 * (limits.cells + 250));
            simulation.step();
        }
    }
}

#[test]
fn a_long_prompt_holds_up_neither_tokens_nor_short_prompts() {
    let mut simulation = Simulation::new(ROOMY);
    let talker = simulation.push(prompt(1, 4, 0, 1), "", 1000);
    simulation.step();
    let long = simulation.push(prompt(2, 2000, 0, 1), "", 1);
    let short = simulation.push(prompt(3, 10, 0, 1), "", 1);
    while simulation.requests.contains_key(&long) {
        let before = simulation.requests[&talker].remaining;
        simulation.step();
        simulation.step();
        assert_eq!(simulation.requests[&talker].remaining, before - 1);
        assert!(!simulation.requests.contains_key(&short));
    }
}

#[test]
fn prompt_chunks_follow_the_speed_of_the_model() {
    let mut simulation = Simulation::new(GenerationLimits { step_tokens: 512, ..ROOMY });
    simulation.push(prompt(1, 3000, 0, 1), "", 1);
    let mut next_chunk = |microseconds_a_token: u32| {
        let step = simulation.step().expect("there is a request");
        let tokens = step.spans[0].tokens.len();
        simulation.scheduler.record_time(&step, Duration::from_micros(microseconds_a_token.into()) * tokens as u32);
        tokens
    };
    assert_eq!([2000, 10, 100_000, 1].map(&mut next_chunk), [64, 192, 512, 64]);
}

#[test]
fn a_shared_prefix_is_computed_once_even_for_requests_that_arrive_together() {
    let mut simulation = Simulation::new(GenerationLimits { cells: 1200, ..ROOMY });
    for seed in 0..4 {
        simulation.push(prompt(1, 1000, seed, 5), "", 1);
    }
    simulation.drain();
    // The last few shared tokens are not worth waiting a step for.
    assert!(simulation.computed < 1000 + 4 * 5 + 3 * 16);
    assert_eq!(simulation.scheduler.usage().reused_tokens, 4 * 1005 - simulation.computed as u64);
}

#[test]
fn another_salt_reuses_nothing() {
    let mut simulation = Simulation::new(ROOMY);
    for salt in ["a", "b", "a"] {
        simulation.push(prompt(1, 99, 0, 1), salt, 1);
        simulation.drain();
    }
    assert_eq!(simulation.computed, 100 + 100 + 1);
}

#[test]
fn a_recurrent_model_reuses_only_a_whole_earlier_sequence() {
    let mut simulation = Simulation::new(GenerationLimits { can_rewind: false, ..ROOMY });
    for (shared, own) in [(50, 0), (50, 10), (50, 5)] {
        simulation.push(prompt(1, shared, 0, own), "", 1);
        simulation.drain();
    }
    assert_eq!(simulation.computed, 50 + 10 + 55);
}

#[test]
fn a_full_cache_makes_the_next_request_wait_and_preempts_the_youngest() {
    let mut simulation = Simulation::new(GenerationLimits { cells: 300, ..ROOMY });
    let [first, second] = [1, 2].map(|family| simulation.push(prompt(family, 100, 0, 1), "", 150));
    assert!(simulation.scheduler.has_room());
    let third = simulation.push(prompt(3, 100, 0, 1), "", 1);
    assert!(!simulation.scheduler.has_room());
    while simulation.requests.contains_key(&first) {
        simulation.step();
    }
    assert_eq!(simulation.requests.keys().copied().collect::<Vec<_>>(), [second, third]);
    assert_eq!(simulation.scheduler.usage().preemptions, 1);
    simulation.drain();
}
