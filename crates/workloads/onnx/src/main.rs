fn main() -> std::process::ExitCode {
    onnx::main()
}
