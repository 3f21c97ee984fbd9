//! libFuzzer on the target that `FUZZ_TARGET` names. `scripts/fuzz` builds and runs it.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use troupe_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target")
});

/// The corpus is the last argument.
fn plant_seeds() {
    let corpus = env::args().next_back().unwrap_or_default();
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        // An input that is to be replayed is no directory.
        let _ = fs::write(format!("{corpus}/seed-{number}"), seed);
    }
}

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});
