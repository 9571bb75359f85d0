fn main() -> std::process::ExitCode {
    io_test::main()
}
