//! The games or positions of a file, as they are to be analysed.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use encoding_rs::Encoding;

use super::parsed_game::ParsedGame;
use super::player;
use super::suite::SuiteScore;
use crate::chess::pgn::Fault;
use crate::chess::pgn::tags::{commonest, players};
use crate::chess::{Entry, Found, GamesFile};
use crate::util::{small_file, text, unpack};

/// Games that are read while others are searched.
const READ_AHEAD: usize = 64;
/// The most names that are counted, to be suggested if a player has no game.
const COUNTED_NAMES: usize = 10_000;

/// One game or position of a file.
pub struct InputEntry {
    /// The file, or the member of an archive.
    pub file: Arc<str>,
    pub first_line: usize,
    pub last_line: usize,
    /// As the file has it.
    pub text: String,
    pub is_pgn: bool,
    pub content: Content,
}

pub enum Content {
    Game(Box<ParsedGame>),
    /// With the tags that could be read.
    Broken(Fault, Vec<(String, String)>),
    /// Comments after the last game.
    Comments,
}

impl InputEntry {
    pub fn new(file: Arc<str>, entry: Entry) -> InputEntry {
        match entry {
            Entry::Pgn(entry) => InputEntry {
                file,
                first_line: entry.first_line,
                last_line: entry.last_line,
                text: entry.text,
                is_pgn: true,
                content: match entry.game {
                    Some(Ok((pgn, annotations))) => {
                        let warning = entry.flaws.bad_move.or(entry.flaws.result);
                        Content::Game(Box::new(ParsedGame::new(pgn, annotations, warning)))
                    }
                    Some(Err(fault)) => Content::Broken(fault, entry.tags_of_broken_game),
                    None => Content::Comments,
                },
            },
            Entry::Position(line) => InputEntry {
                file,
                first_line: line.number,
                last_line: line.number,
                content: match ParsedGame::of_position(&line.text) {
                    Ok(parsed) => Content::Game(Box::new(parsed)),
                    Err(cause) => {
                        let line = line.number;
                        Content::Broken(Fault { line, cause }, Vec::new())
                    }
                },
                text: line.text,
                is_pgn: false,
            },
        }
    }

    pub fn parsed(&self) -> Option<&ParsedGame> {
        match &self.content {
            Content::Game(parsed) => Some(parsed),
            Content::Broken(..) | Content::Comments => None,
        }
    }

    pub fn tags(&self) -> &[(String, String)] {
        match &self.content {
            Content::Game(parsed) => &parsed.pgn.tags,
            Content::Broken(_, tags) => tags,
            Content::Comments => &[],
        }
    }

    /// Names and comments are written out again, so they must not have been garbled.
    fn check_utf8(self) -> Result<InputEntry> {
        let Some((_, after)) = self.text.split_once(char::REPLACEMENT_CHARACTER) else {
            return Ok(self);
        };
        let later_lines = after.trim_end().matches('\n').count();
        let line = self.last_line.saturating_sub(later_lines);
        bail!(
            "{} is not UTF-8 near line {line}; name its encoding, such as --encoding latin1 \
             (Western Europe), windows-1250 (Central Europe) or windows-1251 (Cyrillic)",
            self.file
        )
    }
}

/// A file that is known to have something to analyse.
pub struct AnalysisInput {
    pub(super) name: String,
    pub(super) is_pgn: bool,
    /// Whether it is one position, which is no test.
    pub(super) is_single_position: bool,
    pub(super) player: Option<String>,
    /// A failure to read is the last item.
    pub(super) entries: Box<dyn Iterator<Item = Result<InputEntry>>>,
}

impl AnalysisInput {
    /// With a `player`, the games of others are left out. `note` hears of the members of an
    /// archive that hold no games.
    pub fn open(
        path: &Path,
        encoding: Option<&'static Encoding>,
        player: Option<String>,
        note: fn(String),
    ) -> Result<AnalysisInput> {
        let file = GamesFile::open(path)?;
        let name = file.name.clone();
        let mut member = Arc::from("");
        let entries = file.read_ahead(encoding, READ_AHEAD, move |found| {
            match found {
                Found::Entry(entry) => return Some(InputEntry::new(Arc::clone(&member), entry)),
                Found::File(name) => member = name.into(),
                Found::Skipped(line) => note(line),
            }
            None
        });
        let entries = entries.into_iter().map(move |entry| match encoding {
            Some(_) => entry,
            None => entry?.check_utf8(),
        });
        AnalysisInput::new(name, entries, player)
    }

    /// The lines of a plain file, which are quick to count.
    pub fn count_lines(path: &Path, encoding: Option<&'static Encoding>) -> Option<u64> {
        let is_plain = path.is_file() && !unpack::is_packed(&small_file::read(path, 512).ok()?);
        let file = is_plain.then(|| File::open(path))?.ok()?;
        Some(text::lines(file, encoding).count() as u64)
    }

    fn new(
        name: String,
        mut entries: impl Iterator<Item = Result<InputEntry>> + 'static,
        player: Option<String>,
    ) -> Result<AnalysisInput> {
        let wanted = player.clone();
        let is_wanted = move |entry: &InputEntry| {
            wanted
                .as_deref()
                .is_none_or(|name| player::side(name, entry.tags()).is_some())
        };
        let mut other_players = BTreeMap::<String, u64>::new();
        let first = loop {
            match (entries.next().transpose()?, &player) {
                (Some(entry), _) if is_wanted(&entry) => break entry,
                (Some(entry), _) if other_players.len() < COUNTED_NAMES => {
                    for name in players(entry.tags()).into_iter().flatten() {
                        *other_players.entry(name.into()).or_default() += 1;
                    }
                }
                (Some(_), _) => {}
                (None, Some(player)) if other_players.is_empty() => {
                    bail!("{name} has no game of {player}")
                }
                (None, Some(player)) => bail!(
                    "{name} has no game of {player}; those with the most games are {}",
                    commonest(Vec::from_iter(other_players).iter())
                ),
                (None, None) => bail!("{name} has no games or positions"),
            }
        };
        let rest = entries.filter(move |entry| entry.as_ref().map_or(true, &is_wanted));
        let mut rest = rest.peekable();
        let test = first.parsed().and_then(|parsed| parsed.test.as_ref());
        Ok(AnalysisInput {
            name,
            is_pgn: first.is_pgn,
            is_single_position: test.is_some_and(|test| SuiteScore::possible(test).is_empty())
                && rest.peek().is_none(),
            player,
            entries: Box::new([Ok(first)].into_iter().chain(rest)),
        })
    }
}
