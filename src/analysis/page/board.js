"use strict";

const SIGNS = { inaccuracy: "?!", mistake: "?", blunder: "??" };
/** The numeric annotation glyphs that have a customary sign. */
const GLYPHS = {
  $1: "!", $2: "?", $3: "!!", $4: "??", $5: "!?", $6: "?!", $7: "□", $10: "=", $11: "=", $13: "∞",
  $14: "+=", $15: "=+", $16: "±", $17: "∓", $18: "+−", $19: "−+", $22: "⨀", $23: "⨀", $32: "⟳", $33: "⟳",
  $36: "↑", $37: "↑", $40: "→", $41: "→", $44: "=∞", $45: "=∞", $132: "⇆", $133: "⇆", $138: "⨁", $139: "⨁",
  $140: "∆", $142: "⌓", $146: "N",
};

/** Children that are strings become text, never markup. */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const html = (name, attributes = {}, ...children) =>
  build(document.createElement(name), attributes, children);
const svg = (name, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);
const percent = (share) => `${share > 0 && share < 0.01 ? "<1" : Math.round(100 * share)}%`;
const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;

/** The pieces' letters by their squares' names. */
function piecesOf(fen) {
  const pieces = new Map();
  fen.split(" ")[0].split("/").forEach((row, down) => {
    const squares = row.replace(/\d/g, (count) => " ".repeat(count));
    [...squares].forEach((piece, file) => piece !== " " && pieces.set("abcdefgh"[file] + (8 - down), piece));
  });
  return pieces;
}

const isNull = ({ uci }) => uci === "0000";

/** Plays a legal move, or a null move. */
function play(pieces, { uci, san }) {
  if (isNull({ uci })) return;
  const [from, to, promotion] = [uci.slice(0, 2), uci.slice(2, 4), uci[4]];
  const piece = pieces.get(from);
  const own = (letter) => (piece < "a" ? letter.toUpperCase() : letter);
  pieces.delete(from);
  if (san.startsWith("O-O")) {
    const [corner, king, rook] = san.startsWith("O-O-O") ? "acd" : "hgf";
    // Chess960 names the rook's square.
    pieces.delete(pieces.has(to) ? to : corner + from[1]);
    pieces.set(king + from[1], own("k")).set(rook + from[1], own("r"));
    return;
  }
  if (san.includes("x") && !pieces.has(to)) pieces.delete(to[0] + from[1]);
  pieces.set(to, promotion ? own(promotion) : piece);
}

function drawBoard(board, { pieces, move, candidates, drawings, flipped }) {
  const corner = (square) => {
    const [file, rank] = [square.charCodeAt(0) - 97, square[1] - 1];
    return flipped ? { x: 700 - 100 * file, y: 100 * rank } : { x: 100 * file, y: 700 - 100 * rank };
  };
  const tile = (place, kind) => svg("rect", { ...place, width: 100, height: 100, class: kind });
  const parts = [svg("rect", { width: 800, height: 800, class: "light" })];
  for (let index = 0; index < 64; index++) {
    const [column, row] = [index % 8, index >> 3];
    if ((column + row) % 2) parts.push(tile({ x: 100 * column, y: 100 * row }, "dark"));
  }
  for (let index = 0; index < 8; index++) {
    const [file, rank] = ["abcdefgh"[index], `${index + 1}`];
    const { x, y } = corner(file + rank);
    parts.push(svg("text", { x: x + 86, y: 794, class: "coordinate" }, file));
    parts.push(svg("text", { x: 4, y: y + 18, class: "coordinate" }, rank));
  }
  const ends = (uci) => [corner(uci.slice(0, 2)), corner(uci.slice(2, 4))];
  if (move && !isNull(move)) parts.push(...ends(move.uci).map((place) => tile(place, `trail ${move.mark ?? ""}`)));
  for (const [square, piece] of pieces) {
    const kind = `piece ${piece < "a" ? "white" : "black"}`;
    parts.push(svg("use", { href: `#${piece.toLowerCase()}`, ...corner(square), class: kind, "data-square": square }));
  }

  const most = Math.max(1, ...candidates.map(({ visits }) => visits));
  const shown = candidates.filter(({ visits }, place) => place === 0 || (place < 4 && visits >= most / 100));
  const [arrows, labels, taken] = [[], [], []];
  shown.forEach(({ uci, san, prior, visits }, place) => {
    const [from, to] = ends(uci);
    const rank = place === 0 ? "best" : "";
    arrows.unshift(arrow(from, to, 9 + 13 * Math.sqrt(visits / most), rank));
    // Where two moves share a square, the second label stands back along its arrow.
    const isFree = ({ x, y }) => taken.every((other) => Math.abs(other.x - x) > 62 || Math.abs(other.y - y) > 48);
    const along = (share) => ({ x: from.x + share * (to.x - from.x), y: from.y + share * (to.y - from.y) });
    const isCapture = pieces.has(uci.slice(2, 4));
    const spot = [1, 0.7, 0.5, 0.3].map(along).find(isFree) ?? from;
    // A smaller label in the corner leaves the piece on that square in view.
    const aside = isCapture ? " translate(-27 -31) scale(0.78)" : "";
    taken.push(spot);
    labels.push(svg("g", { class: `label ${rank}`, transform: `translate(${spot.x + 50} ${spot.y + 50})${aside}` },
      svg("title", {}, `${san}: ${visits} visits, prior ${percent(prior)}`),
      svg("rect", { x: -29, y: -23, width: 58, height: 46, rx: 9 }),
      svg("text", { y: -2, class: "visits" }, compact(visits)),
      svg("text", { y: 17 }, percent(prior))));
  });
  for (const drawing of drawings) {
    const [from, to] = ends(drawing.slice(1));
    const kind = `drawn ${drawing[0]}`;
    parts.push(drawing.length > 3 ? arrow(from, to, 14, kind) : svg("circle", { cx: from.x + 50, cy: from.y + 50, r: 45, class: kind }));
  }
  parts.push(...arrows, ...labels);
  if (move?.mark) {
    const { x, y } = ends(move.uci)[1];
    const place = `translate(${Math.min(x + 92, 778)} ${Math.max(y + 8, 22)})`;
    parts.push(svg("g", { class: `badge ${move.mark}`, transform: place },
      svg("circle", { r: 20 }), svg("text", { y: 8 }, SIGNS[move.mark])));
  }
  board.replaceChildren(...parts);
}

/** It ends at the edge of the label on its square. */
function arrow(from, to, width, rank) {
  const [across, down] = [to.x - from.x, to.y - from.y];
  const [tip, half] = [Math.hypot(across, down) - 25, width / 2];
  const [neck, barb] = [tip - 14 - width, half + 11];
  return svg("path", {
    class: `arrow ${rank}`,
    d: `M18 ${-half}H${neck}V${-barb}L${tip} 0L${neck} ${barb}V${half}H18z`,
    transform: `translate(${from.x + 50} ${from.y + 50}) rotate(${(Math.atan2(down, across) * 180) / Math.PI})`,
  });
}

