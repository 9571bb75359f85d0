fn main() -> std::process::ExitCode {
    matmul::main()
}
