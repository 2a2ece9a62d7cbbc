const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
/** `detour` is a place in a variation or an engine's line: the ply that it leaves from, its moves, and how many are played. */
const state = { number: 0, ply: 0, flipped: false, detour: null };
const game = () => data.games[state.number];

const known = (tag) => (tag && !/^[?. -]*$/.test(tag) ? tag : "");
const sideAt = ({ fen }) => (fen.split(" ")[1] === "w" ? "white" : "black");
const capital = (word) => word[0].toUpperCase() + word.slice(1);

function title({ error, line, tags, result, test }) {
  if (error) return `Line ${line}: not analysed`;
  const players = known(tags.White) || known(tags.Black) ? `${tags.White ?? "?"} – ${tags.Black ?? "?"}` : "";
  const date = known(tags.Date).replace(/\.\?\?/g, "");
  const outcome = test ? { true: "solved", false: "failed" }[test.solved] : result !== "*" && result;
  return [players, known(tags.Event), date, outcome].filter(Boolean).join(" · ") || `Line ${line}`;
}

function valueText({ cp, mate, wdl }) {
  if (mate === 0) return wdl[0] > wdl[2] ? "1–0" : "0–1";
  if (mate !== null) return `#${mate}`.replace("-", "−");
  return (cp > 0 ? "+" : cp < 0 ? "−" : "") + (Math.abs(cp) / 100).toFixed(2);
}

/** The number before the move that comes `later` plies after a position. */
function moveNumber(position, later, resumes) {
  const ply = later + (sideAt(position) === "black");
  const number = Number(position.fen.split(" ")[5]) + (ply >> 1);
  return ply % 2 === 0 ? `${number}.` : resumes ? `${number}…` : "";
}

function button(attributes, onclick, ...children) {
  return Object.assign(html("button", attributes, ...children), { onclick });
}

const glyphText = (glyph) => GLYPHS[glyph] ?? glyph;

/** A move with its signs. The author's judgement comes before the engine's mark. */
function moveText({ san, mark, glyphs = [] }) {
  const signs = glyphs.map(glyphText);
  const judgement = signs.find((sign) => /^[!?]/.test(sign)) ?? SIGNS[mark] ?? "";
  return [san + judgement, ...signs.filter((sign) => sign !== judgement)].join(" ");
}

function notes(comments = []) {
  const texts = comments.map((text) => text.replace(/\[%[^\]]*\]/g, "").trim());
  return texts.filter(Boolean).map((text) => html("span", { class: "note" }, text));
}

/** The squares and arrows that comments draw, each as a colour's letter and one or two squares. */
function drawings(comments = []) {
  const commands = [...comments.join(" ").matchAll(/\[%c[as]l ([^\]]*)\]/g)];
  return commands.flatMap(([, list]) => list.match(/[RGBY]([a-h][1-8]){1,2}/g) ?? []);
}

/** A variation that follows `before`, which are moves from the position after `ply`. */
function drawVariation({ comments, moves, unread }, ply, before) {
  const line = [...before, ...moves];
  const parts = notes(comments);
  let resumes = true;
  moves.forEach((move, index) => {
    const later = before.length + index;
    const number = moveNumber(game().positions[ply], later, resumes);
    move.button = button({ class: move.mark ?? "" }, () => go(ply, { ply, line, length: later + 1 }),
      number && html("small", {}, number), moveText(move));
    const after = [...notes(move.comments), ...(move.lines ?? []).map((it) => drawVariation(it, ply, line.slice(0, later)))];
    parts.push(move.button, ...after);
    resumes = after.length > 0;
  });
  return html("span", { class: "variation" }, "(", ...parts, unread ?? "", ")");
}

function drawSheet() {
  const { positions, result, unread, warning } = game();
  const sheet = document.createDocumentFragment();
  positions.forEach((position, ply) => {
    const variations = (positions[ply - 1]?.played.lines ?? []).map((it) => drawVariation(it, ply - 1, []));
    const after = [...notes(position.comments), ...variations];
    sheet.append(...after);
    if (!position.played) return;
    const number = moveNumber(position, 0, ply === 0 || after.length > 0);
    sheet.append(button({ class: position.played.mark ?? "", "data-ply": ply + 1 }, () => go(ply + 1),
      number && html("small", {}, number), moveText(position.played)));
  });
  if (unread) sheet.append(html("span", { class: "note" }, unread));
  if (result !== "*") sheet.append(html("b", { class: "note" }, result));
  if (warning) sheet.append(html("div", { class: "note" }, capital(warning)));
  byId("moves").replaceChildren(sheet);
}

function drawPlayer(row, side) {
  const { tags, positions, accuracy } = game();
  const counts = Object.entries(SIGNS).flatMap(([mark, sign]) => {
    const count = positions.filter((it) => it.played?.mark === mark && sideAt(it) === side).length;
    return count ? [html("span", { class: `count ${mark}`, title: capital(mark) }, `${count} ${sign}`)] : [];
  });
  row.replaceChildren(
    html("i", { class: side }),
    html("span", { class: "name" }, known(tags[capital(side)]) || capital(side)),
    html("span", { class: "rating" }, known(tags[`${capital(side)}Elo`])),
    ...counts,
    accuracy[side] === null ? "" : html("span", { class: "accuracy" }, html("b", {}, `${accuracy[side].toFixed(1)}%`), " accuracy"),
  );
}

function drawLine(row, heading, ply) {
  const position = game().positions[ply];
  const moves = (position?.pv ?? []).map(({ san }, later) => {
    const isCurrent = state.detour?.line === position.pv && state.detour.length === later + 1;
    const text = moveNumber(position, later, later === 0) + san;
    return button({ class: isCurrent ? "current" : "" }, () => go(state.ply, { ply, line: position.pv, length: later + 1 }), text);
  });
  row.replaceChildren(moves.length ? heading : "", ...moves);
}

function drawCandidates({ candidates, played }) {
  const most = Math.max(1, ...candidates.map(({ visits }) => visits));
  const cell = (content) => html("td", {}, content);
  const rows = candidates.map((candidate) => {
    const { san, uci, prior, visits } = candidate;
    return html("tr", { class: uci === played?.uci ? "played" : "" },
      ...[san, visits || candidate.mate ? valueText(candidate) : "", percent(prior), visits.toLocaleString("en")].map(cell),
      cell(html("i", { style: `transform: scaleX(${visits / most})` })));
  });
  byId("candidates").tBodies[0].replaceChildren(...rows);
}

function verdictText(position) {
  const { test, positions } = game();
  const before = positions[state.ply - 1];
  if (test && !position.played) {
    const answers = [
      test.bm.length && `best ${test.bm.join(", ")}`,
      test.am.length && `avoid ${test.am.join(", ")}`,
      test.mate && `mate in ${Math.abs(test.mate)}`,
      test.most_points && `${test.points} of ${test.most_points} points`,
    ];
    return { true: "Solved: ", false: "Failed: ", null: "" }[test.solved] + answers.filter(Boolean).join("; ");
  }
  if (!before) return `${capital(sideAt(position))} to move`;
  const { san, mark } = before.played;
  const move = `${moveNumber(before, 0, true)} ${san}`;
  return mark ? `${move}${SIGNS[mark]} ${capital(mark)}` : move;
}

function draw() {
  const { ply, detour, flipped } = state;
  const { positions } = game();
  const [position, played] = [positions[ply], positions[ply - 1]?.played];
  const pieces = piecesOf(positions[detour?.ply ?? ply].fen);
  const line = detour ? detour.line.slice(0, detour.length) : [];
  line.forEach((move) => play(pieces, move));
  const [last, candidates] = [line.at(-1), detour ? [] : position.candidates];
  drawBoard(byId("board"), { pieces, flipped, move: last ?? played, candidates, drawings: drawings((last ?? position).comments) });
  byId("board").setAttribute("aria-label", position.fen);
  drawPlayer(byId(flipped ? "upper" : "lower"), "white");
  drawPlayer(byId(flipped ? "lower" : "upper"), "black");
  byId("gauge").className = flipped ? "flipped" : "";
  const valued = last?.wdl ? last : position;
  valued.wdl.forEach((share, at) => (byId("gauge").children[at].style.flexGrow = share));

  const chances = ["White", "draw", "Black"].map((name, at) => `${name} ${Math.round(valued.wdl[at] / 10)}%`);
  byId("score").textContent = valueText(valued);
  byId("chances").textContent = chances.join(" · ");
  Object.assign(byId("verdict"), { textContent: verdictText(position), className: played?.mark ?? "" });
  drawLine(byId("better"), "Better was ", played?.mark ? ply - 1 : -1);
  drawLine(byId("best"), "Best line ", ply);
  drawCandidates(position);
  byId("graph-card").hidden = positions.length < 2;
  drawGraph(byId("graph"), positions, ply);

  const sheet = byId("moves");
  sheet.querySelector(".current")?.classList.remove("current");
  const current = last?.button ?? sheet.querySelector(`[data-ply="${ply}"]`);
  current?.classList.add("current");
  sheet.parentNode.scrollTop = (current?.offsetTop ?? 0) - sheet.parentNode.clientHeight / 2;
}

function go(ply, detour = null) {
  if (!game()?.positions) return;
  state.ply = Math.min(Math.max(ply, 0), game().positions.length - 1);
  state.detour = detour;
  draw();
  history.replaceState(null, "", `#${state.number + 1}/${state.ply}`);
}

/** Moves along a variation or an engine's line if the board shows one, and else along the game. */
function step(plies) {
  const { detour, ply } = state;
  if (!detour) return go(ply + plies);
  const length = Math.min(detour.length + plies, detour.line.length);
  go(ply, length > 0 ? { ...detour, length } : null);
}

function open(number, ply = 0) {
  state.number = Math.max(Math.min(number, data.games.length - 1), 0);
  const { error, line, text } = game() ?? { error: "No game was analysed" };
  byId("games").selectedIndex = state.number;
  byId("broken").hidden = !error;
  document.querySelector("main").hidden = Boolean(error);
  byId("broken").firstChild.textContent = line ? `Line ${line}: ${error ?? ""}` : error;
  byId("broken").lastChild.textContent = text ?? "";
  if (error) return;
  document.title = title(game());
  drawSheet();
  go(ply);
}

const actions = {
  first: () => go(0),
  back: () => step(-1),
  forward: () => step(1),
  last: () => go(Infinity),
  flip() {
    state.flipped = !state.flipped;
    go(state.ply, state.detour);
  },
  error() {
    const marked = (game()?.positions ?? []).flatMap(({ played }, ply) => (played?.mark ? [ply + 1] : []));
    go(marked.find((ply) => ply > state.ply) ?? marked[0] ?? state.ply);
  },
};
const keys = {
  Home: actions.first,
  ArrowLeft: actions.back,
  ArrowRight: actions.forward,
  End: actions.last,
  ArrowUp: () => open(state.number - 1),
  ArrowDown: () => open(state.number + 1),
  Escape: () => go(state.ply),
  f: actions.flip,
  m: actions.error,
};

function followAddress() {
  const [number, ply] = location.hash.slice(1).split("/").map((text) => parseInt(text));
  open((number || 1) - 1, ply || 0);
}

for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;
addEventListener("keydown", (event) => {
  const action = keys[event.key] ?? keys[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.altKey || event.metaKey) return;
  event.preventDefault();
  action();
});
addEventListener("resize", () => go(state.ply, state.detour));
addEventListener("hashchange", followAddress);
byId("games").onchange = ({ target }) => open(target.selectedIndex);
byId("board").onclick = ({ clientX }) => {
  const { left, width } = byId("board").getBoundingClientRect();
  step(clientX < left + width / 2 ? -1 : 1);
};
byId("graph").onclick = (event) => go(plyUnder(byId("graph"), event, game().positions));
byId("graph").onpointermove = (event) => event.buttons && byId("graph").onclick(event);

data.games.forEach((it, number) => byId("games").append(html("option", {}, `${number + 1}. ${title(it)}`)));
byId("about").textContent = [
  data.suite?.tests && `${data.suite.solved} of ${data.suite.tests} solved`,
  data.suite?.most_points && `${data.suite.points} of ${data.suite.most_points} points`,
  data.network.split(/[\\/]/).pop(),
  data.nodes ? `${data.nodes.toLocaleString("en")} nodes` : `${data.movetime} ms a position`,
].filter(Boolean).join(" · ");
followAddress();
