//! Runs each fuzz target on a fixed, repeatable set of mutations of its seeds.

use std::panic::catch_unwind;

use fastrand::Rng;
use nereid_fuzz::TARGETS;

const RUNS: usize = 10_000;

const TOKENS: [&[u8]; 12] = [
    b"null",
    b"[]",
    b"{}",
    b"-1",
    b"0",
    b".0",
    b"e9",
    b"4294967296",
    b"9223372036854775807",
    b"\\u0000",
    b"\0\0\0\0",
    b"\xff\xff\xff\xff\xff\xff\xff\x7f",
];

/// Makes one random edit to `input`. The first byte stays, since it chooses the parser.
fn mutate(input: &mut Vec<u8>, other: &[u8], random: &mut Rng) {
    let mut span = |length: usize| {
        let start = random.usize(1..=length);
        start..length.min(start + random.usize(..12))
    };
    let place = span(input.len());
    let piece = &other[span(other.len())];
    let token = TOKENS[random.usize(..TOKENS.len())];
    match random.u8(..6) {
        0 => drop(input.drain(place)),
        1 => drop(input.splice(place, piece.iter().copied())),
        2 => drop(input.splice(place.start..place.start, token.iter().copied())),
        3 => input[place.start..].iter_mut().zip(token).for_each(|(byte, new)| *byte = *new),
        4 => input[place].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
        _ => drop(input.splice(place.start..place.start, input[place].repeat(random.usize(1..80)))),
    }
}

#[test]
fn every_seed_is_accepted() {
    for target in TARGETS {
        for seed in target.seeds() {
            assert!(target.check(&seed), "{} refuses {}", target.name, seed.escape_ascii());
        }
    }
}

#[test]
#[ignore = "`npm run test:stress` runs it"]
fn the_properties_hold_of_mutated_seeds() {
    for target in TARGETS {
        let seeds = target.seeds();
        let mut random = Rng::with_seed(1);
        for _ in 0..RUNS {
            let mut input = seeds[random.usize(..seeds.len())].clone();
            for _ in 0..random.u8(1..4) {
                mutate(&mut input, &seeds[random.usize(..seeds.len())], &mut random);
            }
            assert!(catch_unwind(|| target.check(&input)).is_ok(), "{} fails on {}", target.name, input.escape_ascii());
        }
    }
}
