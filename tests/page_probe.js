// Uses the pages of `ouzel analyse` as a reader would, each in a frame, for tests/cli/page.rs.
// It logs a line for each check, and then "done".

const MARKUP = "</script><!--<script><b id=intruder>&amp;";
const checks = [];
const check = (name, address, run, size = [1280, 720]) => checks.push({ name, address, run, size });
/** The window of the page under test. */
let page;

const find = (selector) => page.document.querySelector(selector);
const all = (selector) => [...page.document.querySelectorAll(selector)];
const text = (selector) => find(selector).textContent;
const isShown = (selector) => find(selector)?.checkVisibility() ?? false;
const address = () => page.location.hash;
const arrows = (kind) => all(`#board .arrow.${kind}`).map((it) => it.dataset.move);
const games = () => JSON.parse(text("#data")).games;
const button = (label) => all("button").find((it) => it.textContent === label && it.checkVisibility());

function same(actual, expected) {
  if (JSON.stringify(actual) !== JSON.stringify(expected)) throw Error(`${JSON.stringify(actual)} is not ${JSON.stringify(expected)}`);
}

function matches(actual, pattern) {
  if (!pattern.test(actual)) throw Error(`${actual} does not match ${pattern}`);
}

function press(key, target = page.document.body, shiftKey = false) {
  target.dispatchEvent(new page.KeyboardEvent("keydown", { key, shiftKey, bubbles: true }));
}

/** At shares of the element's width and height. */
function point(type, selector, across = 0.5, down = 0.5) {
  const { left, top, width, height } = find(selector).getBoundingClientRect();
  const place = { clientX: left + across * width, clientY: top + down * height };
  find(selector).dispatchEvent(new page.PointerEvent(type, { ...place, buttons: 1, bubbles: true }));
}

const click = (selector, across) => point("click", selector, across);

function pointAtSquare(type, square) {
  const shares = [(square.charCodeAt(0) - 96.5) / 8, (8.5 - square[1]) / 8];
  const isFlipped = find("#gauge").matches(".flipped");
  point(type, "#board", ...shares.map((share) => (isFlipped ? 1 - share : share)));
}

const tap = (...squares) => squares.forEach((square) => ["pointerdown", "pointerup"].forEach((type) => pointAtSquare(type, square)));

function pieceOn(square) {
  const piece = find(`[data-square=${square}]`);
  const letter = piece?.getAttribute("href")[1] ?? "-";
  return piece?.matches(".white") ? letter.toUpperCase() : letter;
}

function choose(selector, value, type = "change") {
  find(selector).value = value;
  find(selector).dispatchEvent(new page.Event(type));
}

/** Does something that changes the address, and waits for the page to follow. */
function navigate(act) {
  return new Promise((resolve) => {
    page.addEventListener("popstate", resolve, { once: true });
    act();
  });
}

check("text stays text, and nothing is fetched", "games.html", async () => {
  same([text("#lower .name"), text("#moves .comment")], [MARKUP, MARKUP]);
  press("ArrowDown");
  await navigate(() => press("l"));
  same(all("#intruder, #broken i, #entries i").length, 0);
  same(page.performance.getEntriesByType("resource").length, 0);
});

check("keys and clicks step through the game", "games.html", () => {
  const keys = [["ArrowRight", "e4"], ["ArrowRight", "e5"], ["ArrowLeft", "e5"], ["End", "f7"], ["Home", "e2"]];
  same(keys.map(([key, square]) => (press(key), pieceOn(square))), ["P", "p", "-", "Q", "P"]);
  const clicks = [["[data-path='3']", 0.5, "c4"], ["#forward", 0.5, "c6"], ["#board", 0.1, "c6"], ["#graph", 0.99, "f7"]];
  same(clicks.map(([selector, across, square]) => (click(selector, across), pieceOn(square))), ["B", "n", "-", "Q"]);
  press("f");
  same(["x", "y"].map((axis) => find("[data-square=a1]").getAttribute(axis)), ["700", "0"]);
});

check("moves are played on the page as in the engine", "games.html", () => {
  same(games()[4].positions.length, 6);
  for (const { positions = [] } of games()) {
    positions.slice(1).forEach(({ fen }, ply) => same(page.writeFen(page.play(page.parseFen(positions[ply].fen), positions[ply].played)), fen));
  }
});

check("the author's notes survive, apart from the engine's, and can be hidden", "games.html#6/3", () => {
  same(text("#moves"), "1e4!e5?!For $500.(1…c52.Nf3 +=(2.c3d5))2Nf3--");
  same([all("#moves .sign").length, arrows("drawn"), all("circle.drawn").length], [0, ["f3e5"], 1]);
  click("#show-author");
  same([text("#moves"), all(".drawn").length], ["1e4e52Nf3--", 0]);
});

check("a variation that was not searched is played without a score", "games.html#6/0", () => {
  click(".variation .variation button");
  press("ArrowRight");
  same(["c5", "c3", "d5", "f3"].map(pieceOn), ["p", "P", "p", "-"]);
  same([text("#score"), text("#heading"), all("#candidates td").length], ["–", "2… d5", 0]);
  matches(find("#fen").value, /^rnbqkbnr\/pp2pppp\/8\/2pp4\/4P3\/2P5\/PP1P1PPP\/RNBQKBNR w KQkq - 0 3$/);
});

check("an error shows the better move, whose line has its own figures", "games.html#1/6", () => {
  const before = games()[0].positions[5];
  const gauge = () => Number(find("#gauge .white").style.flexGrow);
  same([text("#heading"), text("#score"), gauge(), arrows("better")], ["3… Nf6 · Blunder", "#1", 1, [before.pv[0].uci]]);
  matches(text("#legend"), /should have been played.*visits.*prior/);
  click("#better button");
  same([text("#heading"), text("#score")], [`3… ${before.pv[0].san}`, page.scoreText(before)]);
  same([gauge() < 0.6, text("#candidates td")], [true, before.pv[1].san]);
  click("#leave");
  same(address(), "#1/6");
});

check("a candidate can be played, and has an address", "games.html#1/0", async () => {
  const candidate = games()[0].positions[0].candidates.find(({ san }) => san !== "e4");
  all("#candidates td:first-child button").find((it) => it.textContent === candidate.san).click();
  same([text("#heading"), text("#score")], [`1. ${candidate.san}`, page.scoreText(candidate)]);
  await navigate(() => page.history.back());
  same(text("#heading"), "White to move");
  await navigate(() => page.history.forward());
  same(text("#heading"), `1. ${candidate.san}`);
});

check("a searched variation has its own verdicts and candidates", "repertoire.html#1/1/v0-4", () => {
  same([text("#heading"), text("#candidates td").endsWith("xh7")], ["3. Qxh7 · Blunder", true]);
  matches(text("#score"), /^−\d/);
});

check("errors are visited in both directions, for one side", "games.html#1/0", () => {
  choose("#side", "black");
  press("m");
  same(address(), "#1/6");
  press("End");
  press("M", page.document.body, true);
  same(address(), "#1/6");
  choose("#side", "white");
  press("Home");
  click("#next-error");
  same(Number(address().slice(3)) === 6, false);
});

check("moves stand in two columns, with clocks and time spent", "player.html#1/3", () => {
  const box = (ply) => find(`[data-path='${ply}']`).getBoundingClientRect();
  same([box(1).top === box(2).top, box(1).left === box(3).left, box(2).left === box(4).left], [true, true, true]);
  same([text("#lower .clock"), text("#upper .clock"), text("[data-path='3'] time")], ["0:08", "0:59", "50s"]);
});

check("FEN and PGN are copied", "games.html#1/1", () => {
  const copied = [];
  page.navigator.clipboard.writeText = async (text) => copied.push(text);
  click("#copy-fen");
  click("#copy-pgn");
  same(copied[0], games()[0].positions[1].fen);
  matches(copied[1], /Nf6 \$4/);
});

check("Back, Up and Down keep the place, and a broken game has an address", "games.html#1/4", async () => {
  press("ArrowUp");
  same(address(), "#1/4");
  press("ArrowDown");
  same([address(), text("#broken h2"), isShown("#board")], ["#2", "Ann – <i>Bo · not analysed", false]);
  press("ArrowUp");
  same(address(), "#1/4");
  await navigate(() => page.history.back());
  same([address(), isShown("#broken")], ["#2", true]);
  await navigate(() => page.history.back());
  same([address(), text("#heading")], ["#1/4", "2… Nc6"]);
});

check("the list is searched, and typing there flips no board", "games.html#1/0", async () => {
  await navigate(() => click("#title"));
  press("f", find("#search"));
  choose("#search", "THIRD", "input");
  same(all("#entries a").map((it) => it.textContent), ["third"]);
  await navigate(() => click("#entries td"));
  same([address(), find("#gauge").className], ["#3/0", ""]);
});

check("a player's summary leads to the worst move", "player.html", async () => {
  same(all("#summary th:first-child").map((it) => it.textContent), ["Colour", "Phase", "Time left", "Worst moves", "Opening"]);
  await navigate(() => click("#worst a"));
  same([text("#heading"), text("#lower .name")], ["3… Nf6 · Blunder", "Doe, Jo"]);
  matches(text("#text"), /Of players at this level, <?\d+% play this and <?\d+% find/);
});

check("mistakes are retried by tapping and dragging, from game to game", "player.html", () => {
  button("Retry all mistakes").click();
  same([text("#heading"), text("#score"), all("#board .arrow").length], ["White to move", "", 0]);
  tap("h5", "e5");
  matches(text("#text"), /is what was played/);
  tap("h5", "a5");
  same(pieceOn("h5"), "Q");
  const { uci } = games()[0].positions[4].pv[0];
  tap(uci.slice(0, 2), uci.slice(2));
  same([text("#heading"), pieceOn(uci.slice(0, 2))], ["Solved", "-"]);
  button("Next").click();
  same(text("#heading"), "Black to move");
  pointAtSquare("pointerdown", "g7");
  pointAtSquare("pointermove", "g6");
  pointAtSquare("pointerup", "g6");
  same([text("#heading"), pieceOn("g6"), button("Next")], ["Solved", "p", undefined]);
});

check("a retry can castle and promote", "repertoire.html#2/1", () => {
  press("r");
  tap("e1", "h1");
  matches(text("#text"), /O-O/);
  tap("b7", "b8");
  button("b8=R#").click();
  same([text("#heading"), pieceOn("b8")], ["Solved", "R"]);
});

check("puzzles are saved as PGN", "player.html", async () => {
  let saved;
  page.URL.createObjectURL = (blob) => ((saved = blob), "");
  page.HTMLAnchorElement.prototype.click = () => {};
  click("#save-all-puzzles");
  same((await saved.text()).match(/Find better than .*?\.(?= })/g), ["Find better than 3. Qxe5+.", "Find better than 3... Nf6."]);
});

check("a suite lists its results, and has an arrow for each right answer", "suite.html", async () => {
  same([text("#list-heading"), all("#entries td:nth-child(3)").map((it) => it.textContent)], ["1 of 2 solved", ["solved", "failed"]]);
  await navigate(() => click("#entries a"));
  same(arrows("answer"), ["a1a8", "b1b8"]);
});

function fitsThePhone() {
  for (const element of [...all("#board, nav > *, #now"), ...all("#text > *")]) {
    const { left, top, right, bottom } = element.getBoundingClientRect();
    const isOnTop = element.contains(page.document.elementFromPoint((left + right) / 2, bottom - 3));
    same([element.id, left >= 0 && top >= 0 && right <= page.innerWidth && bottom <= page.innerHeight && isOnTop], [element.id, true]);
  }
  same([find("#board").getBoundingClientRect().width >= 340, page.document.body.scrollWidth <= page.innerWidth], [true, true]);
}

check("an upright phone shows the board, the buttons and the text", "player.html#2/6", fitsThePhone, [390, 720]);
check("so does one held sideways", "player.html#2/6", fitsThePhone, [844, 390]);

(async () => {
  // A check that waits in vain must not hang the test.
  setTimeout(() => console.log("done"), 300_000);
  for (const { name, address, run, size: [width, height] } of checks) {
    const frame = Object.assign(document.createElement("iframe"), { src: address, width, height });
    await new Promise((resolve) => document.body.replaceChildren(Object.assign(frame, { onload: resolve })));
    page = frame.contentWindow;
    try {
      await run();
      console.log(`passed: ${name}`);
    } catch (error) {
      console.log(`failed: ${name}: ${error.stack.replaceAll("\n", " ")}`);
    }
  }
  console.log("done");
})();
