//! A whole inference benchmark of a Burn module. docs/own-model.md explains it.

use burn::{
    module::Module,
    nn::{Linear, LinearConfig},
    tensor::{Device, Tensor, activation::relu},
};

#[derive(Module, Debug)]
struct Mlp {
    hidden: Linear,
    output: Linear,
}

fn main() -> std::process::ExitCode {
    let model = |device: &Device| Mlp {
        hidden: LinearConfig::new(784, 256).init(device),
        output: LinearConfig::new(256, 10).init(device),
    };
    let forward = |mlp: &Mlp, x: Tensor<2>| mlp.output.forward(relu(mlp.hidden.forward(x)));
    burnmark_harness::infer("my-mlp", &[784], model, forward)
}
