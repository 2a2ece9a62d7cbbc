// Positions, FEN, and moves that are known to be legal. Pieces are FEN's letters, by square.

const FILES = "abcdefgh";
const colourOf = (piece) => (piece < "a" ? "white" : "black");
const letterFor = (side, letter) => (side === "white" ? letter.toUpperCase() : letter);
const isNullMove = ({ uci }) => uci === "0000";
const squaresOf = (uci) => [uci.slice(0, 2), uci.slice(2, 4)];

/** The squares of a side's rooks on its first rank, from the a-file. */
function backRankRooks(pieces, side) {
  const squares = [...FILES].map((file) => file + (side === "white" ? 1 : 8));
  return squares.filter((square) => pieces.get(square) === letterFor(side, "r"));
}

/** `castling` becomes the squares of the rooks that may castle. */
function parseFen(fen) {
  const [placement, turn, rights, enPassant, halfmoves, fullmoves] = fen.split(" ");
  const pieces = new Map();
  placement.split("/").forEach((row, down) => {
    const letters = [...row.replace(/\d/g, (count) => " ".repeat(count))];
    letters.forEach((piece, file) => piece !== " " && pieces.set(FILES[file] + (8 - down), piece));
  });
  const castling = [...rights.replace("-", "")].map((letter) => {
    const rooks = backRankRooks(pieces, colourOf(letter));
    const name = letter.toLowerCase();
    return { k: rooks.at(-1), q: rooks[0] }[name] ?? rooks.find((square) => square[0] === name);
  });
  const side = turn === "w" ? "white" : "black";
  return { pieces, side, castling, enPassant, halfmoves: Number(halfmoves), fullmoves: Number(fullmoves) };
}

function writeFen({ pieces, side, castling, enPassant, halfmoves, fullmoves }) {
  const row = (rank) => [...FILES].map((file) => pieces.get(file + rank) ?? " ").join("");
  const placement = [..."87654321"].map(row).join("/").replace(/ +/g, (gap) => gap.length);
  const rights = castling.map((rook) => {
    const owner = colourOf(pieces.get(rook));
    const rooks = backRankRooks(pieces, owner);
    const [king] = [...pieces].find(([, piece]) => piece === letterFor(owner, "k"));
    const [outermost, letter] = rook > king ? [rooks.at(-1), "k"] : [rooks[0], "q"];
    return letterFor(owner, rook === outermost ? letter : rook[0]);
  });
  return [placement, side[0], rights.join("") || "-", enPassant, halfmoves, fullmoves].join(" ");
}

/** The position after a legal move, or a null move. */
function play(before, move) {
  const { side } = before;
  const pieces = new Map(before.pieces);
  const after = {
    ...before,
    pieces,
    side: side === "white" ? "black" : "white",
    enPassant: "-",
    halfmoves: 0,
    fullmoves: before.fullmoves + (side === "black"),
  };
  if (isNullMove(move)) return after;
  const [from, to] = squaresOf(move.uci);
  const kind = pieces.get(from).toLowerCase();
  const isCapture = move.san.includes("x");
  if (kind !== "p" && !isCapture) after.halfmoves = before.halfmoves + 1;
  after.castling = before.castling.filter((rook) => rook !== from && rook !== to && !(kind === "k" && rook[1] === from[1] && colourOf(pieces.get(rook)) === side));
  pieces.delete(from);
  if (move.san.startsWith("O-O")) {
    const [corner, king, rook] = move.san.startsWith("O-O-O") ? "acd" : "hgf";
    // Chess960 names the rook's square.
    pieces.delete(pieces.has(to) ? to : corner + from[1]);
    pieces.set(king + from[1], letterFor(side, "k")).set(rook + from[1], letterFor(side, "r"));
    return after;
  }
  if (isCapture && !pieces.has(to)) pieces.delete(to[0] + from[1]);
  pieces.set(to, letterFor(side, move.uci[4] ?? kind));
  const hasPawnBeside = (step) => pieces.get(FILES[FILES.indexOf(to[0]) + step] + to[1]) === letterFor(after.side, "p");
  if (kind === "p" && Math.abs(to[1] - from[1]) === 2 && [-1, 1].some(hasPawnBeside)) {
    after.enPassant = to[0] + (side === "white" ? 3 : 6);
  }
  return after;
}
