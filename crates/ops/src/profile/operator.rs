//! An operator's edges, in the forward pass and in the backward one.
//!
//! Burn's backward pass goes by depth in the graph, so the steps of operators that stand side by
//! side would be mixed. Lifting each operator's inputs above all earlier work keeps them apart.

use super::{switch_to, with_state};
use crate::{Ops, watch::watch_gradient};
use burn::tensor::Tensor;
use std::time::Instant;

/// More than the depth of any operator, with the operations between it and the next.
const DEPTH_OF_AN_OPERATOR: usize = 48;

/// An operator that is running. Outside a profile, and inside another operator, it does nothing.
pub(crate) struct Operator(Option<(&'static str, Tensor<1>)>);

impl Ops {
    /// Gives `work` a row of this name in a profile. It is for inference.
    #[doc(hidden)]
    pub fn profiled<T>(&self, name: &'static str, work: impl FnOnce() -> T) -> T {
        let _operator = self.operator(name);
        work()
    }

    pub(crate) fn operator(&self, name: &'static str) -> Operator {
        let outermost = with_state(|state| state.current.is_none().then(|| state.floor.take()));
        let Some(floor) = outermost.flatten() else {
            return Operator(None);
        };
        switch_to(Some(name));
        let first = || Tensor::empty([1], &self.device().clone().autodiff());
        let floor = (0..DEPTH_OF_AN_OPERATOR).fold(floor.unwrap_or_else(first), |floor, _| {
            watch_gradient(floor.clone(), floor, || ())
        });
        // The lifting is no part of the step.
        with_state(|state| (state.floor, state.since) = (Some(floor.clone()), Instant::now()));
        Operator(Some((name, floor)))
    }
}

impl Operator {
    pub fn input<const D: usize>(&self, tensor: Tensor<D>) -> Tensor<D> {
        match &self.0 {
            Some((_, floor)) => watch_gradient(tensor, floor.clone(), || {
                // Only the first of an operator's inputs has anything to end.
                if with_state(|state| state.current.is_some()) == Some(true) {
                    switch_to(None);
                }
            }),
            None => tensor,
        }
    }

    pub fn output<const D: usize>(self, tensor: Tensor<D>) -> Tensor<D> {
        match &self.0 {
            &Some((name, ref floor)) => {
                watch_gradient(tensor, floor.clone(), move || switch_to(Some(name)))
            }
            None => tensor,
        }
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        crate::faults::leave();
        if self.0.is_some() {
            switch_to(None);
        }
    }
}
