//! A saved tree as PGN, with variations and scores.

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use shakmaty::fen::Fen;
use shakmaty::{Chess, EnPassantMode, Position};

use super::file::{TreeFile, size_class};
use super::node::{Edge, Estimate};
use super::pool::NodePool;
use super::puct::Puct;
use super::retained::RetainedTrees;
use super::{Contempt, SearchParams, Tree, rank};
use crate::backend::Values;
use crate::chess::Game;
use crate::chess::pgn::{Annotated, Annotations, Notes, PgnGame, variation_words};
use crate::eval::score::Scale;
use crate::util::sync::spin_lock;
use crate::util::text::counted;

/// Unless told otherwise, a move is shown if it has one part in this many of the largest tree's visits.
const DEFAULT_SHARE: u64 = 1000;

impl TreeFile {
    /// A game for each tree, largest first, with the moves that have `least_visits`.
    pub fn into_pgn(self, least_visits: Option<u64>) -> Result<String> {
        let most = self.visits().max().unwrap_or(0);
        let least_visits = least_visits.unwrap_or(most / DEFAULT_SHARE).max(1);
        let class = size_class(least_visits) - 1;
        let annotator = format!("Ouzel with {}", self.network().name);
        let mut tree = Tree::new((1 << 20) + 2 * self.bytes_from(class) as usize)?;
        let contempt = self.contempt;
        tree.load(self, class)?;
        let pruner = spin_lock(&tree.pruner);
        let exporter = Exporter {
            pool: &tree.pool,
            retained: &pruner.retained,
            least_visits,
            contempt,
        };
        let mut trees: Vec<_> = pruner.retained.iter().collect();
        trees.sort_by_key(|(_, root, _)| Reverse(pruner.retained.weight(&tree.pool, root.child)));
        let games = trees
            .into_iter()
            .filter_map(|(game, root, _)| exporter.game(game, root, &annotator));
        let text: String = games.collect();
        ensure!(
            !text.is_empty(),
            "no move has {least_visits} visits; its largest tree has {most}"
        );
        Ok(text)
    }
}

struct Exporter<'a> {
    pool: &'a NodePool,
    retained: &'a RetainedTrees,
    least_visits: u64,
    contempt: Contempt,
}

impl Exporter<'_> {
    /// `None` if the tree has no move to show.
    fn game(&self, mut game: Game, root: Edge, annotator: &str) -> Option<String> {
        let first = self.moves(root).into_iter().next()?;
        let annotations = self.play_line(&mut game, first, Some(root));
        let unknown = ["Site", "Round", "White", "Black"].map(|name| (name, "?".into()));
        let mut tags = vec![("Event", "Analysis".into())];
        tags.extend(unknown);
        tags.insert(2, ("Date", "????.??.??".into()));
        tags.push(("Result", "*".into()));
        let fen = |position: &Chess| Fen::from_position(position, EnPassantMode::Legal).to_string();
        if fen(game.start()) != fen(&Chess::default()) {
            tags.extend([("SetUp", "1".into()), ("FEN", fen(game.start()))]);
        }
        tags.push(("Annotator", annotator.into()));
        let pgn = PgnGame {
            tags: tags
                .into_iter()
                .map(|(name, value)| (name.into(), value))
                .collect(),
            game,
            result: None,
        };
        Some(Annotated(&pgn, &annotations).to_string())
    }

    /// The replies to a move that are to be shown, best first.
    fn moves(&self, above: Edge) -> Vec<Edge> {
        let params = &SearchParams::default();
        let edges: Vec<_> = self.pool.edges(&self.pool.node(above.child)).collect();
        let puct = Puct::for_ranking(params, above.estimate, &edges, 0.0);
        let ranked = rank::order(params, &puct, &edges, 1)
            .into_iter()
            .map(|index| edges[index]);
        let is_shown = |edge: &Edge| {
            edge.visits >= self.least_visits || self.retained.pinned.contains(&edge.child)
        };
        ranked.filter(is_shown).collect()
    }

    /// Plays `edge` and the best replies, and returns their notes. The first move gets its
    /// alternatives as variations only if the move `above` it is given.
    fn play_line(&self, game: &mut Game, mut edge: Edge, mut above: Option<Edge>) -> Annotations {
        let mut annotations = Annotations::default();
        annotations.notes.resize(game.plies() + 1, Notes::default());
        loop {
            let variation = |other: Edge| {
                let mut line = game.clone();
                let annotations = self.play_line(&mut line, other, None);
                variation_words(&line, game.plies(), &annotations)
            };
            let others = above
                .into_iter()
                .flat_map(|above| self.moves(above))
                .skip(1);
            annotations.notes.push(Notes {
                comments: vec![comment(game.position(), &edge, self.contempt)],
                variations: others.map(variation).collect(),
                ..Notes::default()
            });
            game.push(edge.candidate.to_move(game.position()));
            let Some(&reply) = self.moves(edge).first() else {
                return annotations;
            };
            above = Some(edge);
            edge = reply;
        }
    }
}

/// White's score after a move, without the `contempt` that it was searched with, and its visits.
fn comment(before: &Chess, edge: &Edge, contempt: Contempt) -> String {
    let sign = before.turn().fold_wb(1, -1);
    let Estimate { q, d, m, .. } = edge.estimate;
    let visits = counted(edge.visits, "visit");
    let values = match edge.proof.is_unproven() {
        true => contempt.shown(Values { q, d, m }, before, 1.0),
        false => Values { q, d, m },
    };
    let score = match edge.proof.moves_to_mate() {
        Some(1) => return visits,
        Some(moves) => format!("#{}", sign * (moves - i32::from(moves > 0))),
        None => format!(
            "{:.2}",
            f64::from(sign * Scale::default().score(values)) / 100.0
        ),
    };
    format!("[%eval {score}] {visits}")
}
