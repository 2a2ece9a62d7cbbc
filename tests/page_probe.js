// Uses the page of `ouzel analyse` as a reader would, for tests/cli/analyse.rs.
const find = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const press = (key) => document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
const click = (selector, share = 0.5) => {
  const { left, width } = find(selector).getBoundingClientRect();
  find(selector).dispatchEvent(new MouseEvent("click", { clientX: left + share * width, bubbles: true }));
};
const on = (square) => {
  const piece = find(`[data-square=${square}]`);
  const letter = piece?.getAttribute("href")[1];
  return `${square}: ${piece?.matches(".white") ? letter.toUpperCase() : (letter ?? "none")}`;
};
const said = {
  name: find("#lower .name").textContent,
  comment: find("#moves .note").textContent,
  requests: performance.getEntriesByType("resource").length,
  graph: [all("#graph path").length, all("#graph circle.blunder").length > 0],
  accuracies: all(".accuracy b").filter((figure) => /^\d+\.\d%$/.test(figure.textContent)).length,
  arrowsHaveFigures: all(".arrow").length > 0 && all(".label").length === all(".arrow").length
    && all(".label").every((label) => /\d+ visits, prior/.test(label.textContent)),
};
const keys = [["ArrowRight", "e4"], ["ArrowRight", "e5"], ["ArrowLeft", "e5"], ["End", "f7"], ["Home", "e2"]];
said.keys = keys.map(([key, square]) => (press(key), on(square)));
const clicks = [["[data-ply='3']", 0.5, "c4"], ["#forward", 0.5, "c6"], ["#board", 0.1, "c6"], ["#graph", 0.99, "f7"]];
said.clicks = clicks.map(([selector, share, square]) => (click(selector, share), on(square)));

click("[data-ply='5']");
press("m");
said.error = find("#verdict").textContent;
click("#better button");
said.better = on("f6").replace("q", "none");
press("Home");
press("f");
said.flipped = ["x", "y"].map((axis) => find("[data-square=a1]").getAttribute(axis));
press("ArrowDown");
said.broken = find("#broken:not([hidden]) h2").textContent;
data.games.forEach(() => press("ArrowDown"));
said.intruders = all("#intruder, #broken i").length;

const layout = (pieces) => [...pieces].sort().join();
said.linesPlayLikeTheGame = data.games[4].positions.length === 6 && data.games.every(({ positions = [] }) =>
  positions.slice(1).every(({ fen }, ply) => {
    const pieces = piecesOf(positions[ply].fen);
    play(pieces, positions[ply].played);
    return layout(pieces) === layout(piecesOf(fen));
  }));

said.annotated = find("#moves").textContent;
click(".variation .variation button");
press("ArrowRight");
said.variation = ["c5", "c3", "d5", "f3"].map(on);
click("[data-ply='3']");
said.drawings = all(".drawn").length;
return said;
