//! Operators and optimizers, each with a stock and a tuned arm.
