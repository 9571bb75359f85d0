fn main() -> std::process::ExitCode {
    resnet::main()
}
