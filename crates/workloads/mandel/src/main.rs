fn main() -> std::process::ExitCode {
    mandel::main()
}
