//! What one trait could not hold: a source that looks at the model, folds, and a timed closure.

use burn::{
    module::{Module, Param},
    tensor::{Device, Tensor},
};
use burnmark_core::{
    Result, metrics,
    record::{self, Record},
    timing::Work,
};
use burnmark_harness::{
    Run, defaults, main_with,
    training::{
        Batch, Batches, Evaluation, Input, ModelFlags, Named, Objective, Parts, Scorer, Scores,
        Source, Stream, Training,
    },
};
use burnmark_ops::{
    Ops,
    optimizer::{OptimizerConfig, Rule},
    parameters,
};

#[derive(clap::Parser, serde::Serialize)]
#[command(name = "chase", mut_args = defaults(&[("model", "point"), ("batch_size", "2"), ("epochs", "2"), ("learning_rate", "0.25")]))]
struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    training: ModelFlags,
}

#[derive(Module, Debug)]
struct Point {
    place: Param<Tensor<1>>,
}

impl Point {
    fn place(&self) -> Result<f32> {
        Ok(parameters::read(self.place.val())?[0])
    }
}

/// Each batch asks for a place this far ahead of the model's, and an update goes half the way.
struct Chase(f32);

impl Objective for Chase {
    type Model = Point;

    fn model(&self, device: &Device) -> Result<Point> {
        let place = Param::from_data([0.0], device);
        Ok(Point { place })
    }

    fn work(&self, batch: &Batch) -> Work {
        Work::new(batch.rows() as u64, [])
    }

    fn forward(&self, model: &Point, input: &Input, _: &Ops) -> Named<2> {
        (input.floats::<2>("goal") - model.place.val().unsqueeze()).into()
    }

    fn loss(&self, gaps: Named<2>, _: &Input, _: &Ops) -> Named<1> {
        gaps.first().square().mean().into()
    }
}

impl Source<Point> for Chase {
    fn data(&self) -> record::Data {
        record::Data::default()
    }

    fn examples(&self) -> usize {
        6
    }

    fn batches(&self, _: u64, mut positions: Batches) -> Result<Stream<'_, Point>> {
        Ok(Box::new(move |model: &Point| {
            let rows = positions.next()?.len();
            let goals = model.place().map(|place| vec![place + self.0; rows]);
            Some(goals.map(|goals| Batch::default().with("goal", goals, [rows, 1])))
        }))
    }
}

impl Scorer<Point> for Chase {
    fn score(&self, _: &str, evaluation: &mut Evaluation<Point>) -> Result<Scores> {
        let (model, episodes) = (
            evaluation.model,
            [(), (), ()].map(|()| ((), Work::new(1, []))),
        );
        let places = evaluation.time(episodes.into_iter(), |()| model.place())?;
        Ok(Scores {
            examples: places.len() as u64,
            metrics: metrics::named([("place", f64::from(places[0]))]),
        })
    }

    fn main_metrics(&self) -> Vec<&'static str> {
        vec!["place"]
    }
}

fn folds(flags: Flags, run: &mut Run) -> Result<()> {
    let training = Training::new(&flags.training, run)?;
    let optimizer = OptimizerConfig {
        rule: Rule::Sgd { momentum: 0.0 },
        ..OptimizerConfig::ADAM
    };
    for (lead, end) in [(1.0, 3.0), (4.0, 12.0)] {
        let chase = Chase(lead);
        let parts = Parts::new(&chase, &chase, &chase, optimizer);
        let outcome = training.fit(&parts, run)?;
        assert_eq!(outcome.best.unwrap().metrics["place"], Some(end));
        // Six episodes, less the two that are cold.
        assert_eq!(
            (outcome.evaluations.len(), outcome.measurements[1].work),
            (2, 4)
        );
        training.check(&parts, outcome.timed_batch, run)?;
    }
    Ok(())
}

#[test]
fn each_fit_starts_afresh_and_its_source_follows_the_model() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().to_str().unwrap();
    let code = main_with(
        ["chase", "--backend=cpu", "--mode=fit", "--out", out],
        folds,
    );
    let record = Record::read(&folder.path().join(record::FILE_NAME)).unwrap();
    assert_eq!((code, record.error), (0, None));
}

#[test]
fn stock_without_any_of_our_operators_is_not_called_checked() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().to_str().unwrap();
    let flags = ["--backend=cpu", "--mode=fit", "--implementation=stock"];
    let code = main_with([&["chase", "--out", out], &flags[..]].concat(), folds);
    let record = Record::read(&folder.path().join(record::FILE_NAME)).unwrap();
    assert_eq!(
        (code, record.check.status),
        (0, record::CheckStatus::Reference)
    );
    assert!(record.check.digest.contains_key("gradients"));
}
