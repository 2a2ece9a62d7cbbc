// A game as a tree of nodes: its main line, the author's variations, and the engine's lines.
//
// A node has a `position`, the `move` from its `parent`, the `next` node of its line, and the
// `variations` that stand in for its move. Its `analysis` is the position's score and candidates,
// or null. Its `kind` is "game", "variation" or "engine"; `anchor` is the node of the main line that
// it belongs to, `order` its place in the PGN, and `path` its address within the game.

function buildTree(game) {
  const main = [];
  const written = [];
  game.positions.forEach((analysis, ply) => {
    const parent = main.at(-1) ?? null;
    const node = { kind: "game", parent, ply, path: `${ply}`, analysis, comments: analysis.comments };
    Object.assign(node, { anchor: node, position: parseFen(analysis.fen), move: parent?.analysis.played });
    if (parent) parent.next = node;
    main.push(node);
    addWithVariations(node, written);
  });
  return { main, written };
}

function addWithVariations(node, written) {
  node.order = written.push(node);
  node.variations = (node.move?.lines ?? []).map(({ comments, moves, unread }, index) => {
    const nodes = sideLine(node.parent, `v${index}`, moves, { kind: "variation", anchor: node.anchor });
    for (const side of nodes) {
      side.analysis = side.move.candidates ? side.move : null;
      side.comments = side.move.comments;
      addWithVariations(side, written);
    }
    return { comments, nodes, unread };
  });
}

/** The nodes for `moves` from `start`. The line is known to `start` by `key`. */
function sideLine(start, key, moves, properties) {
  const nodes = [];
  for (const move of moves) {
    const parent = nodes.at(-1) ?? start;
    const path = `${start.path}/${key}-${nodes.length + 1}`;
    const node = { ...properties, parent, start, move, path, position: play(parent.position, move) };
    if (parent !== start) parent.next = node;
    nodes.push(node);
  }
  (start.sideLines ??= new Map()).set(key, nodes);
  return nodes;
}

/** The nodes of a candidate move's line. Each has the line's score, and its rest as the only candidate. */
function engineLine(start, uci, anchor = start.anchor) {
  if (start.kind === "engine") return restOfLine(start);
  const { candidates = [], pv } = start.analysis ?? {};
  const candidate = candidates.find((it) => it.uci === uci);
  if (!candidate) return [];
  const moves = candidate.pv ?? pv;
  const nodes = start.sideLines?.get(uci) ?? sideLine(start, uci, moves, { kind: "engine", order: start.order });
  let { mate } = candidate;
  nodes.forEach((node, index) => {
    // The moves to mate count down with each move of the winner.
    if (mate && mate > 0 === (node.parent.position.side === "white")) mate -= Math.sign(mate);
    const score = { cp: candidate.cp, mate, wdl: candidate.wdl };
    const rest = moves.slice(index + 1);
    node.analysis = { ...score, pv: rest, candidates: rest.slice(0, 1).map((move) => ({ ...move, ...score })) };
    node.anchor = anchor;
  });
  return nodes;
}

function restOfLine(node) {
  const nodes = [];
  for (let next = node.next; next; next = next.next) nodes.push(next);
  return nodes;
}

/** The node at a `path`, or the last on the way to it that exists. */
function findNode({ main }, path) {
  const [ply, ...turns] = path.split("/");
  let node = main[Math.min(Math.max(parseInt(ply) || 0, 0), main.length - 1)];
  for (const turn of turns) {
    const [key, length] = turn.split("-");
    node = (node.sideLines?.get(key) ?? engineLine(node, key))[length - 1] ?? node;
  }
  return node;
}

/** The nodes after marked moves, of one side or of "both". */
function errorsOf({ written }, side) {
  return written.filter(({ move, parent }) => move?.mark && (side === "both" || parent.position.side === side));
}
