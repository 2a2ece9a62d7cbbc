// What is said of the current position: its score, the verdict on its move, and the candidates.

/** A line of nodes that can be clicked. */
function lineButtons(nodes) {
  return nodes.map((node, index) =>
    html("button", { class: "move", onclick: () => goTo(node) }, moveNumber(node.parent.position, index === 0) + node.move.san));
}

/** The score of a node, if it has one. A variation that was not searched may begin with a candidate. */
function scoreOf({ analysis, parent, move }) {
  return analysis ?? parent.analysis?.candidates.find(({ uci, visits }) => uci === move.uci && visits > 0) ?? null;
}

function drawHeadline({ score, heading, kind = "", choices, text }) {
  byId("score").textContent = score;
  Object.assign(byId("heading"), { textContent: heading, className: kind });
  fill(byId("choices"), [choices]);
  fill(byId("text"), text.filter(Boolean).map((it) => (it instanceof Node ? it : html("p", {}, it))));
}

function drawVerdict(game, node) {
  const score = scoreOf(node);
  const comment = showsAuthor() && commentText(node.comments);
  const test = testAt(game, node);
  drawHeadline({
    score: score ? scoreText(score) : "–",
    heading: test ? capital(outcomeText(game) || "scored") : headingText(node),
    kind: test ? outcomeText(game) : node.move && engineSign(node.move)?.kind || "",
    choices: [
      node.move?.mark && action("Retry", () => startRetry(node)),
      node.kind !== "game" && html("button", { id: "leave", class: "action", title: "Esc", onclick: leaveSideLine }, "↩ Game"),
    ],
    text: [
      test && `${capital(answerText(test))}. Ouzel chose ${node.analysis.pv[0]?.san ?? "nothing"}.`,
      node.kind !== "game" && sideLineText(node),
      node.move?.mark && errorText(node),
      node.move?.human && humanText(node),
      comment && html("p", { class: "comment" }, comment),
      node.move?.mark && html("p", { id: "better", class: "line" }, "Better was ", lineButtons(betterLine(node))),
    ],
  });
}

const testAt = (game, node) => node.kind === "game" && !node.next && game.test;
const betterLine = ({ parent, anchor }) => engineLine(parent, parent.analysis.pv[0].uci, anchor);

function headingText(node) {
  if (!node.move) return `${capital(node.position.side)} to move`;
  const { mark, human, glyphs } = node.move;
  const verdict = mark ? capital(mark) : human?.praised && "Well found";
  return numberedMove(node) + (showsAuthor() ? glyphsText(glyphs) : "") + (verdict ? ` · ${verdict}` : "");
}

function sideLineText(node) {
  let first = node;
  while (first.parent !== node.start) first = first.parent;
  const owner = node.kind === "engine" ? "Ouzel's line" : "The author's variation";
  return `${owner} from ${numberedMove(first)}.`;
}

function errorText({ move, parent, analysis }) {
  const side = parent.position.side;
  const chances = (score) => percent(side === "white" ? winningChances(score) : 1 - winningChances(score));
  if (move.mate_error === "missed") return `Misses mate in ${Math.abs(parent.analysis.mate)}.`;
  if (move.mate_error === "allowed") return `Allows mate${analysis.mate ? ` in ${Math.abs(analysis.mate)}` : ""}.`;
  return `${capital(side)}'s winning chances fall from ${chances(parent.analysis)} to ${chances(analysis)}.`;
}

function humanText({ move: { human, mark }, parent }) {
  const played = `Of players at this level, ${percent(human.played)} play this`;
  return mark ? `${played} and ${percent(human.best)} find ${parent.analysis.pv[0].san}.` : `${played}.`;
}

/** A candidate that the game or a searched variation plays leads there, and any other to its line. */
function playCandidate(node, uci) {
  const written = [node.next, ...(node.next?.variations ?? []).map(({ nodes }) => nodes[0])];
  goTo(written.find((it) => it?.analysis && it.move.uci === uci) ?? engineLine(node, uci)[0]);
}

function drawCandidates(node) {
  const candidates = node.analysis?.candidates ?? [];
  const row = (candidate) => {
    const { san, uci, prior, visits } = candidate;
    const isPlayed = node.kind !== "engine" && uci === node.next?.move.uci;
    const move = html("button", { class: "move", onclick: () => playCandidate(node, uci) }, san);
    const figures = visits === undefined ? ["", ""] : [compact(visits), percent(prior)];
    const line = html("div", { class: "line" }, lineButtons(engineLine(node, uci)).slice(1));
    return tableRow("td", [move, scoreText(candidate), ...figures, line], { class: isPlayed ? "played" : "" });
  };
  const remark = node.analysis ? "The line ends here." : "Not searched: --variations would check this line.";
  fill(byId("candidates"), candidates.length
    ? [tableRow("th", ["Move", "Score", "Visits", "Prior", "Then"]), candidates.map(row)]
    : [html("caption", {}, remark)]);
}

/** Explains the arrows that are on the board. */
function drawLegend() {
  const meanings = {
    best: "best move", other: "other candidates", better: "should have been played", answer: "right answer", avoid: "to be avoided",
  };
  const shown = Object.entries(meanings).filter(([kind]) => byId("board").querySelector(`.arrow.${kind}`));
  fill(byId("legend"), [
    shown.map(([kind, meaning]) => html("span", { class: kind }, html("i"), meaning)),
    byId("board").querySelector(".label") && html("span", {}, "On an arrow: the search's visits, above the network's prior (its first guess)."),
  ]);
}
