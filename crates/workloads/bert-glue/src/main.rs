fn main() -> std::process::ExitCode {
    bert_glue::main()
}
