fn main() -> std::process::ExitCode {
    tft::main()
}
