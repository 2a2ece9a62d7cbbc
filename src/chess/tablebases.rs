//! Syzygy tablebases. A missing or damaged table costs its answers and one warning, and no more.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{env, io, mem};

use shakmaty::{Chess, Move, Position};
use shakmaty_syzygy::filesystem::{Filesystem, OsFilesystem};
use shakmaty_syzygy::{AmbiguousWdl, Dtz, MaybeRounded, ProbeError, SyzygyError, Tablebase, Wdl};

use super::{Ending, Game};

/// The result of best play for the side to move, under the fifty-move rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TableResult {
    Loss,
    Draw,
    Win,
}

impl TableResult {
    fn of(wdl: AmbiguousWdl) -> TableResult {
        match wdl {
            AmbiguousWdl::Win | AmbiguousWdl::MaybeWin => TableResult::Win,
            AmbiguousWdl::Loss | AmbiguousWdl::MaybeLoss => TableResult::Loss,
            _ => TableResult::Draw,
        }
    }
}

/// What the tables say about the moves of a position.
#[derive(Clone, Debug, PartialEq)]
pub struct Ranking {
    pub result: TableResult,
    /// The moves that keep the result.
    pub moves: Vec<Move>,
    /// Those among them that come soonest to a winning capture, pawn move or mate. It is empty if
    /// there is nothing to win, or no DTZ table to tell.
    pub quickest: Vec<Move>,
}

/// One move's worth to the side that plays it.
struct Grade {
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
    wdl_files: usize,
    dtz_files: usize,
    hits: AtomicU64,
    warnings: Mutex<Warnings>,
}

impl Tablebases {
    /// Lists the tables in `folders`, which are joined as in `PATH`. Files are read when probed.
    pub fn open(folders: &OsStr) -> Tablebases {
        Tablebases::open_on(Arc::new(OsFilesystem::new()), folders)
    }

    pub fn open_on(files: Arc<dyn Filesystem>, folders: &OsStr) -> Tablebases {
        let mut all = Tablebases {
            tables: Tablebase::with_filesystem(files.clone()),
            wdl_files: 0,
            dtz_files: 0,
            hits: AtomicU64::new(0),
            warnings: Mutex::default(),
        };
        for folder in env::split_paths(folders).filter(|folder| !folder.as_os_str().is_empty()) {
            let (before, name) = (all.wdl_files + all.dtz_files, folder.display());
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

    /// The number of positions looked up so far.
    pub fn hits(&self) -> u64 {
        self.hits.load(Relaxed)
    }

    /// The warnings since the last call. None comes twice.
    pub fn take_warnings(&self) -> Vec<String> {
        mem::take(&mut self.warnings().unread)
    }

    #[inline]
    fn covers(&self, position: &Chess) -> bool {
        position.board().occupied().count() <= self.tables.max_pieces() && !position.castles().any()
    }

    /// For a search's leaves. Only a position just after a capture or pawn move has an answer that
    /// does not hang on the fifty-move count; any other costs one comparison. This may wait for a
    /// disk.
    #[inline]
    pub fn probe(&self, position: &Chess) -> Option<TableResult> {
        if position.halfmoves() > 0 || !self.covers(position) {
            return None;
        }
        let wdl = self.wdl(position)?;
        self.hits.fetch_add(1, Relaxed);
        Some(TableResult::of(wdl.into()))
    }

    /// Picks from `moves`, which are legal at the end of `game`, if the tables know them all.
    pub fn rank(&self, game: &Game, moves: &[Move]) -> Option<Ranking> {
        if !self.covers(game.position()) {
            return None;
        }
        let mut game = game.clone();
        let mut grade = |&m| {
            game.push(m);
            let grade = self.grade(&game);
            game.truncate(game.plies() - 1);
            Some((m, grade?))
        };
        let mut grades: Vec<_> = moves.iter().map(&mut grade).collect::<Option<_>>()?;
        self.hits.fetch_add(grades.len() as u64, Relaxed);
        let best = grades.iter().map(|(_, grade)| grade.wdl).max()?;
        grades.retain(|(_, grade)| grade.wdl == best);

        let plies: Option<Vec<_>> = grades.iter().map(|(_, grade)| grade.plies).collect();
        let least = plies
            .filter(|_| best > AmbiguousWdl::Draw)
            .and_then(|plies| plies.into_iter().min());
        let quickest: Vec<_> = grades
            .iter()
            .filter(|(_, grade)| least.is_some() && grade.plies == least)
            .map(|&(m, _)| m)
            .collect();
        // Once a position has come twice, any detour may lead to its third time.
        let reversible = game.position().halfmoves() as usize + 1;
        let mut recent = game.frames().iter().rev().take(reversible);
        let moves = if !quickest.is_empty() && recent.any(|frame| frame.repetitions > 0) {
            quickest.clone()
        } else {
            grades.iter().map(|&(m, _)| m).collect()
        };
        Some(Ranking {
            result: TableResult::of(best),
            moves,
            quickest,
        })
    }

    /// Of the last move of `game`.
    fn grade(&self, game: &Game) -> Option<Grade> {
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
        Some(Grade { wdl, plies })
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
                ProbeError::Read { error } => {
                    format!("cannot read {}: {error}", name(metric, material))
                }
                _ => format!("{} is damaged", name(metric, material)),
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
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
