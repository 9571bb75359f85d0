fn main() -> std::process::ExitCode {
    squad::main()
}
