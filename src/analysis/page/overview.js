// The overview: a player's summary, and the list of games or of a suite's results.

/** The list grows by this many rows at a time. */
const LIST_ROWS = 500;

const link = (address, ...children) => html("a", { href: `#${address}` }, children);
const accuracyText = (accuracy) => (accuracy === null || accuracy === undefined ? "" : `${accuracy.toFixed(1)}%`);

/** A row that leads where its link does. */
function linkedRow(address, cells, attributes = {}) {
  const onclick = ({ target }) => void (target.closest("a") || (location.hash = address));
  return tableRow("td", cells, { ...attributes, onclick });
}

function groupCard(heading, groups) {
  const row = ({ name, games, moves, accuracy, inaccuracies, mistakes, blunders }) => {
    const meter = html("span", { class: "meter", style: `--share: ${accuracy.toFixed(0)}%` }, accuracyText(accuracy));
    return tableRow("td", [name, games, moves, meter, inaccuracies, mistakes, blunders]);
  };
  const signs = Object.entries(SIGNS).map(([mark, sign]) => html("span", { class: `sign ${mark}`, title: capital(mark) }, sign));
  const head = tableRow("th", [heading, "Games", "Moves", "Accuracy", ...signs]);
  return groups.length > 0 && html("section", { class: "card scroller" }, html("table", { class: "groups" }, head, groups.map(row)));
}

function worstCard(worst) {
  const row = ({ game, ply, san, mark, loss, opponent }) => {
    const move = link(`${game}/${ply}`, san.replace("...", "…"), html("span", { class: `sign ${mark}` }, SIGNS[mark]));
    return linkedRow(`${game}/${ply}`, [move, `−${percent(loss)}`, game, opponent]);
  };
  const head = tableRow("th", ["Worst moves", "Chances", "Game", "Against"]);
  return worst.length > 0 && html("section", { class: "card scroller" }, html("table", { id: "worst" }, head, worst.map(row)));
}

function drawSummary({ names, games, by_colour, by_opening, by_phase, by_time_left, worst }) {
  const retryAll = () => {
    const number = data.games.findIndex((_, number) => mistakesIn(number).length > 0);
    if (number >= 0) startRetry(mistakesIn(number)[0], number);
  };
  fill(byId("summary"), [
    html("div", { class: "bar" },
      html("h2", {}, `${names.join(", ")}: ${games} ${games === 1 ? "game" : "games"}`),
      worst.some(({ mark }) => mark !== "inaccuracy") && action("Retry all mistakes", retryAll)),
    html("div", {}, groupCard("Colour", by_colour), groupCard("Phase", by_phase), groupCard("Time left", by_time_left)),
    html("div", {}, worstCard(worst), groupCard("Opening", by_opening)),
  ]);
}

function gameCells(game) {
  const { tags, accuracy } = game;
  const name = playersText(tags) || known(tags.Event) || `Line ${game.line}`;
  const accuracies = [accuracy?.white, accuracy?.black].map(accuracyText);
  return [name, outcomeText(game), ...accuracies, dateText(tags), known(tags.Event), known(tags.Opening) || known(tags.ECO)];
}

function testCells(game) {
  const last = game.positions?.at(-1);
  const name = known(game.tags.Event) || `Line ${game.line}`;
  return [name, outcomeText(game), last?.pv[0]?.san, last && scoreText(last), game.test ? answerText(game.test) : game.error];
}

/** Lists the games that have all the words of the search among their cells and tags. */
function drawList(limit = LIST_ROWS) {
  const [cellsOf, headings] = data.suite
    ? [testCells, ["Position", "Result", "Found", "Score", "Asked"]]
    : [gameCells, ["Players", "Result", "White", "Black", "Date", "Event", "Opening"]];
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const matches = data.games.flatMap((game, number) => {
    const cells = cellsOf(game);
    const text = [...cells, ...Object.values(game.tags)].join(" ").toLowerCase();
    return words.every((word) => text.includes(word)) ? [{ number, cells }] : [];
  });
  const row = ({ number, cells: [name, outcome, ...rest] }) => {
    const kind = `${data.suite ? outcome : ""} ${number === state.number ? "current" : ""}`;
    return linkedRow(number + 1, [number + 1, link(number + 1, name), outcome, ...rest], { class: kind });
  };
  fill(byId("entries"), [tableRow("th", ["", ...headings]), matches.slice(0, limit).map(row)]);
  byId("list-heading").textContent = suiteText() || `Games: ${matches.length} of ${data.games.length}`;
  Object.assign(byId("more"), { hidden: matches.length <= limit, onclick: () => drawList(limit + LIST_ROWS) });
}

function suiteText() {
  const { tests, solved, points, most_points } = data.suite ?? {};
  return [tests && `${solved} of ${tests} solved`, most_points && `${points} of ${most_points} points`].filter(Boolean).join(", ");
}
