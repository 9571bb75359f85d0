//! Metrics of predicted classes.

/// How often each true class was given each predicted class.
#[derive(Clone, Debug)]
pub struct Confusion {
    /// Indexed by the true class and then the predicted one.
    counts: Vec<Vec<f64>>,
}

impl Confusion {
    /// From pairs of true and predicted class, each below `classes`.
    pub fn new(classes: usize, pairs: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let mut counts = vec![vec![0.0; classes]; classes];
        for (truth, predicted) in pairs {
            counts[truth][predicted] += 1.0;
        }
        Self { counts }
    }

    pub fn accuracy(&self) -> f64 {
        self.sum(|class| self.counts[class][class]) / self.sum(|class| self.actual(class))
    }

    /// The F1 of one class, and 0 if it neither occurs nor is predicted.
    pub fn f1(&self, class: usize) -> f64 {
        2.0 * self.counts[class][class] / (self.actual(class) + self.predicted(class)).max(1.0)
    }

    /// Matthews correlation (Gorodkin 2004), and 0 if either side is constant, as in scikit-learn.
    pub fn matthews(&self) -> f64 {
        let total = self.sum(|class| self.actual(class));
        let correct = self.sum(|class| self.counts[class][class]);
        let by_chance = self.sum(|class| self.actual(class) * self.predicted(class));
        let spread = |count: fn(&Self, usize) -> f64| {
            total * total - self.sum(|class| count(self, class).powi(2))
        };
        (correct * total - by_chance)
            / (spread(Self::actual) * spread(Self::predicted))
                .sqrt()
                .max(1.0)
    }

    fn actual(&self, class: usize) -> f64 {
        self.counts[class].iter().sum()
    }

    fn predicted(&self, class: usize) -> f64 {
        self.sum(|truth| self.counts[truth][class])
    }

    fn sum(&self, of_class: impl Fn(usize) -> f64) -> f64 {
        (0..self.counts.len()).map(of_class).sum()
    }
}

/// The class with the largest logit; the first of equals.
pub fn likeliest(logits: &[f32]) -> usize {
    let better = |best: usize, class: usize| {
        if logits[class] > logits[best] {
            class
        } else {
            best
        }
    };
    (1..logits.len()).fold(0, better)
}

/// The negative logarithm of the probability that a softmax of `logits` gives to `class`.
pub fn cross_entropy(logits: &[f32], class: usize) -> f64 {
    let largest = f64::from(logits[likeliest(logits)]);
    let shifted = |logit: f32| f64::from(logit) - largest;
    let total: f64 = logits.iter().map(|&logit| shifted(logit).exp()).sum();
    total.ln() - shifted(logits[class])
}
