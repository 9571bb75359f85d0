fn main() -> std::process::ExitCode {
    transport_sweep::main()
}
