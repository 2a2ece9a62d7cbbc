// The view of one game: the players, the gauge and the board, with the panels beside them.

/** The side of the player who is summed up, or of a lone position's mover, is at the bottom. */
function isFlipped() {
  const { player, positions } = currentGame();
  const own = state.retry?.error.parent.position.side ?? player ?? (positions.length === 1 && currentTree().main[0].position.side);
  return (own === "black") !== state.isTurned;
}

/** The time that `side` has left at a node of the main line. */
function clockAt(node, side) {
  const own = node.position.side === side ? node.parent : node;
  return own?.move?.clock;
}

function drawPlayer(row, side, node) {
  const { tags, accuracy } = currentGame();
  const errors = errorsOf(currentTree(), side).filter(({ kind }) => kind === "game");
  const count = ([mark, sign]) => {
    const number = errors.filter(({ move }) => move.mark === mark).length;
    return number > 0 && html("span", { class: `sign ${mark}`, title: capital(mark) }, `${number} ${sign}`);
  };
  const clock = clockAt(node.anchor, side);
  fill(row, [
    html("i", { class: side }),
    html("span", { class: "name" }, known(tags[capital(side)]) || capital(side)),
    html("span", { class: "rating" }, known(tags[`${capital(side)}Elo`])),
    Object.entries(SIGNS).map(count),
    accuracy[side] !== null && html("span", { class: "accuracy", title: "Accuracy" }, html("b", {}, `${accuracy[side].toFixed(1)}%`), html("small", {}, " accuracy")),
    clock !== undefined && html("time", { class: "clock" }, clockText(clock)),
  ]);
}

/** Without a score it is all grey. */
function drawGauge(score, flipped) {
  const white = score && winningChances(score);
  const shares = score ? [white, 0, 1 - white] : [0, 1, 0];
  shares.forEach((share, at) => (byId("gauge").children[at].style.flexGrow = share));
  byId("gauge").className = flipped ? "flipped" : "";
  byId("gauge").title = score ? `White's winning chances: ${percent(white)}` : "";
}

/** The arrows and rings of the commands `[%cal]` and `[%csl]`. */
function authorDrawings(comments = []) {
  const commands = [...comments.join(" ").matchAll(/\[%c[as]l\s([^\]]*)\]/g)];
  const all = commands.flatMap(([, list]) => list.match(/[RGBY]([a-h][1-8]){1,2}/g) ?? []);
  const describe = (text) => ({ uci: text.slice(1), square: text.slice(1), kind: `drawn ${text[0]}` });
  return {
    arrows: all.filter((text) => text.length > 3).map(describe),
    rings: all.filter((text) => text.length === 3).map(describe),
  };
}

/** After an error there is only the best reply, beside the move that should have been played. */
function drawAnalysedBoard(node, flipped) {
  const { arrows, rings } = authorDrawings(showsAuthor() ? node.comments : []);
  const test = testAt(currentGame(), node);
  if (test) {
    arrows.push(...test.bm_uci.map((uci) => ({ uci, kind: "answer" })), ...test.am_uci.map((uci) => ({ uci, kind: "avoid" })));
  }
  let candidates = [];
  if (byId("show-arrows").checked && node.analysis) {
    const isShown = ({ visits }, place) => place === 0 || (place < 4 && visits >= node.analysis.visits / 20);
    candidates = node.analysis.candidates.filter(isShown).slice(0, node.move?.mark || test ? 1 : undefined);
    if (node.move?.mark) arrows.push({ uci: node.parent.analysis.pv[0].uci, kind: "better" });
  }
  drawBoard({ position: node.position, flipped, move: node.move, candidates, arrows, rings });
}

function drawGame() {
  const { node, retry } = state;
  const { main } = currentTree();
  const flipped = isFlipped();
  byId("game").className = retry ? "retrying" : node.kind;
  drawPlayer(byId(flipped ? "upper" : "lower"), "white", node);
  drawPlayer(byId(flipped ? "lower" : "upper"), "black", node);
  drawGauge(retry ? null : scoreOf(node), flipped);
  if (retry) {
    drawRetry(flipped);
  } else {
    drawAnalysedBoard(node, flipped);
    drawVerdict(currentGame(), node);
    drawCandidates(node);
    drawLegend();
  }
  byId("graph").toggleAttribute("hidden", main.length < 2);
  byId("sheet").hidden = !byId("moves").firstChild;
  drawGraph(main, node.anchor.ply);
  markCurrentMove(node);
  byId("fen").value = byId("board").getAttribute("aria-label");
  byId("status").textContent = "";
  byId("retry-all").disabled = byId("save-puzzles").disabled = mistakesIn(state.number).length === 0;
}

function drawBrokenGame(game) {
  const [heading, cause, text] = byId("broken").children;
  heading.textContent = gameTitle(game);
  cause.textContent = `Line ${game.line}: ${game.error}`;
  text.textContent = game.text;
}
