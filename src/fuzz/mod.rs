//! Feeds parsers seeded mutations of sound files. None may panic, or take more memory than the
//! input's length explains. `OUZEL_FUZZ=100` runs a hundred times as many.

mod meter;
mod mutation;
mod parsers;

use std::panic::{self, AssertUnwindSafe};
use std::{env, fs};

pub use mutation::{mutate_bytes, mutate_text};
use rand::SeedableRng;

pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// The memory that any input may cost, and what each of its bytes may add.
const FREE_BYTES: usize = 8 << 20;
const BYTES_PER_BYTE: usize = 40;

/// `parse` says whether it accepted the input. Some inputs must pass and some fail, or the
/// mutations would not be reaching its checks.
pub fn fuzz(
    name: &str,
    rounds: u64,
    mut mutant: impl FnMut(&mut Random) -> Vec<u8>,
    mut parse: impl FnMut(&[u8]) -> bool,
) {
    let rounds = rounds * env::var("OUZEL_FUZZ").map_or(1, |factor| factor.parse().unwrap());
    let mut accepted = 0;
    for round in 0..rounds {
        let input = mutant(&mut Random::seed_from_u64(round));
        let (outcome, peak) =
            meter::peak(|| panic::catch_unwind(AssertUnwindSafe(|| parse(&input))));
        if outcome.is_err() || peak > FREE_BYTES + BYTES_PER_BYTE * input.len() {
            let path = env::temp_dir().join(format!("ouzel-fuzz-{name}-{round}"));
            fs::write(&path, &input).unwrap();
            panic!("{} panicked or took too much: {peak} bytes", path.display());
        }
        accepted += u64::from(outcome.unwrap());
    }
    assert!(
        (1..rounds).contains(&accepted),
        "{name}: {accepted} of {rounds} were accepted"
    );
}
