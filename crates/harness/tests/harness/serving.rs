//! `--mode serve`, a sweep of batch sizes, and the benchmark of a user's own module.

use crate::examples::example;
use burnmark_core::testing::Finished;

fn serve(name: &str, flags: &str) -> Finished {
    Finished::run(&mut example(name, &format!("--mode serve {flags}")))
}

#[test]
fn a_users_module_is_timed_and_checked_as_stock_burn() {
    for backend in ["cpu", "wgpu"] {
        let flags = format!("--batch-size 5 --steps 3 --backend {backend}");
        let record = Finished::run(&mut example("own_module", &flags)).checked();
        assert_eq!(
            (&*record.workload, &*record.implementation),
            ("my-mlp", "stock")
        );
        assert_eq!(record.measurements[0].work, 15);
        assert_eq!(record.model.unwrap().parameters, 785 * 256 + 257 * 10);
    }
}

#[test]
fn any_model_serves_a_given_rate() {
    for name in ["regression", "own_module"] {
        let record = serve(
            name,
            "--rate 2000 --batch-size 20 --max-wait 5ms --steps 200",
        )
        .checked();
        let (serving, measurement) = (record.serving.unwrap(), &record.measurements[0]);
        assert_eq!(
            (serving.rate, serving.bound_ms, serving.held),
            (2000.0, None, None)
        );
        assert_eq!(
            (&record.settings["mode"], &record.settings["max_wait"]),
            (&"serve".into(), &"5ms".into())
        );
        assert!((200..220).contains(&measurement.latency_ms.as_ref().unwrap().count));
        // Ten arrive during the wait, however fast the machine.
        assert!(measurement.figures["batch_size"] > 5.0);
    }
}

#[test]
fn a_search_finds_a_rate_or_says_that_none_holds() {
    let serving = serve("regression", "--batch-size 4 --latency-bound p99=60s")
        .checked()
        .serving
        .unwrap();
    assert_eq!(
        (serving.bound_ms, serving.held),
        (Some(60_000.0), Some(true))
    );
    assert!(serving.trials.len() > 3 && serving.trials.iter().all(|it| it.latency_ms.count >= 662));

    let hopeless = serve("regression", "--batch-size 4 --latency-bound p99=0");
    assert_eq!(hopeless.checked().serving.unwrap().held, Some(false));
    assert!(hopeless.stderr().contains("no rate holds") && hopeless.stdout().contains("NO rate"));
}

#[test]
fn flags_that_do_not_go_with_serving_are_refused() {
    for (flags, phrase) in [
        ("", "give --rate"),
        ("--rate 5 --mode infer", "add --mode serve"),
        ("--rate 5 --pipelined", "use --mode infer"),
        ("--latency-bound p99=5ms --steps 9", "leave out --steps"),
        ("--latency-bound 5ms", "as in p99=20ms"),
        ("--rate 5 --precision int8", "regression has no int8"),
    ] {
        serve("regression", flags).assert_refused(2, &[phrase]);
    }
}

#[test]
fn several_batch_sizes_give_the_command_that_sweeps_them() {
    let mut command = example("regression", "--batch-size 1,2,4 --mode infer --no-check");
    let words = [
        "burnmark run ",
        "/regression",
        "--set 'batch-size=[1,2,4]'",
        "mode=infer",
        "no-check=true",
        "it's",
    ];
    Finished::run(command.args(["--model", "it's"])).assert_refused(2, &words);
    Finished::run(&mut example("regression", "--batch-size 1,024"))
        .assert_refused(2, &["whole number"]);
}
