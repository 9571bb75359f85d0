//! Runs the workload whose name it was started under, so that the archive holds Burn only once.

use std::{path::PathBuf, process::ExitCode};

fn main() -> ExitCode {
    let started_as = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    match started_as.file_name().and_then(|name| name.to_str()) {
        Some("bert-distill") => bert_distill::main(),
        Some("bert-glue") => bert_glue::main(),
        Some("bert-pretrain") => bert_pretrain::main(),
        Some("io-test") => io_test::main(),
        Some("mandel") => mandel::main(),
        Some("matmul") => matmul::main(),
        Some("ncf") => ncf::main(),
        Some("resnet") => resnet::main(),
        Some("squad") => squad::main(),
        _ => {
            eprintln!(
                "error: this program runs the workload that it is named after; name it, or a link to it, `ncf` or the like"
            );
            ExitCode::from(2)
        }
    }
}
