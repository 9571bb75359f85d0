//! `burnmark devices`.

use crate::sandbox::Sandbox;

#[test]
fn devices_come_with_their_limits_and_missing_backends_with_their_reasons() {
    let sandbox = Sandbox::new();
    sandbox
        .burnmark("devices")
        .expect(3, &["matmul", "cargo build"]);
    sandbox.stand_in("bin/matmul");
    sandbox.write(
        "devices.json",
        r#"{"devices": [
            {"backend": "cpu", "index": 0, "name": "Some CPU", "precisions": ["f32", "f16"],
             "peaks": {"flops_per_s": {"f32": 2e11}, "bytes_per_s": 3e10, "launch_s": 4e-6}},
            {"backend": "wgpu", "index": 0, "name": "llvmpipe", "software": true, "precisions": ["f32"],
             "peaks": {"flops_per_s": {}, "bytes_per_s": null, "launch_s": null}}],
            "missing": [{"backend": "cuda", "reason": "install a driver"}]}"#,
    );
    let rows = [
        "cpu 0 Some CPU f32, f16 200 GFLOP/s f32 30.0 GB/s 4.00 µs",
        "wgpu 0 llvmpipe, a software adapter f32 No cuda: install a driver",
    ];
    sandbox
        .burnmark("devices")
        .expect(0, &rows)
        .without("Matrix");
}
