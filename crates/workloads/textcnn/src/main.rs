fn main() -> std::process::ExitCode {
    textcnn::main()
}
