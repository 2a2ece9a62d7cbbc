//! Syzygy tablebases. A missing or damaged table costs its answers and one warning, and no more.

use std::cmp::{Ordering, Reverse};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{env, io, mem};

use shakmaty::{Chess, Move, Position};
use shakmaty_syzygy::filesystem::{Filesystem, OsFilesystem};
use shakmaty_syzygy::{
    AmbiguousWdl, Dtz, MaybeRounded, Metric, ProbeError, SyzygyError, Tablebase, Wdl,
};

use super::table_files::TableFiles;
use super::{Ending, Game};
use crate::util::sync::lock;

/// The result of best play under the fifty-move rule, as compared with a draw.
fn result(wdl: AmbiguousWdl) -> Ordering {
    match wdl {
        AmbiguousWdl::Win | AmbiguousWdl::MaybeWin => Ordering::Greater,
        AmbiguousWdl::Loss | AmbiguousWdl::MaybeLoss => Ordering::Less,
        _ => Ordering::Equal,
    }
}

/// What the tables say about the moves of a position.
#[derive(Clone, Debug, PartialEq)]
pub struct Ranking {
    /// For the side to move, as compared with a draw.
    pub result: Ordering,
    /// The moves that keep the result.
    pub moves: Vec<Move>,
    /// Those among them that come soonest to a winning capture, pawn move or mate. It is empty if
    /// there is nothing to win, or no DTZ table to tell.
    pub quickest: Vec<Move>,
    /// The moves that are not among `moves`, with their results, best first.
    pub others: Vec<(Move, Ordering)>,
}

/// One move's worth to the side that plays it.
struct MoveProbe {
    wdl: AmbiguousWdl,
    /// The plies to the next capture, pawn move or mate, if they are known.
    plies: Option<u32>,
}

#[derive(Default)]
struct Warnings {
    given: HashSet<String>,
    unread: Vec<String>,
}

pub struct Tablebases {
    tables: Tablebase<Chess>,
    files: Arc<TableFiles>,
    wdl_files: usize,
    dtz_files: usize,
    warnings: Mutex<Warnings>,
}

impl Tablebases {
    /// Lists the tables in `folders`, which are joined as in `PATH`. Files are read when probed.
    pub fn open(folders: &OsStr) -> Tablebases {
        Tablebases::open_on(Arc::new(OsFilesystem::new()), folders)
    }

    pub fn open_on(files: Arc<dyn Filesystem>, folders: &OsStr) -> Tablebases {
        let files = Arc::new(TableFiles::new(files));
        let mut all = Tablebases {
            files: files.clone(),
            tables: Tablebase::with_filesystem(files.clone()),
            wdl_files: 0,
            dtz_files: 0,
            warnings: Mutex::default(),
        };
        for folder in env::split_paths(folders).filter(|folder| !folder.as_os_str().is_empty()) {
            let before = all.wdl_files + all.dtz_files;
            let name = folder.display();
            match files.read_dir(&folder) {
                Ok(paths) => {
                    paths.iter().for_each(|path| all.add(path));
                    if all.wdl_files + all.dtz_files == before {
                        all.warn(format!("there are no tablebases in {name}"));
                    }
                }
                Err(error) => all.warn(format!("cannot read tablebases in {name}: {error}")),
            }
        }
        match (all.wdl_files, all.dtz_files) {
            (1.., 0) => all.warn("there are no DTZ tables (.rtbz), so a win may take long".into()),
            (0, 1..) => all.warn("DTZ tables are of no use without WDL tables (.rtbw)".into()),
            _ => {}
        }
        all
    }

    fn add(&mut self, path: &Path) {
        match self.tables.add_file(path) {
            Ok(()) if path.extension() == Some("rtbw".as_ref()) => self.wdl_files += 1,
            Ok(()) => self.dtz_files += 1,
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
            Err(error) => self.warn(format!("the table {} is damaged: {error}", path.display())),
        }
    }

    /// Says what was found, if anything was.
    pub fn description(&self) -> Option<String> {
        let (wdl, dtz, pieces) = (self.wdl_files, self.dtz_files, self.tables.max_pieces());
        (wdl > 0).then(|| format!("{wdl} WDL and {dtz} DTZ tables of up to {pieces} pieces"))
    }

    /// Grows when a table that has given answers turns out to be damaged.
    pub fn dropped(&self) -> usize {
        self.files.dropped()
    }

    /// The warnings since the last call. None comes twice.
    pub fn take_warnings(&self) -> Vec<String> {
        mem::take(&mut self.warnings().unread)
    }

    /// Whether a position may be in the tables.
    #[inline]
    pub fn covers(&self, position: &Chess) -> bool {
        position.board().occupied().count() <= self.tables.max_pieces() && !position.castles().any()
    }

    /// For a search's leaves. Only a position just after a capture or pawn move has an answer that
    /// does not hang on the fifty-move count; any other costs one comparison. This may wait for a
    /// disk.
    #[inline]
    pub fn probe(&self, position: &Chess) -> Option<Ordering> {
        if position.halfmoves() > 0 || !self.covers(position) {
            return None;
        }
        self.wdl(position).map(|wdl| result(wdl.into()))
    }

    /// Picks from `moves`, which are legal at the end of `game`, if the tables know them all.
    pub fn rank(&self, game: &Game, moves: &[Move]) -> Option<Ranking> {
        if !self.covers(game.position()) {
            return None;
        }
        let mut game = game.clone();
        let mut probe = |&m| Some((m, game.after(m, |game| self.probe_last_move(game))?));
        let mut probes: Vec<_> = moves.iter().map(&mut probe).collect::<Option<_>>()?;
        let best = probes.iter().map(|(_, probed)| probed.wdl).max()?;
        let mut others: Vec<_> = probes.iter().map(|(m, it)| (*m, result(it.wdl))).collect();
        others.sort_by_key(|&(_, result)| Reverse(result));
        probes.retain(|(_, probed)| probed.wdl == best);

        let plies: Option<Vec<_>> = probes.iter().map(|(_, probed)| probed.plies).collect();
        let least = plies
            .filter(|_| best > AmbiguousWdl::Draw)
            .and_then(|plies| plies.into_iter().min());
        let quickest: Vec<_> = probes
            .iter()
            .filter(|(_, probed)| least.is_some() && probed.plies == least)
            .map(|&(m, _)| m)
            .collect();
        // Once a position has come twice, any detour may lead to its third time.
        let reversible = game.position().halfmoves() as usize + 1;
        let mut recent = game.frames().iter().rev().take(reversible);
        let moves: Vec<_> = if !quickest.is_empty() && recent.any(|frame| frame.repetitions > 0) {
            quickest.clone()
        } else {
            probes.iter().map(|&(m, _)| m).collect()
        };
        others.retain(|(m, _)| !moves.contains(m));
        Some(Ranking {
            result: result(best),
            moves,
            quickest,
            others,
        })
    }

    /// Of the last move of `game`.
    fn probe_last_move(&self, game: &mut Game) -> Option<MoveProbe> {
        let can_repeat = game.can_repeat();
        let after = game.position();
        let (wdl, plies) = match game.ending(&after.legal_moves()) {
            Some(Ending::Checkmate) => (AmbiguousWdl::Win, Some(0)),
            Some(_) => (AmbiguousWdl::Draw, Some(0)),
            None if after.halfmoves() == 0 => ((-self.wdl(after)?).into(), Some(1)),
            None => match self.dtz(after) {
                Some(dtz) => (
                    -AmbiguousWdl::from_dtz_and_halfmoves(dtz, after.halfmoves()),
                    Some(dtz.ignore_rounding().0.unsigned_abs() + 1),
                ),
                None => ((-self.wdl(after)?).into(), None),
            },
        };
        let wdl = match can_repeat {
            true => wdl.min(AmbiguousWdl::Draw),
            false => wdl,
        };
        Some(MoveProbe { wdl, plies })
    }

    fn wdl(&self, position: &Chess) -> Option<Wdl> {
        self.or_warn(self.tables.probe_wdl_after_zeroing(position))
    }

    fn dtz(&self, position: &Chess) -> Option<MaybeRounded<Dtz>> {
        (self.dtz_files > 0).then(|| self.or_warn(self.tables.probe_dtz(position)))?
    }

    fn or_warn<T>(&self, answer: Result<T, SyzygyError>) -> Option<T> {
        let name = |metric, material| {
            let metric = format!("{metric}").to_uppercase();
            format!("the {metric} table {material}")
        };
        self.warn(match answer {
            Ok(answer) => return Some(answer),
            Err(SyzygyError::Castling | SyzygyError::TooManyPieces) => return None,
            Err(SyzygyError::MissingTable { metric, material }) => {
                format!("{} is missing", name(metric, material))
            }
            Err(SyzygyError::ProbeFailed {
                metric,
                material,
                error,
            }) => match *error {
                ProbeError::Read { error } if error.kind() == io::ErrorKind::InvalidData => {
                    format!("{} {error}", name(metric, material))
                }
                ProbeError::Read { error } => {
                    format!("cannot read {}: {error}", name(metric, material))
                }
                _ => {
                    let extension = if metric == Metric::Wdl {
                        "rtbw"
                    } else {
                        "rtbz"
                    };
                    self.files.drop_table(&format!("{material}.{extension}"));
                    format!("{} is damaged", name(metric, material))
                }
            },
        });
        None
    }

    fn warn(&self, text: String) {
        let mut warnings = self.warnings();
        if warnings.given.insert(text.clone()) {
            warnings.unread.push(text);
        }
    }

    fn warnings(&self) -> MutexGuard<'_, Warnings> {
        lock(&self.warnings)
    }
}

#[cfg(test)]
mod tests {
    use shakmaty::Square;

    use super::*;
    use crate::chess::tests::game;
    use crate::util::testing::shared;

    fn rank(tables: &Tablebases, line: &str) -> Ranking {
        let game = game(line);
        tables.rank(&game, &game.position().legal_moves()).unwrap()
    }

    #[test]
    fn the_root_minds_the_fifty_move_count_and_repetitions() {
        let Some(folder) = shared("data/syzygy") else {
            return;
        };
        let tables = Tablebases::open(folder.as_os_str());
        let rook = "8/8/8/4k3/8/8/8/KR6 w - -";
        let fresh = rank(&tables, &format!("{rook} 0 1"));
        assert!(fresh.result.is_gt() && fresh.quickest.len() < fresh.moves.len());
        assert!(rank(&tables, &format!("{rook} 90 80")).result.is_eq());
        let again = rank(
            &tables,
            &format!("fen {rook} 0 1 moves a1a2 e5e4 a2a1 e4e5"),
        );
        assert_eq!(again.moves, fresh.quickest);
        let trap = "fen 8/4k3/7R/8/3K4/8/8/8 w - - 0 2 moves h6h1 e7d6 h1h6 d6e7 h6h1 e7d6";
        let wary = rank(&tables, trap);
        assert!(wary.result.is_gt() && wary.moves.iter().all(|m| m.to() != Square::H6));

        let last_chance = rank(&tables, "7k/8/8/8/8/8/P7/KR6 w - - 99 120");
        assert!(last_chance.moves.len() == 2 && last_chance.moves.iter().all(|m| m.is_zeroing()));
        let mate = rank(&tables, "7k/8/6K1/8/8/8/8/R7 w - - 99 120");
        assert!(mate.result.is_gt() && mate.moves.len() == 1);
        assert_eq!(tables.take_warnings(), [""; 0]);
    }

    #[test]
    fn a_half_downloaded_table_is_never_trusted() {
        let Some(whole) = shared("data/syzygy") else {
            return;
        };
        let (folder, name) = (tempfile::tempdir().unwrap(), "KRvKP.rtbw");
        let mut bytes = std::fs::read(whole.join(name)).unwrap();
        let half = bytes.len() / 2;
        bytes[half..].fill(0);
        std::fs::write(folder.path().join(name), bytes).unwrap();
        let tables = Tablebases::open(&env::join_paths([&whole, folder.path()]).unwrap());
        for file in ["p7", "1p6", "2p5", "3p4"] {
            let game = game(&format!("7k/8/8/{file}/8/8/8/K5R1 w - - 0 1"));
            assert_eq!(tables.probe(game.position()), None);
        }
        let warnings = tables.take_warnings();
        assert!(matches!(&warnings[..], [one] if one.contains("KRvKP is unfinished")));
    }

    #[test]
    fn leaves_are_probed_only_where_the_answer_is_exact() {
        let Some(folder) = shared("data/syzygy") else {
            return;
        };
        let tables = Tablebases::open(folder.as_os_str());
        for (fen, expected) in [
            ("8/8/8/4k3/8/8/8/KR6 b - - 0 1", Some(Ordering::Less)),
            ("k7/8/8/8/8/8/P7/K7 w - - 0 1", Some(Ordering::Equal)),
            ("8/8/8/4k3/8/8/8/KR6 w - - 1 1", None),
            ("4k3/8/8/8/8/8/8/4K2R w K - 0 1", None),
        ] {
            assert_eq!(tables.probe(game(fen).position()), expected, "{fen}");
        }
    }
}
