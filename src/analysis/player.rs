//! Sums up one player's games: accuracy by colour, opening, phase and time left, and the worst moves.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use shakmaty::{Chess, Color, Position};

use super::accuracy::accuracy;
use super::clocks;
use super::parsed_game::ParsedGame;
use super::review::{GameReview, ScoredMove};
use super::verdict::Mark;
use crate::chess::pgn;
use crate::chess::pgn::tags::{name_words, players};

const WORST_MOVES: usize = 10;
/// The openings that the summary's text has room for.
const PRINTED_OPENINGS: usize = 10;
const COLOURS: [&str; 2] = ["White", "Black"];
const PHASES: [&str; 3] = ["Opening", "Middlegame", "Endgame"];
/// Each with its least time on the clock, in seconds.
const TIMES_LEFT: [(&str, f64); 5] = [
    ("Over 5 min", 300.0),
    ("1 to 5 min", 60.0),
    ("30 to 60 s", 30.0),
    ("10 to 30 s", 10.0),
    ("Under 10 s", 0.0),
];
/// The words that end the name of a family of openings.
const FAMILY_WORDS: [&str; 6] = ["Defense", "Opening", "Game", "Gambit", "Attack", "System"];

/// The side whose name has all the words of `player`, in any case and order. Where both have
/// them, it is the one with fewer other words.
pub fn side(player: &str, tags: &[(String, String)]) -> Option<Color> {
    let wanted = name_words(player);
    let names = players(tags);
    let sides = Color::ALL.map(|side| (side, name_words(names[side].unwrap_or_default())));
    let matches = sides
        .iter()
        .filter(|(_, name)| !wanted.is_empty() && name.is_superset(&wanted));
    let (side, _) = matches.min_by_key(|(_, name)| name.len())?;
    Some(*side)
}

/// The player's moves of one kind.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct MoveGroup {
    name: String,
    games: u64,
    moves: u64,
    /// The mean over the games, each weighted by its moves in the group.
    accuracy: f64,
    inaccuracies: u64,
    mistakes: u64,
    blunders: u64,
}

impl MoveGroup {
    /// Sorts one game's `moves` into the groups that `name` gives them.
    fn split(moves: &[ScoredMove], name: impl Fn(usize) -> Option<String>) -> Vec<MoveGroup> {
        let mut by_name = BTreeMap::<String, Vec<&ScoredMove>>::new();
        for (name, scored) in moves.iter().filter_map(|it| Some((name(it.ply)?, it))) {
            by_name.entry(name).or_default().push(scored);
        }
        let group = |(name, moves): (String, Vec<&ScoredMove>)| {
            let count = |mark| {
                moves
                    .iter()
                    .filter(|it| it.verdict.mark == Some(mark))
                    .count() as u64
            };
            Some(MoveGroup {
                name,
                games: 1,
                moves: moves.len() as u64,
                accuracy: accuracy(moves.iter().map(|it| it.accuracy))?.into(),
                inaccuracies: count(Mark::Inaccuracy),
                mistakes: count(Mark::Mistake),
                blunders: count(Mark::Blunder),
            })
        };
        by_name.into_iter().filter_map(group).collect()
    }

    fn add(&mut self, other: &MoveGroup) {
        self.games += other.games;
        self.moves += other.moves;
        self.accuracy += (other.accuracy - self.accuracy) * other.moves as f64 / self.moves as f64;
        self.inaccuracies += other.inaccuracies;
        self.mistakes += other.mistakes;
        self.blunders += other.blunders;
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct WorstMove {
    /// From 1, in the output.
    game: usize,
    /// Of the position after it.
    ply: usize,
    /// With its number, as `23... Nf6`.
    san: String,
    mark: Mark,
    /// From 0 to 1.
    loss: f32,
    opponent: String,
}

/// Of one game, or of many.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PlayerSummary {
    /// As the games spell it.
    names: BTreeSet<String>,
    games: u64,
    by_colour: Vec<MoveGroup>,
    by_opening: Vec<MoveGroup>,
    by_phase: Vec<MoveGroup>,
    by_time_left: Vec<MoveGroup>,
    worst: Vec<WorstMove>,
}

impl PlayerSummary {
    pub fn of_game(parsed: &ParsedGame, review: &GameReview, side: Color) -> PlayerSummary {
        let game = parsed.game();
        let names = players(&parsed.pgn.tags);
        let position = |ply: usize| &game.frames()[ply].position;
        let mut moves = review.scored_moves(game);
        moves.retain(|it| it.side == side);
        let opening = format!("{}, as {}", opening(parsed), colour(side));
        let clocks = clocks::read(parsed);
        let time_left = |ply: usize| {
            let seconds = clocks[ply].before?;
            let (name, _) = TIMES_LEFT
                .into_iter()
                .find(|&(_, least)| seconds >= least)?;
            Some(name.into())
        };
        let worst = |scored: &ScoredMove| {
            let mark = scored.verdict.mark?;
            let mv = game.frames()[scored.ply + 1].last_move?;
            Some(WorstMove {
                game: 0,
                ply: scored.ply + 1,
                san: pgn::numbered(position(scored.ply), &[mv]).concat(),
                mark,
                loss: scored.verdict.loss / 100.0,
                opponent: names[!side].unwrap_or("?").into(),
            })
        };
        PlayerSummary {
            names: names[side].into_iter().map(Into::into).collect(),
            games: 1,
            by_colour: MoveGroup::split(&moves, |_| Some(colour(side).into())),
            by_opening: MoveGroup::split(&moves, |_| Some(opening.clone())),
            by_phase: MoveGroup::split(&moves, |ply| Some(phase(position(ply)).into())),
            by_time_left: MoveGroup::split(&moves, time_left),
            worst: moves.iter().filter_map(worst).collect(),
        }
    }

    /// Adds the summary of the output's game number `game`.
    pub fn add(&mut self, game: usize, other: &PlayerSummary) {
        self.names.extend(other.names.iter().cloned());
        self.games += other.games;
        merge(&mut self.by_colour, &other.by_colour, &COLOURS);
        merge(&mut self.by_opening, &other.by_opening, &[]);
        merge(&mut self.by_phase, &other.by_phase, &PHASES);
        merge(
            &mut self.by_time_left,
            &other.by_time_left,
            &TIMES_LEFT.map(|(name, _)| name),
        );
        let numbered = |it: &WorstMove| WorstMove { game, ..it.clone() };
        self.worst.extend(other.worst.iter().map(numbered));
        self.worst.sort_by(|a, b| b.loss.total_cmp(&a.loss));
        self.worst.truncate(WORST_MOVES);
    }
}

/// Keeps the groups in the `order` of their names, or else the most frequent first.
fn merge(groups: &mut Vec<MoveGroup>, others: &[MoveGroup], order: &[&str]) {
    for other in others {
        match groups.iter_mut().find(|group| group.name == other.name) {
            Some(group) => group.add(other),
            None => groups.push(other.clone()),
        }
    }
    groups.sort_by_key(|it| {
        (
            order.iter().position(|&name| name == it.name),
            Reverse(it.games),
        )
    });
}

fn colour(side: Color) -> &'static str {
    side.fold_wb(COLOURS[0], COLOURS[1])
}

/// By the pieces other than kings and pawns, and the number of the move.
fn phase(position: &Chess) -> &'static str {
    let board = position.board();
    match (board.occupied() & !board.kings() & !board.pawns()).count() {
        11.. if position.fullmoves().get() <= 12 => PHASES[0],
        7.. => PHASES[1],
        _ => PHASES[2],
    }
}

/// The family of the opening, as Lichess's or Chess.com's tags name it; else its code or first moves.
fn opening(parsed: &ParsedGame) -> String {
    let tag = |name| parsed.pgn.tag(name).filter(|it| !matches!(*it, "" | "?"));
    let game = parsed.game();
    if game.castling_mode().is_chess960() {
        "Chess960".into()
    } else if let Some(name) = tag("Opening") {
        name.split([':', ',']).next().unwrap_or(name).into()
    } else if let Some((_, name)) = tag("ECOUrl").and_then(|url| url.rsplit_once('/')) {
        let words = name.split('-').take_while(|word| !word.contains(['.']));
        let words: Vec<_> = words.collect();
        let last = words.iter().position(|word| FAMILY_WORDS.contains(word));
        words[..last.map_or(words.len(), |last| last + 1)].join(" ")
    } else if let Some(code) = tag("ECO") {
        code.into()
    } else if game.start() == &Chess::default() {
        let moves = game.frames()[1..].iter().map_while(|it| it.last_move);
        pgn::numbered(game.start(), &moves.take(2).collect::<Vec<_>>()).join(" ")
    } else {
        "From a position".into()
    }
}

/// Tables for a terminal.
impl Display for PlayerSummary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let plain = |text: &str| text.replace(char::is_control, " ");
        let names: Vec<_> = self.names.iter().map(|name| plain(name)).collect();
        writeln!(out, "player: {}; games: {}", names.join(", "), self.games)?;
        for (heading, groups) in [
            ("Colour", &self.by_colour),
            ("Opening", &self.by_opening),
            ("Phase", &self.by_phase),
            ("Time left", &self.by_time_left),
        ] {
            if !groups.is_empty() {
                writeln!(
                    out,
                    "\n{heading:<40} Games  Moves  Accuracy    ?!     ?    ??"
                )?;
            }
            for it in groups.iter().take(PRINTED_OPENINGS) {
                let name = plain(&it.name);
                write!(
                    out,
                    "{name:<40.40} {:>5} {:>6} {:>8.1}%",
                    it.games, it.moves, it.accuracy
                )?;
                writeln!(
                    out,
                    " {:>5} {:>5} {:>5}",
                    it.inaccuracies, it.mistakes, it.blunders
                )?;
            }
        }
        if !self.worst.is_empty() {
            writeln!(out, "\nWorst move        Loss  Game  Against")?;
        }
        for it in &self.worst {
            let san = format!("{}{}", it.san, it.mark.sign());
            let loss = 100.0 * it.loss;
            writeln!(
                out,
                "{san:<17} {loss:>4.0} {:>5}  {}",
                it.game,
                plain(&it.opponent)
            )?;
        }
        Ok(())
    }
}
