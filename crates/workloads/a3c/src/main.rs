fn main() -> std::process::ExitCode {
    a3c::main()
}
