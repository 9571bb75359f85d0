fn main() -> std::process::ExitCode {
    nmt::main()
}
