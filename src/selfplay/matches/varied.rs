//! A setting that the players draw at random, so that one match can measure many at once.

use std::ops::RangeInclusive;
use std::str::FromStr;

use rand::{Rng, RngExt};

use super::Player;
use crate::util::setting::Kind;

#[derive(Clone, Debug)]
pub struct Varied {
    pub flag: &'static str,
    /// A switch runs from 0 to 1.
    range: RangeInclusive<f64>,
}

/// `FLAG=LOW..HIGH`, or the flag alone for a switch.
impl FromStr for Varied {
    type Err = String;

    fn from_str(text: &str) -> Result<Varied, String> {
        let (flag, range) = text.split_once('=').unwrap_or((text, ""));
        let setting = Player::setting(flag.trim())?;
        let flag = setting.about.flag;
        if flag == "visits" {
            return Err("the visits cannot be varied".into());
        }
        if setting.about.kind == Kind::Switch {
            let varied = range.is_empty().then_some(Varied {
                flag,
                range: 0.0..=1.0,
            });
            return varied.ok_or_else(|| format!("{flag} is a switch, and takes no range"));
        }
        let (low, high) = range
            .split_once("..")
            .ok_or("expected FLAG=LOW..HIGH, such as cpuct=1..3")?;
        let read = |end: &str| {
            setting.set(&mut Player::default(), end.trim())?;
            end.trim()
                .parse()
                .map_err(|_| "expected a number".to_owned())
        };
        let range = read(low)?..=read(high)?;
        if range.start() >= range.end() {
            return Err("the first value must be the lower".into());
        }
        Ok(Varied { flag, range })
    }
}

impl Varied {
    pub fn draw(&self, player: &mut Player, rng: &mut impl Rng) {
        let setting = Player::setting(self.flag).expect("the flag was checked");
        let (low, high) = self.range.clone().into_inner();
        let value = match setting.about.kind {
            Kind::Switch => rng.random::<bool>().to_string(),
            Kind::Integer { .. } => rng.random_range(low as i64..=high as i64).to_string(),
            _ => rng.random_range(low..=high).to_string(),
        };
        setting.set(player, &value).expect("both ends were checked");
    }
}
