fn main() -> std::process::ExitCode {
    bert_pretrain::main()
}
