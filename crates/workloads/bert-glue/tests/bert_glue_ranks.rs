//! BERT under `mpirun`. It needs a build with `--features burnmark-harness/mpi`.

use burnmark_core::testing::{assert_ranks_match_one_process, has_mpi};

#[test]
fn ranks_end_with_the_weights_of_one_process() {
    let binary = env!("CARGO_BIN_EXE_bert-glue");
    if has_mpi(binary) {
        let model = "--model tiny --seq-length 16 --dropout 0 --learning-rate 1e-4";
        let run = "--max-examples 41 --global-batch-size 10 --accumulate 2 --epochs 1";
        assert_ranks_match_one_process(binary, &format!("{model} {run}"));
    }
}
