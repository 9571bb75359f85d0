fn main() -> std::process::ExitCode {
    bert_distill::main()
}
