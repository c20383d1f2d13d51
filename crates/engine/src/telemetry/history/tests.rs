use proptest::prelude::*;

use super::*;

const ZERO: Duration = Duration::ZERO;

proptest! {
    #[test]
    fn quantiles_are_within_5_percent(mut times in prop::collection::vec(2_u64..600_000_000, 1..300)) {
        let mut halves = [PeriodStats::default(), PeriodStats::default()];
        for (index, &time) in times.iter().enumerate() {
            halves[index % 2].add_success(Duration::from_micros(time), ZERO, ZERO);
        }
        let [mut whole, other] = halves;
        whole.add(&other);
        times.sort_unstable();
        for percent in [50, 99] {
            let exact = times[(times.len() * percent).div_ceil(100) - 1] as f64;
            let found = whole.latency(percent as f64 / 100.0).unwrap().as_secs_f64() * 1e6;
            prop_assert!((found / exact - 1.0).abs() < 0.05, "p{percent} is {exact}, not {found}");
        }
    }
}

#[test]
fn an_hour_of_every_latency_takes_under_350_kib() {
    let mut history = History::<PeriodStats>::default();
    interval_at(Instant::now());
    let start = Instant::now();
    for second in 0..3600 {
        for step in 0..400 {
            let latency = Duration::from_secs_f64((f64::from(step) / 10.0).exp2() / 1e7);
            history.at(start + Duration::from_secs(second)).add_success(latency, ZERO, ZERO);
        }
    }
    assert_eq!(history.0.len(), 151);
    let buckets: usize = history.0.iter().map(|(_, it)| it.latencies.capacity() * size_of::<(u8, u32)>()).sum();
    assert!(buckets + history.0.capacity() * size_of::<(u64, PeriodStats)>() < 350 << 10);
}

#[test]
fn a_pause_keeps_the_latest_minute_until_the_next_request() {
    let mut history = History::<u32>::default();
    interval_at(Instant::now());
    let start = Instant::now();
    for (second, value) in [(0, 1), (100, 2), (130, 3)] {
        *history.at(start + Duration::from_secs(second)) += value;
    }
    assert_eq!(Vec::from_iter(history.latest_minute().copied()), [2, 3]);
    *history.at(start + Duration::from_secs(1000)) += 4;
    assert_eq!(Vec::from_iter(history.since(0).map(|&(_, value)| value)), [4]);
}
