fn main() -> std::process::ExitCode {
    cell_merge::main()
}
