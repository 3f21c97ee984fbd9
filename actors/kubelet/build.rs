//! Compiles the sandbox's one binary with the compiler that builds Troupe.

use std::env::var;
use std::error::Error;
use std::process::Command;

const SOURCE: &str = "sandbox/pause.rs";
const OPTIONS: [&str; 6] = [
    "panic=abort",
    "opt-level=s",
    "strip=symbols",
    "relocation-model=static",
    "link-arg=-nostdlib",
    "link-arg=-static",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let target = var("TARGET")?;
    let mut rustc = Command::new(var("RUSTC")?);
    rustc.args([SOURCE, "--edition=2024", "--target", &target, "--out-dir", &var("OUT_DIR")?]);
    rustc.args(OPTIONS.map(|option| format!("-C{option}")));
    rustc.args(target.ends_with("musl").then_some("-Clink-self-contained=no"));
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if rustc.status()?.success() { Ok(()) } else { Err(format!("{SOURCE} did not compile").into()) }
}
