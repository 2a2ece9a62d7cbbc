// Draws the board, in units of a hundredth of a square.

/** The top left corner of a square. */
function cornerOf(square, flipped) {
  const file = FILES.indexOf(square[0]);
  const rank = square[1] - 1;
  return flipped ? { x: 700 - 100 * file, y: 100 * rank } : { x: 100 * file, y: 700 - 100 * rank };
}

/** Where a pointer is on the board, and on which square if any. */
function pointOnBoard({ clientX, clientY }, flipped) {
  const { left, top, width } = byId("board").getBoundingClientRect();
  const x = (800 * (clientX - left)) / width;
  const y = (800 * (clientY - top)) / width;
  const file = Math.floor(flipped ? 8 - x / 100 : x / 100);
  const rank = Math.floor(flipped ? y / 100 : 8 - y / 100) + 1;
  return { x, y, square: FILES[file] && rank >= 1 && rank <= 8 ? FILES[file] + rank : null };
}

/**
 * `move` is the last one. `candidates` get arrows with figures. `arrows` have a `uci` and a `kind`,
 * and `rings` a `square` and a `kind`.
 */
function drawBoard({ position, flipped, move, candidates = [], arrows = [], rings = [] }) {
  const corner = (square) => cornerOf(square, flipped);
  const ends = (uci) => squaresOf(uci).map(corner);
  const trail = move && !isNullMove(move) ? ends(move.uci) : [];
  const piece = ([square, letter]) =>
    svg("use", { href: `#${letter.toLowerCase()}`, ...corner(square), class: `piece ${colourOf(letter)}`, "data-square": square });
  const ring = ({ square, kind }) => svg("circle", { cx: corner(square).x + 50, cy: corner(square).y + 50, r: 45, class: kind });
  const candidateArrow = ({ uci }, place) => arrow(uci, ends(uci), place ? 11 : 19, place ? "other" : "best");
  fill(byId("board"), [
    squares(corner),
    trail.map((place) => tile(place, `trail ${move.mark ?? ""}`)),
    [...position.pieces].map(piece),
    rings.map(ring),
    arrows.map(({ uci, kind }) => arrow(uci, ends(uci), 16, kind)),
    candidates.map(candidateArrow).reverse(),
    labels(candidates, ends, position),
    trail.length > 0 && badge(move, trail[1]),
  ]);
  byId("board").setAttribute("aria-label", writeFen(position));
}

const tile = (place, kind) => svg("rect", { ...place, width: 100, height: 100, class: kind });

function squares(corner) {
  const parts = [svg("rect", { width: 800, height: 800, class: "light" })];
  for (let index = 0; index < 64; index++) {
    const place = { x: 100 * (index % 8), y: 100 * (index >> 3) };
    if ((place.x + place.y) % 200) parts.push(tile(place, "dark"));
  }
  [...FILES].forEach((file, index) => {
    const { x, y } = corner(file + (index + 1));
    parts.push(svg("text", { x: x + 86, y: 794, class: "coordinate" }, file));
    parts.push(svg("text", { x: 4, y: y + 18, class: "coordinate" }, index + 1));
  });
  return parts;
}

/** It stops short of the square's centre, where a label may stand. */
function arrow(uci, [from, to], width, kind) {
  const tip = Math.hypot(to.x - from.x, to.y - from.y) - 22;
  const degrees = (Math.atan2(to.y - from.y, to.x - from.x) * 180) / Math.PI;
  const half = width / 2;
  const neck = tip - 14 - width;
  const barb = half + 11;
  return svg("path", {
    class: `arrow ${kind}`,
    "data-move": uci,
    d: `M18 ${-half}H${neck}V${-barb}L${tip} 0L${neck} ${barb}V${half}H18z`,
    transform: `translate(${from.x + 50} ${from.y + 50}) rotate(${degrees})`,
  });
}

/** Each searched candidate's visits above its prior. */
function labels(candidates, ends, { pieces }) {
  const taken = [];
  const isFree = ({ x, y }) => taken.every((other) => Math.abs(other.x - x) > 62 || Math.abs(other.y - y) > 48);
  return candidates.map(({ uci, san, prior, visits }, place) => {
    if (visits === undefined) return null;
    const [from, to] = ends(uci);
    // Where two moves share a square, the second label stands back along its arrow.
    const along = (share) => ({ x: from.x + share * (to.x - from.x), y: from.y + share * (to.y - from.y) });
    const spot = [1, 0.7, 0.5, 0.3].map(along).find(isFree) ?? from;
    taken.push(spot);
    // A smaller label in the corner leaves the piece on that square in view.
    const aside = pieces.has(squaresOf(uci)[1]) ? " translate(-27 -31) scale(0.78)" : "";
    return svg("g", { class: `label ${place ? "other" : "best"}`, transform: `translate(${spot.x + 50} ${spot.y + 50})${aside}` },
      svg("title", {}, `${san}: ${visits} visits, prior ${percent(prior)}`),
      svg("rect", { x: -29, y: -23, width: 58, height: 46, rx: 9 }),
      svg("text", { y: -2, class: "visits" }, compact(visits)),
      svg("text", { y: 17 }, percent(prior)));
  });
}

function badge(move, { x, y }) {
  const { kind, sign } = engineSign(move) ?? {};
  const place = `translate(${Math.min(x + 92, 778)} ${Math.max(y + 8, 22)})`;
  return sign && svg("g", { class: `badge ${kind}`, transform: place }, svg("circle", { r: 20 }), svg("text", { y: 8 }, sign));
}
