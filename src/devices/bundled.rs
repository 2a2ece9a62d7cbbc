//! Which built-in network plays: the large one wherever it runs fast enough to be the stronger.

use anyhow::Result;

use crate::net::Bundled;

/// The evaluations a second from which the large network plays.
///
/// At equal visits it is about 130 Elo stronger, and it gets about a fifth of the visits. Ten times
/// the visits give 470 Elo from 100, 190 from 1,000 and 140 from 10,000. So five times the visits
/// are worth 130 Elo from about 2,000, where the two are level on a move of a second. The threshold
/// is twice that, because a search falls short of its backend's rate, and because the large network
/// loses far more below that point than it gains above it.
const LARGE_RATE: f64 = 4_000.0;

/// On a CPU the large network costs at least this many evaluations of the small one.
const LEAST_COST_ON_CPU: f64 = 4.0;

/// `rate` gives a network's evaluations a second on all of the backend in use. It may have to load
/// and time the network, so it is asked first about the one that `on_gpu` makes likely.
pub fn choose(on_gpu: bool, mut rate: impl FnMut(Bundled) -> Result<f64>) -> Result<Bundled> {
    let may_suit = on_gpu || rate(Bundled::Small)? >= LEAST_COST_ON_CPU * LARGE_RATE;
    if may_suit && rate(Bundled::Large)? >= LARGE_RATE {
        Ok(Bundled::Large)
    } else {
        Ok(Bundled::Small)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Bundled::{Large, Small};

    #[test]
    fn the_rate_decides_and_the_kind_of_device_only_what_is_timed() {
        let cases = [
            ("one core", false, [5e3, 1e3], Small, &[Small][..]),
            ("PoCL", false, [600.0, 100.0], Small, &[Small]),
            ("five cores", false, [2e4, 3_999.0], Small, &[Small, Large]),
            ("16 cores", false, [8e4, 16e3], Large, &[Small, Large]),
            ("a weak GPU", true, [3e3, 600.0], Small, &[Large]),
            ("a middling GPU", true, [1e4, 4e3], Large, &[Large]),
            (
                "a GPU that fails on the large",
                true,
                [5e3, 0.0],
                Small,
                &[Large],
            ),
        ];
        for (case, on_gpu, [small, large], expected, expected_timed) in cases {
            let mut timed = Vec::new();
            let chosen = choose(on_gpu, |network| {
                timed.push(network);
                Ok(if network == Small { small } else { large })
            });
            assert_eq!(
                (chosen.unwrap(), &timed[..]),
                (expected, expected_timed),
                "{case}"
            );
        }
    }
}
