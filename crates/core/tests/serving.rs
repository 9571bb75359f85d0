//! The server on an injected clock, against queueing theory.

use burnmark_core::{
    Result,
    random::Seed,
    record::{Latency, Serving},
    timing::{
        Clock,
        serving::{Alarm, Batcher, Bound, Trial, outcome},
    },
};
use std::{cell::Cell, time::Duration};

#[derive(Default)]
struct Injected(Cell<Duration>);

impl Clock for Injected {
    fn now(&self) -> Duration {
        self.0.get()
    }
}

impl Alarm for Injected {
    fn wait_until(&self, time: Duration) {
        self.0.set(time.max(self.now()));
    }
}

/// `service` gives a batch's milliseconds, from its number and its size.
fn serve<T>(
    [size, max_wait_ms]: [usize; 2],
    mut service: impl FnMut(usize, usize) -> u64,
    load: impl FnOnce(&mut Batcher<Injected>) -> Result<T>,
) -> T {
    let (clock, mut number) = (Injected::default(), 0);
    let mut answer = |count| {
        assert!((1..=size).contains(&count));
        number += 1;
        clock.wait_until(clock.now() + Duration::from_millis(service(number, count)));
        Ok(())
    };
    let mut batcher = Batcher {
        clock: &clock,
        size,
        max_wait: Duration::from_millis(max_wait_ms as u64),
        seed: Seed::new(3),
        answer: &mut answer,
    };
    load(&mut batcher).unwrap()
}

fn latency(trial: Trial) -> Latency {
    trial.summary().latency_ms
}

fn search(bound: &str) -> Serving {
    let bound = bound.parse().unwrap();
    let trials = serve([1, 0], |_, _| 10, |it| it.search(100.0, bound, |_| ()));
    outcome(&trials, Some(bound)).unwrap().0
}

#[test]
fn the_mean_wait_is_pollaczek_and_khinchines() {
    for load in [0.3, 0.5, 0.8] {
        let found = latency(serve(
            [1, 0],
            |_, _| 10,
            |it| it.run(100.0 * load, 1_000_000),
        ));
        let expected = 10.0 * load / (2.0 * (1.0 - load));
        assert!(
            ((found.mean - 10.0) / expected - 1.0).abs() < 0.02,
            "{load}: {found:?}"
        );
    }
}

#[test]
fn a_stall_delays_every_request_behind_it() {
    let p99 = |stall| {
        let service = |number, _| if number == 500 { stall } else { 1 };
        latency(serve([1, 0], service, |it| it.run(100.0, 2000))).p99
    };
    assert!(p99(1) < 3.0);
    assert!((700.0..1000.0).contains(&p99(1000)), "{}", p99(1000));
}

#[test]
fn a_batch_goes_when_it_is_full_or_its_oldest_has_waited() {
    let sparse = latency(serve([8, 5], |_, _| 0, |it| it.run(1.0, 500)));
    assert_eq!((sparse.p50, sparse.max), (5.0, 5.0));
    let mut sizes = Vec::new();
    let note = |_, count| {
        sizes.push(count);
        0
    };
    let dense = latency(serve([8, 1000], note, |it| it.run(1000.0, 8000)));
    assert_eq!(sizes, [8; 1000]);
    // A request waits for those after it in its batch: 3.5 of them, a millisecond apart.
    assert!((dense.mean - 3.5).abs() < 0.2, "{dense:?}");
}

#[test]
fn the_search_ends_just_below_the_rate_that_erlangs_formula_gives() {
    // With a fixed service time, 99% wait at most two of those up to a load of 0.375.
    let found = search("p99=30ms");
    assert_eq!((found.held, found.bound_ms), (Some(true), Some(30.0)));
    assert!((27.0..39.0).contains(&found.rate), "{found:?}");
    for trial in found.trials.iter().filter(|trial| trial.held == Some(true)) {
        assert!(trial.latency_ms.count >= 662 && trial.latency_ms.p99 <= 30.0);
    }
}

#[test]
fn a_bound_below_the_service_time_fails_after_few_requests() {
    let found = search("p99=9ms");
    assert_eq!(found.held, Some(false));
    assert!(found.trials.iter().all(|trial| trial.latency_ms.count < 20));
}

#[test]
fn bounds_are_read_with_their_units_and_need_mlperfs_counts() {
    let bound = |text: &str| text.parse::<Bound>();
    assert_eq!(bound("p99=20ms").unwrap().fewest_requests(), 662);
    assert_eq!(bound("P99.9 = 0.5 s").unwrap().to_string(), "p99.9=500ms");
    for wrong in [
        "20ms", "p99=20", "p100=1s", "p99=-1s", "p99=NaNs", "pnan=1s",
    ] {
        assert!(bound(wrong).is_err(), "{wrong}");
    }
}
