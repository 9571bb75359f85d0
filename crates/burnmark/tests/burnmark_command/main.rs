//! Tests of the `burnmark` command, on stand-in workloads and made-up records.

mod about;
mod browser;
mod compare;
mod devices;
mod fetch;
mod gate;
mod precompile;
mod questions;
mod ranks;
mod records;
mod report;
mod resume;
mod run;
mod sandbox;
mod scripts;
mod simulation;
mod suite_files;
