//! Saved trees.

use std::fs;
use std::path::Path;

use shakmaty::fen::Fen;
use shakmaty::{Color, EnPassantMode};
use tempfile::{TempDir, tempdir};

use super::*;
use crate::chess::read_openings;

fn network(sha256: &str) -> NetworkId {
    NetworkId {
        name: "free".into(),
        sha256: sha256.into(),
        heads: Default::default(),
    }
}

fn analyse(searcher: &mut Searcher, position: &str, visits: u64) -> Summary {
    let query = Query {
        reuse_tree: true,
        keep_all_trees: true,
        ..Query::new(SearchParams::default(), visits)
    };
    searcher.start(&game(position), query);
    search(&mut searcher.tree, visits);
    searcher.assert_sound();
    searcher.result(1)
}

/// A folder with the file `tree`, and the last of the analyses that it holds.
fn saved(analyses: &[(&str, u64)]) -> (TempDir, Summary) {
    let mut searcher = Searcher::new(32 << 20).unwrap();
    let summaries = analyses
        .iter()
        .map(|&(position, visits)| analyse(&mut searcher, position, visits));
    let last = Vec::from_iter(summaries).pop().unwrap();
    let folder = tempdir().unwrap();
    searcher
        .save(&folder.path().join("tree"), &network("a"))
        .unwrap();
    (folder, last)
}

fn load(path: &Path, bytes: usize) -> (Searcher, SavedTrees) {
    let mut searcher = Searcher::new(bytes).unwrap();
    let loaded = searcher.load(path, &network("a"), SearchParams::default());
    (searcher, loaded.unwrap().unwrap())
}

fn figures(summary: &Summary) -> Vec<(Move, u64, f32, Option<i32>)> {
    summary
        .moves
        .iter()
        .map(|it| (it.mv, it.visits, it.values.q, it.mate))
        .collect()
}

#[test]
fn a_loaded_tree_goes_on_with_its_visits_values_and_proofs() {
    for position in ["startpos moves e2e4", "6k1/8/5K2/8/8/8/8/R7 w - - 0 1"] {
        let (folder, before) = saved(&[("startpos moves d2d4", 700), (position, 5000)]);
        let (mut searcher, loaded) = load(&folder.path().join("tree"), 8 << 20);
        assert!(loaded.visits == 5700 && !loaded.is_pruned);
        let after = analyse(&mut searcher, position, 0);
        assert_eq!(figures(&after), figures(&before));
        assert_eq!(after.moves[0].pv[..3], before.moves[0].pv[..3]);
        assert_eq!(analyse(&mut searcher, position, 6000).new_visits, 1000);
        assert_eq!(analyse(&mut searcher, "startpos moves d2d4", 0).visits, 700);
    }
}

#[test]
fn a_position_is_found_as_moves_and_as_a_fen() {
    let fen = |game: &Game| Fen::from_position(game.position(), EnPassantMode::Legal).to_string();
    let moves = "startpos moves e2e4 e7e5";
    let bare = fen(&game(moves));
    for (searched, asked) in [(moves, &*bare), (&*bare, moves)] {
        let (folder, before) = saved(&[(searched, 5000)]);
        let path = folder.path().join("tree");
        assert_eq!(
            figures(&analyse(&mut load(&path, 8 << 20).0, asked, 0)),
            figures(&before)
        );

        let best = &before.moves[0];
        let mut later = game(moves);
        later.push(best.mv);
        assert!(analyse(&mut load(&path, 8 << 20).0, &fen(&later), 0).visits >= best.visits);
    }
    // Near the fifty-move limit, the same board is another position.
    let (folder, _) = saved(&[("7k/8/8/8/8/8/P7/KR6 w - - 0 120", 500)]);
    let (mut searcher, _) = load(&folder.path().join("tree"), 8 << 20);
    assert_eq!(
        analyse(&mut searcher, "7k/8/8/8/8/8/P7/KR6 w - - 99 120", 1).visits,
        1
    );
}

#[test]
fn a_tree_that_is_too_large_is_pruned_as_it_loads() {
    for position in ["startpos", "6k1/8/5K2/8/8/8/8/R7 b - - 0 1"] {
        let (folder, before) = saved(&[(position, 30_000)]);
        let (mut searcher, loaded) = load(&folder.path().join("tree"), 1 << 16);
        let after = analyse(&mut searcher, position, 0);
        assert!(loaded.is_pruned || after.moves[0].mate.is_some());
        assert_eq!(
            (after.visits, after.moves[0].mv),
            (30_000, before.moves[0].mv)
        );
        assert_eq!(analyse(&mut searcher, position, 31_000).new_visits, 1000);
    }
}

#[test]
fn a_file_is_copied_once_before_its_pruned_tree_replaces_it() {
    let (folder, _) = saved(&[("startpos", 10_000)]);
    let path = folder.path().join("tree");
    let whole = fs::read(&path).unwrap();
    for (copy, loads_first) in [("tree.unpruned-1", true), ("tree.unpruned-2", false)] {
        fs::write(&path, &whole).unwrap();
        let mut searcher = match loads_first {
            true => load(&path, 1 << 17).0,
            false => Searcher::new(1 << 17).unwrap(),
        };
        analyse(&mut searcher, "startpos moves a2a3", 10);
        assert!(searcher.save(&path, &network("a")).unwrap().is_pruned);
        assert!(!searcher.save(&path, &network("a")).unwrap().is_pruned);
        assert!(fs::read(&path).unwrap().len() < whole.len() / 2);
        assert!(fs::read(folder.path().join(copy)).unwrap() == whole);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
}

#[test]
fn a_full_hash_thins_the_trees_that_are_kept_and_drops_none() {
    let mut searcher = Searcher::new(1 << 19).unwrap();
    let deep = "startpos moves a2a3 h7h6";
    analyse(&mut searcher, "startpos", 2000);
    analyse(&mut searcher, "startpos moves a2a3", 500);
    analyse(&mut searcher, deep, 10_000);
    // This grafts that tree under moves with few visits.
    analyse(&mut searcher, "startpos", 10_000);
    analyse(&mut searcher, "7k/pp6/8/8/8/8/PP6/K7 w - - 0 1", 20_000);
    assert!(analyse(&mut searcher, deep, 0).visits >= 10_000);
    assert_eq!(analyse(&mut searcher, "startpos", 0).visits, 10_000);
}

#[test]
fn saving_keeps_what_the_file_held_even_from_a_full_hash() {
    let (folder, _) = saved(&[("startpos moves e2e4", 3000)]);
    let path = folder.path().join("tree");
    let mut searcher = Searcher::new(1 << 20).unwrap();
    analyse(&mut searcher, "startpos moves d2d4", 20_000);
    for _ in 0..2 {
        assert_eq!(searcher.save(&path, &network("a")).unwrap().visits, 23_000);
    }
    searcher.assert_sound();
    let (mut searcher, _) = load(&path, 8 << 20);
    assert_eq!(
        analyse(&mut searcher, "startpos moves e2e4", 0).visits,
        3000
    );
}

#[test]
fn a_file_that_does_not_fit_is_refused_and_left_as_it_is() {
    let (folder, _) = saved(&[("startpos", 300)]);
    let path = folder.path().join("tree");
    let good = fs::read(&path).unwrap();
    let changed = |at: usize| {
        let mut bytes = good.clone();
        bytes[at] ^= 2;
        bytes
    };
    let mut searcher = Searcher::new(1 << 20).unwrap();
    analyse(&mut searcher, "startpos moves e2e4", 100);
    for (bytes, sha256, cause) in [
        (
            good.clone(),
            "b",
            "the network free (SHA-256 a), not from free (SHA-256 b)",
        ),
        (b"1. e4 e5 *".to_vec(), "a", "no saved tree"),
        (changed(12), "a", "format 3"),
        (changed(good.len() / 2), "a", "damaged"),
        (changed(good.len() - 6), "a", "damaged"),
        (good[..good.len() - 1].to_vec(), "a", "damaged"),
        (good[..14].to_vec(), "a", "damaged"),
    ] {
        fs::write(&path, &bytes).unwrap();
        let loaded = searcher.load(&path, &network(sha256), SearchParams::default());
        for error in [
            loaded.unwrap_err(),
            searcher.save(&path, &network(sha256)).unwrap_err(),
        ] {
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
        assert!(fs::read(&path).unwrap() == bytes && searcher.visits() == 100);
    }
    fs::write(&path, good).unwrap();
    let error = searcher
        .load(&path, &network("a"), SearchParams::plain())
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("policy-temperature 1.5, not 1.359"),
        "{error}"
    );
    assert_eq!(
        (searcher.visits(), fs::read_dir(&folder).unwrap().count()),
        (100, 1)
    );
}

#[test]
fn a_tree_names_its_contempt_and_only_if_it_has_any() {
    let bold = contempt::favouring(Color::Black, "contempt", "200");
    let (folder, _) = saved(&[("startpos", 100)]);
    let [plain_path, bold_path] = ["tree", "bold"].map(|name| folder.path().join(name));
    let plain = fs::read(&plain_path).unwrap();
    assert!(!String::from_utf8_lossy(&plain).contains("contempt"));

    let mut searcher = Searcher::new(1 << 20).unwrap();
    searcher.start(&Game::default(), Query::new(bold, 100));
    search_with(&mut searcher.tree, 100, &bold);
    searcher.save(&bold_path, &network("a")).unwrap();
    let load = |path, params| Searcher::new(1 << 20)?.load(path, &network("a"), params);
    assert_eq!(load(&bold_path, bold).unwrap().unwrap().visits, 100);
    let for_white = contempt::favouring(Color::White, "contempt", "200");
    for (path, params, cause) in [
        (&plain_path, bold, "contempt unset, not 200"),
        (
            &bold_path,
            SearchParams::default(),
            "contempt 200, not unset",
        ),
        (&bold_path, for_white, "black_side_analysis, not white_side"),
    ] {
        let error = load(path, params).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

/// Saves a tree, replaces some text of its index, and returns the visits that then load.
fn visits_after_editing(edits: &[(&str, &str)]) -> u64 {
    let (folder, _) = saved(&[("startpos", 100)]);
    let path = folder.path().join("tree");
    let bytes = fs::read(&path).unwrap();
    let (body, trailer) = bytes.split_at(bytes.len() - 12);
    let index_bytes = u64::from_le_bytes(trailer[..8].try_into().unwrap());
    let (nodes, index) = body.split_at(body.len() - index_bytes as usize);
    let mut index = String::from_utf8_lossy(index).into_owned();
    for (old, new) in edits {
        assert!(index.contains(old), "{index}");
        index = index.replace(old, new);
    }
    let mut bytes = [nodes, index.as_bytes(), &(index.len() as u64).to_le_bytes()].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    fs::write(&path, bytes).unwrap();
    load(&path, 1 << 20).1.visits
}

#[test]
fn a_tree_whose_contempt_only_lowered_draws_opens_as_one_without() {
    let named = r#""settings":{"contempt":"200","odds-play":"false","contempt-mode":"black_side_analysis","#;
    assert_eq!(visits_after_editing(&[(r#""settings":{"#, named)]), 100);
}

#[test]
fn a_tree_opens_after_the_search_is_tuned_or_gains_a_parameter() {
    let edits = [
        (r#""cpuct":"0.95""#, r#""cpuct":"1.35""#),
        (r#""history-weight":"6","#, ""),
    ];
    assert_eq!(visits_after_editing(&edits), 100);
}

#[test]
fn the_pgn_has_scores_without_contempt() {
    for side in Color::ALL {
        for (flag, value) in [("contempt", "800"), ("odds-play", "true")] {
            let params = contempt::favouring(side, flag, value);
            let mut searcher = Searcher::new(1 << 20).unwrap();
            searcher.start(&Game::default(), Query::new(params, 300));
            search_with(&mut searcher.tree, 300, &params);
            let folder = tempdir().unwrap();
            let path = folder.path().join("tree");
            searcher.save(&path, &network("a")).unwrap();
            let pgn = TreeFile::open(&path).unwrap().into_pgn(Some(5)).unwrap();
            let is_level = |rest: &str| rest.trim_start_matches([' ', '\n', '-']).starts_with("0.");
            let scores = Vec::from_iter(pgn.split("[%eval").skip(1));
            assert!(
                scores.len() > 2 && scores.into_iter().all(is_level),
                "{pgn}"
            );
        }
    }
}

#[test]
fn the_pgn_has_the_best_line_and_every_move_with_enough_visits() {
    let (folder, summary) = saved(&[("startpos moves e2e4", 5000)]);
    let pgn = |least| {
        TreeFile::open(&folder.path().join("tree"))
            .unwrap()
            .into_pgn(Some(least))
    };
    let text = pgn(30).unwrap();
    let line: Vec<_> = read_openings(text.as_bytes())[0]
        .game()
        .moves()
        .skip(1)
        .collect();
    assert!(
        line.len() > 1 && summary.moves[0].pv.starts_with(&line),
        "{text}"
    );
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for line in &summary.moves {
        assert_eq!(
            words.contains(&format!("] {} visits", line.visits)),
            line.visits >= 30,
            "{text}"
        );
    }
    assert!(pgn(10_000).unwrap_err().to_string().contains("has 5000"));
}
