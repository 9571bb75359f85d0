//! NVML's readings, from a stand-in for its library.

use burnmark_core::{
    events::{Event, Listener},
    nvidia::{Card, Sensors},
    record::{Gpu, Record},
    testing::nvidia_stand_in,
    timing::StepSample,
};
use std::time::Duration;

/// A cold step, then warm ones every 50 ms for 350 ms.
fn watched(mut sensors: Sensors) -> Record {
    let measurement = "train";
    for number in 0..=8 {
        let sample = &StepSample {
            cold: number == 0,
            ..StepSample::default()
        };
        let step = Event::Step {
            measurement,
            epoch: None,
            sample,
        };
        sensors
            .on(Duration::from_millis(50 * number), step)
            .unwrap();
    }
    let ended = Event::StepsEnded { measurement };
    sensors.on(Duration::from_millis(400), ended).unwrap();
    let mut record = Record::default();
    sensors.amend(&mut record);
    record
}

#[test]
fn the_run_s_own_gpu_is_read_and_unknown_values_stay_null() {
    let libraries = nvidia_stand_in();
    let load = |card| Sensors::load(libraries.path(), card);
    let record = watched(load(Card::CudaOrdinal(0)).unwrap());
    let expected = Gpu {
        memory_bytes: Some(16000),
        peak_used_bytes: Some(700),
        power_limit_w: Some(300.0),
        max_clock_mhz: Some(2000),
        mean_clock_mhz: Some(1750.0),
        min_clock_mhz: Some(1000),
        memory_clock_mhz: Some(9000),
        energy_j: Some(50.0),
        energy_over_s: Some(0.35),
        throttled_share: Some(0.25),
        throttle_reasons: vec!["power_cap".into()],
    };
    assert_eq!(record.gpu, Some(expected));
    assert!(record.warnings[0].message.contains("throttled in 25.0%"));

    let record = watched(load(Card::Named("Small")).unwrap());
    let gpu = record.gpu.unwrap();
    assert_eq!((gpu.power_limit_w, gpu.energy_j), (Some(150.0), None));
    assert_eq!((gpu.throttled_share, record.warnings), (Some(0.0), vec![]));

    assert!(load(Card::Named("Another maker's")).is_none());
    assert!(Sensors::load(&libraries.path().join("absent"), Card::CudaOrdinal(0)).is_none());
}
