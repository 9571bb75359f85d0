//! How a class of shape's arms fared, as the kernel cache and the record keep it.

use super::Arm;
use burnmark_core::record::{PassedOver, TunedOperator};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Standing {
    /// The arms that may run, best first, each with its seconds if it was timed.
    ranked: Vec<(Arm, Option<f64>)>,
    dropped: Vec<(Arm, String)>,
}

impl Standing {
    pub fn timed(times: impl IntoIterator<Item = (Arm, f64)>) -> Self {
        let mut times = Vec::from_iter(times);
        times.sort_by(|a, b| a.1.total_cmp(&b.1));
        Self {
            ranked: (times.into_iter().map(|(arm, time)| (arm, Some(time)))).collect(),
            dropped: Vec::new(),
        }
    }

    /// In order of preference.
    pub fn untimed(arms: impl IntoIterator<Item = Arm>) -> Self {
        Self {
            ranked: arms.into_iter().map(|arm| (arm, None)).collect(),
            dropped: Vec::new(),
        }
    }

    #[must_use]
    pub fn dropping(mut self, dropped: impl IntoIterator<Item = (Arm, String)>) -> Self {
        for (arm, reason) in dropped {
            self.ranked.retain(|it| it.0 != arm);
            self.dropped.push((arm, reason));
        }
        self
    }

    pub(super) fn is_timed(&self) -> bool {
        self.ranked.iter().any(|it| it.1.is_some())
    }

    fn allowed(&self, libraries: bool) -> impl Iterator<Item = (Arm, Option<f64>)> {
        (self.ranked.iter().copied()).filter(move |it| libraries || !it.0.is_library())
    }

    pub fn winner(&self, libraries: bool) -> Arm {
        self.allowed(libraries).next().map_or(Arm::Stock, |it| it.0)
    }

    pub(super) fn entry(&self, name: &str, shape: String, libraries: bool) -> TunedOperator {
        let winner = self.winner(libraries);
        let mut times = self.allowed(libraries).map(|it| it.1);
        let (best, second) = (times.next().flatten(), times.next().flatten());
        let beaten = self.ranked.iter().filter(|it| it.0 != winner);
        let beaten = beaten.filter_map(|&(arm, time)| {
            let reason = match !libraries && arm.is_library() {
                true => "a graph cannot call a library".into(),
                false => format!("slower: it takes {:.2} times as long", time? / best?),
            };
            Some((arm, reason))
        });
        let passed_over = |(arm, reason): (Arm, String)| PassedOver {
            arm: arm.to_string(),
            reason,
        };
        TunedOperator {
            name: name.into(),
            measured: best.is_some(),
            arm: Some(winner.to_string()),
            shape: Some(shape),
            margin: second.zip(best).map(|(second, best)| second / best),
            passed_over: (beaten.chain(self.dropped.clone()).map(passed_over)).collect(),
        }
    }
}
