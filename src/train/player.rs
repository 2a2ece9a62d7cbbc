//! Picks one player's moves out of PGN games.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, bail};
use shakmaty::{ByColor, KnownOutcome, Position};

use super::{Episode, ValueMix};
use crate::chess::pgn::tags::{self, NameWords, TimeControl, commonest, name_words};
use crate::data::{GameRecord, Termination};
use crate::util::sync::lock;
use crate::util::text::counted;

/// Beyond this many names, only those that resemble the player's are counted.
const COUNTED_NAMES: usize = 100_000;

/// Lichess's classes of time control.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Speed {
    Bullet,
    Blitz,
    Rapid,
    Classical,
    Correspondence,
}

impl Speed {
    /// By the seconds for 40 moves.
    fn of(control: TimeControl) -> Speed {
        let TimeControl::Clock { start, increment } = control else {
            return Speed::Correspondence;
        };
        match start + 40.0 * increment {
            ..180.0 => Speed::Bullet,
            ..480.0 => Speed::Blitz,
            ..1500.0 => Speed::Rapid,
            _ => Speed::Classical,
        }
    }
}

/// Whose moves to learn, and from which of their games.
#[derive(Clone, Debug, Default)]
pub struct PlayerConfig {
    /// The player's accounts, or the spellings of their name.
    pub names: Vec<String>,
    pub min_rating: Option<u32>,
    pub max_rating: Option<u32>,
    /// Empty for all games.
    pub speeds: Vec<Speed>,
}

impl PlayerConfig {
    /// A game that lacks a filter's tag does not pass it.
    fn admits(&self, rating: Option<u32>, speed: Option<Speed>) -> bool {
        self.min_rating.is_none_or(|min| rating >= Some(min))
            && self
                .max_rating
                .is_none_or(|max| rating.is_some_and(|it| it <= max))
            && (self.speeds.is_empty() || speed.is_some_and(|it| self.speeds.contains(&it)))
    }
}

/// As flags, the same however a name is written. Checkpoints store this.
impl fmt::Display for PlayerConfig {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let names = self.names.iter().map(|name| {
            let words = Vec::from_iter(name_words(name));
            format!("--player {:?}", words.join(" "))
        });
        let ratings = [("min", self.min_rating), ("max", self.max_rating)]
            .into_iter()
            .filter_map(|(end, rating)| Some(format!("--{end}-rating {}", rating?)));
        let speeds = self.speeds.iter();
        let speeds = speeds.map(|speed| format!("--time-control {speed:?}").to_lowercase());
        let flags: Vec<_> = names.chain(ratings).chain(speeds).collect();
        out.write_str(&flags.join(" "))
    }
}

/// Shared by the threads that read the games. It takes only whole names, since a part of one would
/// mix namesakes into one network; [`PlayerFilter::complete_names`] finds the rest.
pub struct PlayerFilter {
    config: PlayerConfig,
    wanted: Vec<NameWords>,
    /// Each name's first spelling, and its games.
    seen: Mutex<BTreeMap<NameWords, (String, u64)>>,
    has_admitted: AtomicBool,
}

impl PlayerFilter {
    pub fn new(config: PlayerConfig) -> PlayerFilter {
        PlayerFilter {
            wanted: config.names.iter().map(|name| name_words(name)).collect(),
            config,
            seen: Mutex::default(),
            has_admitted: false.into(),
        }
    }

    /// Counts a game for `name`, and tells whether it is the player's.
    fn recognise(&self, name: &str) -> bool {
        let words = name_words(name);
        let mut seen = lock(&self.seen);
        let is_player = self.wanted.contains(&words);
        let is_counted = seen.len() < COUNTED_NAMES
            || seen.contains_key(&words)
            || self.wanted.iter().any(|wanted| wanted.is_subset(&words));
        if is_counted && name != "?" && !words.is_empty() {
            seen.entry(words).or_insert((name.into(), 0)).1 += 1;
        }
        is_player
    }

    /// The player's moves in a game, if any. Their value targets are left for a teacher to give,
    /// so a game needs no result.
    pub fn episode(&self, mut game: GameRecord, tags: &[(String, String)]) -> Option<Episode> {
        let speed = TimeControl::of(tags).map(Speed::of);
        let names = tags::players(tags);
        let is_learnt = ByColor::new_with(|side| {
            let rating = tags::find(tags, side.fold_wb("WhiteElo", "BlackElo"));
            let rating = rating.and_then(|it| it.trim().parse().ok());
            names[side].is_some_and(|name| self.recognise(name.trim()))
                && self.config.admits(rating, speed)
        });
        if !is_learnt.white && !is_learnt.black {
            return None;
        }
        self.has_admitted.store(true, Relaxed);
        for (at, ply) in game.plies.iter_mut().enumerate() {
            ply.label
                .take_if(|_| !is_learnt[game.start.turn() ^ (at % 2 == 1)]);
        }
        game.result = Some(KnownOutcome::Draw);
        game.termination = Termination::Other;
        // A mirrored position is none that the player would reach, or treat alike.
        Episode::new(&game, ValueMix::default()).map(Episode::without_augmentation)
    }

    /// After the games have been read: a filter to read them again with, if a name was only a part
    /// of one player's. Fails if a name fits nobody or several, or the filters left no game.
    pub fn complete_names(&self) -> Result<Option<PlayerFilter>> {
        let seen = lock(&self.seen);
        if seen.is_empty() {
            bail!("the data names no players; --player needs PGN with White and Black tags");
        }
        let mut config = self.config.clone();
        for (name, wanted) in config.names.iter_mut().zip(&self.wanted) {
            if seen.contains_key(wanted) {
                continue;
            }
            let similar = seen.iter().filter(|(words, _)| wanted.is_subset(words));
            match &Vec::from_iter(similar.map(|(_, player)| player))[..] {
                [] => bail!(
                    "the data has no game of {name:?}; those with the most games are {}",
                    commonest(seen.values())
                ),
                [(whole, _)] => name.clone_from(whole),
                several => bail!(
                    "{name:?} fits several names: {}; give a whole one, or --player for each",
                    commonest(several.iter().copied())
                ),
            }
        }
        if config.names != self.config.names {
            return Ok(Some(PlayerFilter::new(config)));
        }
        if !self.has_admitted.load(Relaxed) {
            let games = self.wanted.iter().map(|wanted| seen[wanted].1).sum();
            bail!(
                "the filters leave nothing of the player's {}; a game passes one only if it has \
                 the tag for it (WhiteElo or BlackElo, TimeControl)",
                counted(games, "game")
            );
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chess::parse::Castling;
    use crate::chess::{Game, entries};

    fn filter(name: &str, config: PlayerConfig) -> PlayerFilter {
        let names = vec![name.into()];
        PlayerFilter::new(PlayerConfig { names, ..config })
    }

    /// The numbers of the moves that are learnt, with `w` or `b` for the side.
    fn learnt(filter: &PlayerFilter, pgn: &str) -> String {
        let entry = entries(pgn.as_bytes(), "a.pgn", None)
            .unwrap()
            .next()
            .unwrap();
        let (_, pgn) = entry.unwrap().game(Castling::Detect).unwrap().unwrap();
        let Some(episode) = filter.episode(GameRecord::from_pgn(0, &pgn), &pgn.tags) else {
            return String::new();
        };
        let describe = |example| {
            let mut game = Game::default();
            episode.replay(example, &mut game);
            format!(
                "{}{}",
                game.position().fullmoves(),
                game.position().turn().char()
            )
        };
        (0..episode.positions()).map(describe).collect()
    }

    const SISTERS: &str = r#"[White "Polgar, Judit"] [Black "Polgar, Sofia"] [WhiteElo "2700"]
        [TimeControl "180+2"] 1. e4 c5 2. Nf3 d6 3. d4 *"#;

    #[test]
    fn only_the_players_moves_are_learnt_even_without_a_result() {
        let of = |name, pgn| learnt(&filter(name, PlayerConfig::default()), pgn);
        assert_eq!(of("judit POLGAR", SISTERS), "1w2w3w");
        assert_eq!(of("Polgar,Sofia", SISTERS), "1b2b");
        let from_black =
            r#"[White "É"] [FEN "4k3/8/8/8/8/8/4P3/4K3 b - - 0 7"] 7... Kd7 8. e4 Ke6 *"#;
        assert_eq!(of("é", from_black), "8w");
    }

    #[test]
    fn a_part_of_a_name_must_fit_one_player() {
        let complete = |name| {
            let filter = filter(name, PlayerConfig::default());
            assert_eq!(learnt(&filter, SISTERS), "");
            learnt(&filter, r#"[White "Polgar, Sofia"] [Black "?"] 1. e4 *"#);
            filter.complete_names().map_err(|error| error.to_string())
        };
        assert_eq!(
            learnt(&complete("sofia").unwrap().unwrap(), SISTERS),
            "1b2b"
        );
        let both = r#""Polgar, Sofia" (2), "Polgar, Judit" (1)"#;
        let refusal = |name| complete(name).err().unwrap();
        assert!(refusal("polgar").contains(&format!("several names: {both};")));
        assert!(refusal("Pol").ends_with(&format!("most games are {both}")));
    }

    #[test]
    fn filters_go_by_the_players_own_rating_and_the_time_control() {
        for (name, min_rating, max_rating, speeds, passes) in [
            (
                "Judit Polgar",
                Some(2700),
                Some(2700),
                vec![Speed::Bullet, Speed::Blitz],
                true,
            ),
            ("Judit Polgar", Some(2701), None, vec![], false),
            ("Judit Polgar", None, Some(2699), vec![], false),
            ("Judit Polgar", None, None, vec![Speed::Rapid], false),
            ("Sofia Polgar", None, Some(3000), vec![], false),
        ] {
            let config = PlayerConfig {
                names: Vec::new(),
                min_rating,
                max_rating,
                speeds,
            };
            let filter = filter(name, config);
            assert_eq!(!learnt(&filter, SISTERS).is_empty(), passes);
            assert_eq!(filter.complete_names().is_ok(), passes);
        }
        let tags = ["120+1", "180", "300+5", "40/5400+30:1800", "1/259200", "-"];
        use Speed::*;
        let speeds = [
            Bullet,
            Blitz,
            Rapid,
            Classical,
            Correspondence,
            Correspondence,
        ];
        let speed =
            |tag: &str| TimeControl::of(&[("TimeControl".into(), tag.into())]).map(Speed::of);
        assert_eq!(tags.map(speed), speeds.map(Some));
        assert_eq!(speed("?"), None);
    }
}
