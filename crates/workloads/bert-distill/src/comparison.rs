//! Teacher and student side by side, on the terminal and in `distillation.csv`.

use burnmark_core::{
    Result, files,
    record::{Measurement, Metrics},
};
use burnmark_harness::Run;

pub struct Side {
    pub role: &'static str,
    pub parameters: u64,
    pub metrics: Metrics,
    pub timing: Measurement,
}

impl Side {
    /// Each figure with its name, and the decimals worth showing.
    fn figures(&self) -> Vec<(&str, Option<f64>, usize)> {
        let scores = self
            .metrics
            .iter()
            .map(|(name, &value)| (name.as_str(), value, 4));
        let (parameters, latency) = (self.parameters as f64, self.timing.latency_ms.as_ref());
        let others = [
            ("parameters", Some(parameters), 0),
            ("size_mib", Some(4.0 * parameters / f64::from(1 << 20)), 1),
            ("batch_p50_ms", latency.map(|it| it.p50), 2),
            ("batch_p90_ms", latency.map(|it| it.p90), 2),
            ("sequences_per_s", self.timing.throughput, 1),
        ];
        scores.chain(others).collect()
    }
}

pub fn report(sides: &[Side], split: &str, run: &Run) -> Result<()> {
    let names = sides[0]
        .figures()
        .into_iter()
        .map(|(name, ..)| name.to_owned());
    let mut rows = vec![Vec::from_iter(
        ["model".to_owned()].into_iter().chain(names),
    )];
    for side in sides {
        let figures = side.figures().into_iter();
        let texts = figures.map(|(_, value, decimals)| {
            value.map_or(String::new(), |it| format!("{it:.decimals$}"))
        });
        rows.push([side.role.to_owned()].into_iter().chain(texts).collect());
    }
    let mut table = format!("side by side on {split}:");
    for column in 0..rows[0].len() {
        table += &format!("\n  {:<16}", rows[0][column]);
        table.extend(rows[1..].iter().map(|row| format!("{:>12}", row[column])));
    }
    run.tell(&table);
    let csv: String = rows.iter().map(|row| row.join(",") + "\n").collect();
    files::write_atomically(&run.folder().join("distillation.csv"), csv.as_bytes())
}
