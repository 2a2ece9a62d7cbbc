//! How long the engine thinks, and which move it then plays.

use std::cmp::Ordering::{Greater, Less};
use std::collections::HashSet;
use std::io;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use shakmaty_syzygy::filesystem::{Filesystem, OsFilesystem, RandomAccessFile};

use super::*;
use crate::chess::Tablebases;
use crate::util::testing::shared;

impl Harness {
    pub(super) fn summary(&mut self, visits: u64) -> Summary {
        self.go(&Game::default(), nodes(visits));
        self.wait(Harness::has_answered);
        self.answer().report.summary.unwrap()
    }
}

/// A choice between two moves, of which the best has `share` percent of the visits.
fn contest(share: u64, deviation: f32, q: f32) -> Summary {
    let mut summary = Harness::new(Machine::default()).summary(10);
    summary.moves.truncate(2);
    (summary.visits, summary.new_visits, summary.deviation) = (1_000, 1_000, deviation);
    (summary.moves[0].visits, summary.moves[1].visits) = (10 * share, 1_000 - 10 * share);
    summary.moves[0].values.q = q;
    summary
}

/// The milliseconds until the move, for a search that starts at a value of 0 and then stands so.
fn time_taken(summary: Summary, limits: Limits, options: &Options) -> u64 {
    let request = GoRequest {
        game: Some(Game::default()),
        limits,
        all_lines: false,
    };
    let start = Instant::now();
    let mut active = ActiveSearch::new(request, options, start, &mut Vec::new());
    active.started(context::StopGuard::detached(), start);
    active.update(contest(50, 0.0, 0.0));
    active.update(summary);
    let is_due = |&time: &u64| active.is_due(start + Duration::from_millis(time));
    (0..).find(is_due).unwrap()
}

#[test]
fn time_goes_to_the_unsettled_choices() {
    let options = Options::default();
    let times = [
        (95, 0.1, 0.0),
        (55, 0.1, 0.0),
        (55, 0.2, 0.0),
        (55, 0.2, -0.1),
    ]
    .map(|(share, deviation, q)| {
        time_taken(contest(share, deviation, q), clock(60_000, 600), &options)
    });
    assert!(times.is_sorted_by(|a, b| 5 * a < 4 * b), "{times:?}");
    assert!(times[0] > 500 && times[3] < 10_000, "{times:?}");

    let [unpruned, pruned] = ["0", "1.33"].map(|factor| {
        let mut options = Options::default();
        options.set("SmartPruningFactor", factor).unwrap();
        time_taken(contest(95, 0.1, 0.0), clock(60_000, 600), &options)
    });
    assert!(unpruned > 2 * pruned && (pruned..unpruned).contains(&times[0]));
    assert_eq!(
        time_taken(contest(95, 0.0, 0.0), move_time(700), &options),
        700
    );
}

#[test]
fn a_search_stops_early_once_its_lead_cannot_be_caught() {
    let stops = |share, spent, factor| {
        let [spent, left] = [spent, 1_000].map(Duration::from_millis);
        clock::can_stop_early(&contest(share, 0.0, 0.0), spent, left, factor)
    };
    assert!(stops(90, 1_000, 1.33) && !stops(85, 1_000, 1.33));
    assert!(!stops(100, 1_000, 0.0) && !stops(100, 100, 1_000.0));
}

#[test]
fn the_hardest_choice_before_the_control_leaves_the_overhead() {
    let mut limits = clock(1_000, 0);
    limits.clock.as_mut().unwrap().moves_to_go = NonZeroU32::new(1);
    let time = time_taken(contest(50, 1.0, -0.5), limits, &Options::default());
    assert!((700..=980).contains(&time), "{time}");
}

#[test]
fn a_random_choice_gives_up_no_more_than_the_cutoff() {
    let mut summary = Harness::new(Machine::default()).summary(300);
    for (rank, line) in summary.moves.iter_mut().enumerate() {
        (line.visits, line.values.q) = (100, 0.2 - 0.03 * rank as f32);
    }
    let mut options = Options::default();
    options.set("TempValueCutoff", "4").unwrap();
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let draw = |_| options.temperature.draw(&summary, 1.0, &mut rng);
    let within = summary.moves[..3].iter().map(|line| line.mv);
    assert_eq!((0..200).map(draw).collect::<HashSet<_>>(), within.collect());
}

#[test]
fn an_offset_on_the_visits_neither_misses_a_win_nor_walks_into_a_loss() {
    let mut options = Options::default();
    options.set("TempVisitOffset", "-10").unwrap();
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    for proofs in [(Some(Greater), None), (None, Some(Less))] {
        let mut summary = contest(1, 0.0, 0.0);
        (summary.moves[0].proven, summary.moves[1].proven) = proofs;
        let drawn = options.temperature.draw(&summary, 1.0, &mut rng);
        assert_eq!(drawn, summary.moves[0].mv);
    }
}

/// A disk that opens no file while the test runs.
struct StalledDisk(Arc<Machine>);

impl Filesystem for StalledDisk {
    fn regular_file_size(&self, path: &Path) -> io::Result<u64> {
        OsFilesystem::new().regular_file_size(path)
    }

    fn read_dir(&self, path: &Path) -> io::Result<Vec<PathBuf>> {
        OsFilesystem::new().read_dir(path)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn RandomAccessFile>> {
        self.0.sleep_until(NEVER);
        OsFilesystem::new().open(path)
    }
}

#[test]
fn tables_on_a_stalled_disk_cost_no_flag() {
    let Some(folder) = shared("data/syzygy") else {
        return;
    };
    let mut harness = Harness::new(Machine::default());
    let disk = Arc::new(StalledDisk(harness.machine.clone()));
    harness.engine.tables = TablebaseLoader::holding(Tablebases::open_on(disk, folder.as_os_str()));

    // The root does without them, and is searched.
    let in_tables = parse::game("8/8/8/4k3/8/8/8/KQ6 w", Castling::Standard).unwrap();
    harness.go(&in_tables, clock(1_000, 0));
    harness.wait_for_visits(100);
    harness.pass(250);
    assert_eq!(harness.answer().report.summary.unwrap().table_hits, 0);

    // Here the search itself stalls, at the capture.
    let near_tables = "8/8/8/4k3/8/8/pp6/KQ6 w";
    harness.go(
        &parse::game(near_tables, Castling::Standard).unwrap(),
        clock(1_000, 0),
    );
    harness.wait_for_visits(1);
    harness.pass(500);
    assert!(harness.answer().best.is_some());
}
