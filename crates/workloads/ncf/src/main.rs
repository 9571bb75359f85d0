fn main() -> std::process::ExitCode {
    ncf::main()
}
