//! Saves the trees to a file and loads them again.
//!
//! Nodes are streamed in post-order, so neither direction needs a second copy in memory. Each has a
//! *size class*, the bits in the visits of the busiest node at or below it. No node has a higher
//! class than its parent, so leaving out the low classes prunes a tree as it loads.
//!
//! # Format
//!
//! Version 1. Numbers are little-endian.
//!
//! | Part | Content |
//! |---|---|
//! | Header | `Ouzel tree`, a line feed, a zero byte, and the version in 32 bits |
//! | Nodes | Each tree's in post-order. A position with a single visit has no node; its move has its value. |
//! | Index | JSON: `network` (`name`, `sha256`, `heads`), `settings`, `roots` in the order of their trees (`game`, `visits`, `estimate`, `is_partial`, `mate`), and `bytes_by_class` |
//! | Trailer | The index's length in 64 bits, and the CRC-32 of all that goes before |
//!
//! | Part of a node | Bytes | Content |
//! |---|--:|---|
//! | Size class | 1 | As above |
//! | Header | 32 | 4 zero bytes; the counts of moves and of edges, a byte each; 10 bytes of hashes; Q, D, M and their weight as floats |
//! | Each move | 3 | Its two squares in the low 12 bits, and its prior in the high 12 |
//! | Each edge | 40 | Visits in 64 bits; Q, its variance, D and M as floats; 1 in 32 bits if a node lies below; 4 zero bytes; the move; a zero byte; the proof and the length of a repetition in 16 bits each |

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytemuck::{Zeroable, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};
use serde::{Deserialize, Serialize};
use shakmaty::fen::Fen;
use shakmaty::{CastlingMode, EnPassantMode, Move};

use super::node::{Edge, MAX_EDGES, Node, NodeId};
use super::pool::NodePool;
use super::{Contempt, SearchParams, Tree};
use crate::chess::parse::{self, Castling};
use crate::eval::Candidate;
use crate::util::setting::Settings;
use crate::util::sync::spin_lock;
use crate::util::whole_file::WholeFile;

const MAGIC: &[u8; 12] = b"Ouzel tree\n\0";
const VERSION: u32 = 1;
const HEADER_BYTES: u64 = 16;
/// The index's length and the checksum.
const TRAILER_BYTES: u64 = 12;
const BUFFER_BYTES: usize = 1 << 20;
/// The shares of the pool that may be in use after loading, and that a file gets in any case.
const FULL_SHARE: f64 = 0.8;
const LEAST_SHARE: f64 = 0.4;
/// How often other trees are pruned for one node before the load is given up.
const ATTEMPTS: usize = 100_000;
/// The search's parameters that define a value or a prior. The others only steer the search, and
/// their defaults change between releases.
const BINDING_FLAGS: [&str; 3] = ["draw-score", "two-fold-draws", "policy-temperature"];
const DAMAGED: &str = "it is damaged or incomplete";

/// The network that a tree's values come from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NetworkId {
    /// For messages alone, since a file may move.
    pub name: String,
    pub sha256: String,
    /// Which of its heads are in use.
    pub heads: BTreeMap<String, String>,
}

/// What has been saved or loaded.
#[derive(Clone, Copy, Debug)]
pub struct SavedTrees {
    pub visits: u64,
    /// Whether branches of the file were left out for want of memory.
    pub is_pruned: bool,
}

#[derive(Serialize, Deserialize)]
struct Root {
    /// As in UCI's `position`.
    game: String,
    visits: u64,
    estimate: [f32; 4],
    is_partial: bool,
    /// The line of a mate that was found outside the tree.
    mate: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Index {
    network: NetworkId,
    settings: BTreeMap<String, String>,
    roots: Vec<Root>,
    /// The memory that the nodes of each size class take.
    bytes_by_class: Vec<u64>,
}

/// A file whose checksum is right.
pub struct TreeFile {
    index: Index,
    /// What its values are rescaled by.
    pub(super) contempt: Contempt,
    nodes: BufReader<io::Take<File>>,
    checksum: u32,
}

pub(super) fn size_class(visits: u64) -> u8 {
    (u64::BITS - visits.leading_zeros()) as u8
}

fn settings_of(params: &SearchParams) -> BTreeMap<String, String> {
    let mut settings = params.describe();
    settings.insert(
        "history-fill".into(),
        format!("{:?}", params.eval.history_fill),
    );
    settings.extend(params.contempt.to_saved());
    settings
}

fn uci(m: Move) -> String {
    m.to_uci(CastlingMode::Chess960).to_string()
}

/// Copies a file to the first free one of `NAME.unpruned-1`, `NAME.unpruned-2` and so on.
pub(super) fn keep_unpruned(path: &Path) -> Result<()> {
    let names = (1u32..).map(|number| {
        let mut name = path.file_name().unwrap_or_default().to_owned();
        name.push(format!(".unpruned-{number}"));
        name
    });
    let copy = || {
        let mut file = WholeFile::create_in(path.parent().unwrap_or(path))?;
        let mut old = BufReader::with_capacity(BUFFER_BYTES, File::open(path)?);
        io::copy(&mut old, &mut file)?;
        file.publish(names)
    };
    copy().context("Hash has no room for all of it, and no copy can be kept")
}

/// Checks the header, and returns the file's length, its index's length and its checksum.
fn read_frame(file: &mut File) -> Result<(u64, u64, u32)> {
    let mut header = Vec::new();
    file.take(HEADER_BYTES).read_to_end(&mut header)?;
    let version = header.strip_prefix(MAGIC).context("it is no saved tree")?;
    let version = u32::from_le_bytes(version.try_into().context(DAMAGED)?);
    ensure!(
        version == VERSION,
        "it has format {version}, and this version of Ouzel reads {VERSION}"
    );
    let length = file.metadata()?.len();
    let room = length
        .checked_sub(HEADER_BYTES + TRAILER_BYTES)
        .context(DAMAGED)?;
    let (mut index_bytes, mut checksum) = ([0; 8], [0; 4]);
    file.seek(SeekFrom::Start(length - TRAILER_BYTES))?;
    file.read_exact(&mut index_bytes)?;
    file.read_exact(&mut checksum)?;
    let index_bytes = u64::from_le_bytes(index_bytes);
    ensure!(index_bytes <= room, DAMAGED);
    Ok((length, index_bytes, u32::from_le_bytes(checksum)))
}

impl TreeFile {
    /// Reads the whole file once, so that a damaged one is refused before it changes any tree.
    pub fn open(path: &Path) -> Result<TreeFile> {
        let mut file = File::open(path)?;
        let (length, index_bytes, checksum) = read_frame(&mut file)?;
        file.rewind()?;
        let mut hasher = crc32fast::Hasher::new();
        let mut summed = BufReader::with_capacity(BUFFER_BYTES, (&file).take(length - 4));
        while let bytes @ [_, ..] = summed.fill_buf()? {
            hasher.update(bytes);
            let count = bytes.len();
            summed.consume(count);
        }
        ensure!(hasher.finalize() == checksum, DAMAGED);
        let index_start = length - TRAILER_BYTES - index_bytes;
        file.seek(SeekFrom::Start(index_start))?;
        let index = serde_json::from_reader(BufReader::new((&file).take(index_bytes)));
        let mut index: Index = index.context(DAMAGED)?;
        let contempt = Contempt::from_saved(&mut index.settings).ok();
        file.seek(SeekFrom::Start(HEADER_BYTES))?;
        Ok(TreeFile {
            index,
            contempt: contempt.context(DAMAGED)?,
            nodes: BufReader::with_capacity(BUFFER_BYTES, file.take(index_start - HEADER_BYTES)),
            checksum,
        })
    }

    pub fn network(&self) -> &NetworkId {
        &self.index.network
    }

    /// The visits of each of its trees.
    pub(super) fn visits(&self) -> impl Iterator<Item = u64> {
        self.index.roots.iter().map(|root| root.visits)
    }

    /// The memory that its nodes take, from a size class up.
    pub(super) fn bytes_from(&self, class: u8) -> u64 {
        self.index.bytes_by_class.iter().skip(class.into()).sum()
    }

    /// Fails unless its values and priors mean the same to a search with this `network` and these
    /// `params`.
    pub(super) fn check(&self, network: &NetworkId, params: &SearchParams) -> Result<()> {
        let theirs = &self.index.network;
        if theirs.sha256 != network.sha256 {
            let [theirs, ours] =
                [theirs, network].map(|it| format!("{} (SHA-256 {:.8})", it.name, it.sha256));
            bail!("it comes from the network {theirs}, not from {ours}");
        }
        let mut steering = params.describe();
        steering.retain(|flag, _| !BINDING_FLAGS.contains(&flag.as_str()));
        for (theirs, ours) in [
            (&theirs.heads, &network.heads),
            (&self.index.settings, &settings_of(params)),
        ] {
            if let Some(flag) = theirs
                .keys()
                .chain(ours.keys())
                .find(|&it| !steering.contains_key(it) && theirs.get(it) != ours.get(it))
            {
                let [old, new] = [theirs, ours].map(|all| all.get(flag).map_or("unset", |it| it));
                bail!("it was searched with {flag} {old}, not {new}");
            }
        }
        Ok(())
    }
}

struct NodeWriter<'a> {
    pool: &'a NodePool,
    file: WholeFile,
    hasher: crc32fast::Hasher,
    buffer: Vec<u8>,
    candidates: [Candidate; MAX_EDGES],
    bytes_by_class: Vec<u64>,
}

impl NodeWriter<'_> {
    fn flush(&mut self) -> io::Result<()> {
        self.hasher.update(&self.buffer);
        self.file.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }

    /// Writes a node after those below it, and returns its size class.
    fn write(&mut self, node: NodeId) -> io::Result<u8> {
        let pool = self.pool;
        let mut header = pool.node(node);
        // A leaf would take a third of the file to spare one evaluation. Its move keeps its value.
        let has_branch = |edge: &Edge| pool.node(edge.child).edge_count > 0;
        pool.edges(&header)
            .for_each(|edge| pool.prefetch_node(edge.child));
        pool.edges(&header)
            .for_each(|edge| pool.prefetch_edges(edge.child));
        let mut class = size_class(pool.edges(&header).map(|edge| edge.visits).sum());
        for edge in pool.edges(&header).filter(has_branch) {
            class = class.max(self.write(edge.child)?);
        }
        self.bytes_by_class[usize::from(class)] += pool.bytes_of(&header) as u64;
        let edges = pool.edges(&header);
        header.edges = 0;
        self.buffer.push(class);
        self.buffer.extend_from_slice(bytes_of(&header));
        let candidates = pool.candidates(node, &mut self.candidates);
        self.buffer.extend_from_slice(cast_slice(candidates));
        for (edge, &mut candidate) in edges.zip(candidates) {
            // The root's restriction and noise end with its search.
            let stored = Edge {
                child: NodeId(has_branch(&edge).into()),
                candidate,
                excluded: 0,
                ..edge
            };
            self.buffer.extend_from_slice(bytes_of(&stored));
        }
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(class)
    }
}

/// A branch that waits for its parent.
struct LoadedBranch {
    /// [`NodeId::NONE`] if it was left out.
    node: NodeId,
    class: u8,
    /// Whether a mate that it proved may have lost a part of its proof.
    has_gap: bool,
}

impl Tree {
    /// Whether the trees have grown from those in a file, or have been saved to it.
    pub(super) fn continues(&self, path: &Path) -> bool {
        let frame = File::open(path)
            .ok()
            .and_then(|mut file| read_frame(&mut file).ok());
        frame.is_some_and(|(.., checksum)| Some(checksum) == self.file_checksum)
    }

    /// Writes the root's tree and the retained ones in place of any file at `path`.
    pub(super) fn save(
        &mut self,
        path: &Path,
        network: &NetworkId,
        params: &SearchParams,
    ) -> Result<SavedTrees> {
        let state = self.root_state().clone();
        let mut pruner = spin_lock(&self.pruner);
        pruner.retained.put_mate(self.game(), &state.mate);
        let own = (self.game().clone(), state.root, self.is_restricted());
        let trees = pruner.retained.iter().chain([own]);
        let mut writer = NodeWriter {
            pool: &self.pool,
            file: WholeFile::create_in(path.parent().unwrap_or(path))?,
            hasher: crc32fast::Hasher::new(),
            buffer: [&MAGIC[..], &VERSION.to_le_bytes()].concat(),
            candidates: [Candidate::default(); MAX_EDGES],
            bytes_by_class: vec![0; usize::from(size_class(u64::MAX)) + 1],
        };
        let mut roots = Vec::new();
        for (game, root, is_partial) in trees.filter(|(_, root, _)| root.child != NodeId::NONE) {
            writer.write(root.child)?;
            let fen = Fen::from_position(game.start(), EnPassantMode::Always);
            roots.push(Root {
                game: game
                    .moves()
                    .fold(format!("fen {fen} moves"), |text, m| text + " " + &uci(m)),
                visits: root.visits,
                estimate: bytemuck::cast(root.estimate),
                is_partial,
                mate: pruner
                    .retained
                    .mate(&game)
                    .iter()
                    .copied()
                    .map(uci)
                    .collect(),
            });
        }
        drop(pruner);
        ensure!(!roots.is_empty(), "nothing has been searched yet");
        let visits = roots.iter().map(|root| root.visits).sum();
        let index = serde_json::to_vec(&Index {
            network: network.clone(),
            settings: settings_of(params),
            roots,
            bytes_by_class: writer.bytes_by_class.clone(),
        })?;
        writer.buffer.extend(&index);
        writer.buffer.extend((index.len() as u64).to_le_bytes());
        writer.flush()?;
        let checksum = writer.hasher.finalize();
        writer.file.write_all(&checksum.to_le_bytes())?;
        writer.file.publish_over(path)?;
        self.file_checksum = Some(checksum);
        Ok(SavedTrees {
            visits,
            is_pruned: false,
        })
    }

    /// Adds a file's trees to the retained ones, without the size classes below `least_class` and
    /// any more that do not fit.
    pub(super) fn load(&mut self, mut file: TreeFile, least_class: u8) -> Result<SavedTrees> {
        let free_share = FULL_SHARE - f64::from(self.pool.fill()) / 1000.0;
        let budget = (free_share.max(LEAST_SHARE) * (8 * self.pool.capacity()) as f64) as u64;
        let class = (least_class..).find(|&class| file.bytes_from(class) <= budget);
        let class = class.expect("the classes end");
        spin_lock(&self.pruner).retained.keeps_all = true;

        let mut branches = Vec::new();
        let loaded = self.load_nodes(&mut file.nodes, class, &mut branches);
        let mut pruner = spin_lock(&self.pruner);
        pruner.change_root();
        if let Err(error) = loaded {
            let nodes = branches.iter().map(|branch| branch.node);
            pruner
                .garbage
                .extend(nodes.filter(|&node| node != NodeId::NONE));
            return Err(error);
        }
        for (root, branch) in file.index.roots.iter().zip(branches) {
            let game = parse::game(&root.game, Castling::Detect)?;
            let mated = parse::game(
                &format!("{} {}", root.game, root.mate.join(" ")),
                Castling::Detect,
            )?;
            pruner
                .retained
                .put_mate(&game, &Vec::from_iter(mated.moves().skip(game.plies())));
            let edge = Edge {
                visits: root.visits,
                estimate: bytemuck::cast(root.estimate),
                child: branch.node,
                ..Edge::zeroed()
            };
            if edge.child != NodeId::NONE {
                let evicted = pruner
                    .retained
                    .put(&self.pool, &game, edge, root.is_partial);
                pruner.garbage.extend(evicted);
            }
        }
        drop(pruner);
        self.file_checksum = Some(file.checksum);
        Ok(SavedTrees {
            visits: file.visits().sum(),
            is_pruned: file.bytes_from(class) < file.bytes_from(least_class),
        })
    }

    /// Leaves the root of each tree in `branches`.
    fn load_nodes(
        &self,
        file: &mut impl BufRead,
        least_class: u8,
        branches: &mut Vec<LoadedBranch>,
    ) -> Result<()> {
        let mut candidates = Vec::new();
        let mut edges = Vec::new();
        let mut pinned = Vec::new();
        while !file.fill_buf()?.is_empty() {
            let (mut class, mut header) = (0, Node::zeroed());
            file.read_exact(bytes_of_mut(&mut class))?;
            file.read_exact(bytes_of_mut(&mut header))?;
            candidates.resize(header.moves.into(), Candidate::default());
            edges.resize(header.edge_count.into(), Edge::zeroed());
            file.read_exact(cast_slice_mut(&mut candidates))?;
            file.read_exact(cast_slice_mut(&mut edges))?;

            let is_parent = |edge: &&mut Edge| edge.child != NodeId::NONE;
            let children = edges.iter_mut().filter(is_parent).count();
            let first = branches.len().checked_sub(children).context(DAMAGED)?;
            let mut has_gap = false;
            for (edge, below) in edges.iter_mut().filter(is_parent).zip(&branches[first..]) {
                edge.child = below.node;
                if below.node == NodeId::NONE || below.has_gap {
                    has_gap |= edge.proof.plies_to_mate().is_some();
                    edge.forget_mate();
                }
                if below.node != NodeId::NONE && below.class > size_class(edge.visits) + 1 {
                    pinned.push(below.node);
                }
            }
            let node = match class >= least_class {
                true => self.store(header, &candidates, &edges)?,
                false => NodeId::NONE,
            };
            branches.truncate(first);
            branches.push(LoadedBranch {
                node,
                class,
                has_gap,
            });
        }
        spin_lock(&self.pruner).retained.pinned.extend(pinned);
        Ok(())
    }

    /// Stores a node with its edges, and prunes the other trees if that needs room.
    fn store(&self, mut header: Node, candidates: &[Candidate], edges: &[Edge]) -> Result<NodeId> {
        header.edge_count = 0;
        let mut node = NodeId::NONE;
        for _ in 0..ATTEMPTS {
            let mut writer = self.pool.writer();
            let mut guard = writer.unlocked();
            if node == NodeId::NONE {
                node = guard.add_node(header, candidates);
            }
            if node != NodeId::NONE {
                let stored = guard.add_edges(node, edges.len());
                if usize::from(stored.edge_count) == edges.len() {
                    self.pool
                        .edge_ids(&stored)
                        .zip(edges)
                        .for_each(|(id, &edge)| guard.set_edge(id, edge));
                    return Ok(node);
                }
            }
            drop(guard);
            drop(writer);
            let root = self.root_state().root;
            spin_lock(&self.pruner).make_room(&self.pool, &root);
        }
        bail!("Hash has no room for it")
    }
}
