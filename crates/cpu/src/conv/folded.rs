//! A convolution for inference: its norm is folded into weights that are laid out once, and its
//! residual and activation are applied in registers.

use super::{Convolution, depthwise::Depthwise, direct::Direct, winograd::Winograd};
use crate::gemm::{Ending, Packed};

pub struct Folded {
    form: Form,
    bias: Vec<f32>,
}

enum Form {
    Direct(Packed),
    /// One matrix for each coefficient.
    Winograd(Vec<Packed>),
    Depthwise(Depthwise),
}

impl Folded {
    /// Convolutions with equal keys can share their folded weights.
    pub fn key(convolution: &Convolution) -> [usize; 3] {
        let windows = &convolution.windows;
        let [down, across] = [windows.height, windows.width].map(|it| windows.live_taps(it).len());
        [
            Winograd::suited_to_inference(convolution).is_some().into(),
            down,
            across,
        ]
    }

    /// Each filter is multiplied by its gain. A filter with one channel of several is depthwise.
    pub fn new(convolution: &Convolution, weight: &[f32], [gains, bias]: [&[f32]; 2]) -> Self {
        assert!(gains.len() == convolution.filters && bias.len() == gains.len());
        let filters = weight.chunks(weight.len() / gains.len()).zip(gains);
        let weight = filters.flat_map(|(filter, gain)| filter.iter().map(move |it| it * gain));
        let weight = Vec::from_iter(weight);
        let form = if weight.len() != convolution.weight_length() {
            Form::Depthwise(Depthwise::new(convolution, &weight))
        } else if let Some(winograd) = Winograd::suited_to_inference(convolution) {
            Form::Winograd(winograd.packed(&weight))
        } else {
            Form::Direct(Direct::new(convolution).packed(&weight))
        };
        Self {
            form,
            bias: bias.into(),
        }
    }

    /// `clamp(convolution(input) + bias + residual)`. A NaN stays one.
    pub fn forward(
        &self,
        convolution: &Convolution,
        input: &[f32],
        residual: Option<&[f32]>,
        range: [f32; 2],
    ) -> Vec<f32> {
        assert_eq!(input.len(), convolution.windows.input_length());
        assert!(residual.is_none_or(|it| it.len() == convolution.output_length()));
        let (bias, ending) = (&self.bias[..], Ending { residual, range });
        match &self.form {
            Form::Direct(weight) => Direct::new(convolution).infer(input, weight, bias, ending),
            Form::Winograd(filters) => Winograd::suited_to_inference(convolution)
                .expect("folded for this shape")
                .infer(input, filters, bias, ending),
            Form::Depthwise(filters) => filters.infer(&convolution.windows, input, bias, ending),
        }
    }
}
