//! Seeded traffic through the sequence batcher, on a simulated clock. A state is the list of requests that made it.
#![allow(clippy::unwrap_used)]

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use nereid_sched::{
    BatchPoll, RequestId, ScheduledSequenceRequest, SequenceBatcher, SequencePolicy, SequenceRequestInfo, SequenceSlot,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MS: Duration = Duration::from_millis(1);

#[derive(Clone, Debug)]
enum Event {
    Send { sequence: u8, starts: bool, ends: bool, shape: u8, timeout: Option<u32> },
    Poll(usize),
    Finish(usize),
    Cancel(usize),
    Disconnect(u64),
    Wait(u32),
}

fn event() -> impl Strategy<Value = Event> {
    let rarely = || proptest::bool::weighted(0.25);
    let send = (0..6u8, rarely(), rarely(), 0..2u8, proptest::option::weighted(0.2, 0..20u32));
    prop_oneof![
        10 => send.prop_map(|(sequence, starts, ends, shape, timeout)| Event::Send { sequence, starts, ends, shape, timeout }),
        6 => any::<usize>().prop_map(Event::Poll),
        6 => any::<usize>().prop_map(Event::Finish),
        1 => any::<usize>().prop_map(Event::Cancel),
        1 => (0..6u64).prop_map(Event::Disconnect),
        3 => (0..15u32).prop_map(Event::Wait),
    ]
}

fn policy() -> impl Strategy<Value = SequencePolicy> {
    (1..3usize, 1..4usize, 0..4usize, 0..10u32, proptest::collection::vec(1..4usize, 0..2)).prop_map(
        |(instances, slots, max_batch_size, delay, preferred_sizes)| SequencePolicy {
            instances,
            slots,
            max_batch_size,
            max_idle: 20 * MS,
            preferred_sizes,
            max_delay: delay * MS,
            max_sequences: 5,
        },
    )
}

#[derive(Debug)]
struct Sent {
    sequence: u8,
    shape: u8,
    /// The earlier requests of its sequence since that last started, which is the state it should be given.
    history: Vec<usize>,
    id: RequestId,
}

struct Simulation {
    policy: SequencePolicy,
    queue: SequenceBatcher<u8, usize, Vec<usize>>,
    now: Instant,
    sent: Vec<Sent>,
    running: Vec<ScheduledSequenceRequest<usize, Vec<usize>>>,
    /// Where each request ran.
    slots: HashMap<usize, SequenceSlot>,
    done: BTreeSet<usize>,
}

impl Simulation {
    fn apply(&mut self, event: &Event) {
        let dropped = self.queue.expire(self.now);
        self.settle(dropped);
        match *event {
            Event::Send { sequence, starts, ends, shape, timeout } => {
                let session = Some(sequence.into());
                let timeout = timeout.map(|ms| ms * MS);
                let offer = SequenceRequestInfo { sequence, starts, ends, session, timeout };
                let Ok(id) = self.queue.push(self.now, offer, self.sent.len()) else { return };
                let last =
                    self.sent.iter().enumerate().rfind(|(_, sent)| sent.sequence == sequence).filter(|_| !starts);
                let history = last.map(|(index, last)| [&last.history[..], &[index]].concat()).unwrap_or_default();
                self.sent.push(Sent { sequence, shape, history, id });
            }
            Event::Poll(instance) => self.poll(instance % self.policy.instances),
            Event::Finish(index) if !self.running.is_empty() => {
                let ScheduledSequenceRequest { payload, slot, state } = self.running.remove(index % self.running.len());
                self.queue.finish(self.now, slot, Some([state.unwrap_or_default(), vec![payload]].concat()));
                self.settle(vec![payload]);
            }
            Event::Cancel(index) if !self.sent.is_empty() => {
                let dropped = self.queue.cancel(self.sent[index % self.sent.len()].id);
                self.settle(dropped);
            }
            Event::Disconnect(session) => {
                let dropped = self.queue.abandon(|_, other| other == Some(session));
                assert!(dropped.iter().all(|&request| u64::from(self.sent[request].sequence) == session));
                self.settle(dropped);
            }
            Event::Wait(ms) => self.now += ms * MS,
            _ => {}
        }
    }

    fn poll(&mut self, instance: usize) {
        let BatchPoll::Run(batch) = self.queue.poll(self.now, instance, |&request, _| self.sent[request].shape) else {
            return;
        };
        assert!((1..=self.policy.max_batch_size.max(1)).contains(&batch.len()));
        assert!(batch.is_sorted_by(|a, b| a.slot.row < b.slot.row));
        assert!(batch.iter().all(|scheduled| self.sent[scheduled.payload].shape == self.sent[batch[0].payload].shape));
        for scheduled in batch {
            let Sent { sequence, history, .. } = &self.sent[scheduled.payload];
            // The request's state must be that of its own sequence, complete and in order.
            assert_eq!(&scheduled.state.clone().unwrap_or_default(), history);
            let later = |(other, _): (&usize, _)| *other > scheduled.payload && self.sent[*other].sequence == *sequence;
            assert!(!self.slots.iter().any(later));
            let clashes = |other: &ScheduledSequenceRequest<usize, _>| {
                other.slot == scheduled.slot || self.sent[other.payload].sequence == *sequence
            };
            assert!(!self.running.iter().any(clashes));
            assert!(
                scheduled.slot.instance == instance
                    && history.iter().all(|earlier| self.slots[earlier] == scheduled.slot)
            );
            self.slots.insert(scheduled.payload, scheduled.slot);
            self.running.push(scheduled);
        }
    }

    fn settle(&mut self, requests: Vec<usize>) {
        assert!(requests.into_iter().all(|request| self.done.insert(request)), "a request came out twice");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn order_and_state_hold_and_no_slot_leaks(policy in policy(), events in proptest::collection::vec(event(), 1..200)) {
let queue = SequenceBatcher::new(policy.clone());
let now = Instant::now();
        let mut simulation = Simulation { policy, queue, now, sent: vec![], running: vec![], slots: HashMap::new(), done: BTreeSet::new() };
        events.iter().for_each(|event| simulation.apply(event));

        // No more requests arrive. In each round, a request runs or a sequence times out.
        for _ in 0..2 * simulation.sent.len() + 2 {
            [Event::Poll(0), Event::Poll(1)].iter().for_each(|event| simulation.apply(event));
            while !simulation.running.is_empty() {
                simulation.apply(&Event::Finish(0));
            }
            simulation.apply(&Event::Wait(20));
        }
        prop_assert_eq!(simulation.done.len(), simulation.sent.len());
        prop_assert_eq!((simulation.queue.len(), simulation.queue.next_expiry()), (0, None));
        prop_assert_eq!(simulation.queue.free_slots(), simulation.policy.instances * simulation.policy.slots);
    }
}

#[test]
fn a_batch_waits_for_a_preferred_size_until_its_delay_is_over() {
    let policy = SequencePolicy {
        instances: 1,
        slots: 4,
        max_batch_size: 4,
        max_idle: 100 * MS,
        preferred_sizes: vec![2],
        max_delay: 10 * MS,
        max_sequences: usize::MAX,
    };
    let mut queue = SequenceBatcher::<u8, u8, ()>::new(policy);
    let start = Instant::now();
    for sequence in 0..3 {
        let offer = SequenceRequestInfo { sequence, starts: true, ends: true, session: None, timeout: None };
        queue.push(start, offer, sequence).unwrap();
    }
    let mut poll = |now| match queue.poll(now, 0, |_, _| ()) {
        BatchPoll::Run(batch) => Ok(batch.iter().map(|scheduled| scheduled.payload).collect::<Vec<_>>()),
        BatchPoll::Wait(until) => Err(until),
    };
    assert_eq!(
        [poll(start), poll(start), poll(start + 10 * MS)],
        [Ok(vec![0, 1]), Err(Some(start + 10 * MS)), Ok(vec![2])]
    );
}
