//! Reads the parameters in a variant's name.

/// The word for fp16 accumulators.
pub const HALF_SUMS: &str = "sums=fp16";

/// Words such as `stage=16`, `tile=64x128` and `wgmma`, in any order.
#[derive(Clone, Copy)]
pub struct Parameters<'a>(pub &'a str);

impl<'a> Parameters<'a> {
    pub fn has(self, word: &str) -> bool {
        self.0.split_whitespace().any(|other| other == word)
    }

    pub fn number(self, key: &str) -> Option<usize> {
        self.value(key)?.parse().ok()
    }

    /// Two numbers with an `x` between them.
    pub fn size(self, key: &str) -> Option<[usize; 2]> {
        let (rows, columns) = self.value(key)?.split_once('x')?;
        Some([rows.parse().ok()?, columns.parse().ok()?])
    }

    pub fn value(self, key: &str) -> Option<&'a str> {
        let mut words = self.0.split_whitespace();
        words.find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }
}

/// A space and `word` if `is_set`, or else nothing.
pub fn flag(word: &str, is_set: bool) -> String {
    if is_set {
        format!(" {word}")
    } else {
        String::new()
    }
}
