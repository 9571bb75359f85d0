//! The timing loop's own cost for each step, against a workload that does nothing.

use burnmark_core::{
    Result,
    timing::{Bounds, Meter, StepSample, Steps, WallClock, Work, time_steps},
};
use criterion::{Criterion, criterion_group, criterion_main};
use std::{hint::black_box, time::Instant};

struct Nothing;

impl Steps for Nothing {
    type Input = ();

    fn next_input(&mut self) -> Result<Option<((), Work)>> {
        Ok(Some(((), Work::new(1, [1]))))
    }

    fn launch(&mut self, (): ()) -> Result<()> {
        Ok(())
    }

    fn wait(&mut self) -> Result<Option<f64>> {
        Ok(None)
    }

    fn report(&mut self, sample: &StepSample) -> Result<()> {
        black_box(sample);
        Ok(())
    }
}

fn overhead(criterion: &mut Criterion) {
    criterion.bench_function("timing loop, one step", |bencher| {
        bencher.iter_custom(|steps| {
            let mut meter = Meter::new("nothing", "samples");
            let bounds = Bounds {
                steps: Some(steps),
                time: None,
            };
            let started = Instant::now();
            time_steps(&WallClock::start(), bounds, &mut meter, &mut Nothing).unwrap();
            started.elapsed()
        });
    });
}

criterion_group!(benches, overhead);
criterion_main!(benches);
