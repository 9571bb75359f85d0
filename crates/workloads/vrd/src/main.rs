fn main() -> std::process::ExitCode {
    vrd::main()
}
