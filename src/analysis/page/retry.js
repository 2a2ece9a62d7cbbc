// Lets the player try again where they erred, by moving the pieces.
//
// `state.retry` has the node of the `error`, the `selected` square, any `promotions` to choose from,
// the last move `tried`, and the `solution` once it is found or shown.

/** The nodes of a game's mistakes and blunders, for the side that is chosen. */
function mistakesIn(number) {
  if (data.games[number].error) return [];
  return errorsOf(treeOf(number), chosenSide(number)).filter(({ move }) => move.puzzle);
}

function startRetry(error, number = state.number) {
  if (!error) return;
  show({ number, node: error, retry: { error } });
  scrollTo(0, 0);
}

function updateRetry(changes) {
  state.retry = { error: state.retry.error, ...changes };
  drawGame();
}

/** Goes on in later games only for the player who is summed up. */
function nextMistake() {
  const end = data.player ? data.games.length : state.number + 1;
  for (let number = state.number; number < end; number++) {
    const error = mistakesIn(number).find(({ order }) => number > state.number || order > state.retry.error.order);
    if (error) return { error, number };
  }
  return null;
}

/** A king may castle by moving onto its rook. */
function legalMoves(from, to) {
  const { parent, move } = state.retry.error;
  const castlesWithRook = ({ san }) =>
    parent.position.castling.includes(to) && to[1] === from[1] && san.replace(/[+#]/, "") === (to > from ? "O-O" : "O-O-O");
  return move.legal.filter((it) => it.uci.startsWith(from) && (!to || squaresOf(it.uci)[1] === to || castlesWithRook(it)));
}

function tryMove(move) {
  updateRetry(move.good ? { solution: move, tried: move } : { tried: move });
}

/** Returns whether the selected piece can go there. */
function moveSelectedTo(square) {
  const moves = state.retry.selected && square ? legalMoves(state.retry.selected, square) : [];
  if (moves.length > 1) updateRetry({ promotions: moves });
  if (moves.length === 1) tryMove(moves[0]);
  return moves.length > 0;
}

/** A piece is moved by two taps, or dragged. */
function onRetryPointer(event) {
  if (!state.retry || state.retry.solution) return;
  const { x, y, square } = pointOnBoard(event, isFlipped());
  const { selected } = state.retry;
  if (event.type === "pointerdown" && !moveSelectedTo(square)) {
    updateRetry({ selected: square && legalMoves(square).length ? square : null });
  } else if (event.type === "pointermove" && selected && event.buttons) {
    const piece = byId("board").querySelector(`[data-square=${selected}]`);
    byId("board").append(build(piece, { x: x - 50, y: y - 50 }, []));
  } else if (event.type === "pointerup" && selected && !moveSelectedTo(square)) {
    drawGame();
  }
}

function retryText({ error, tried, solution, promotions }) {
  const best = error.parent.analysis.pv[0];
  if (promotions) return html("p", {}, "Promote: ", promotions.map((move) => action(move.san, () => tryMove(move))));
  if (solution && !tried) return `${best.san} was best.`;
  if (solution) return solution.uci === best.uci ? `${best.san} is the best move.` : `${solution.san} is good too. The best is ${best.san}.`;
  if (!tried) return `Find better than ${numberedMove(error)}.`;
  if (tried.uci === error.move.uci) return `${tried.san} is what was played. Try again.`;
  return tried.good === false ? `${tried.san} gives up too much. Try again.` : `Ouzel has hardly searched ${tried.san}. Try another move.`;
}

function drawRetry(flipped) {
  const { error, selected, tried, solution } = state.retry;
  const { position, move, analysis } = error.parent;
  const targets = selected ? legalMoves(selected).map(({ uci }) => ({ square: squaresOf(uci)[1], kind: "target" })) : [];
  drawBoard(solution
    ? { flipped, position: play(position, solution), move: solution }
    : { flipped, position, move: move && { uci: move.uci }, rings: selected ? [{ square: selected, kind: "selected" }, ...targets] : [] });
  const next = solution && nextMistake();
  drawHeadline({
    score: "",
    heading: !solution ? `${capital(position.side)} to move` : tried ? "Solved" : "The answer",
    kind: solution && tried ? "solved" : "",
    choices: [
      !solution && action("Show answer", () => updateRetry({ solution: analysis.pv[0] })),
      next && action("Next", () => startRetry(next.error, next.number)),
      action("↩ Game", () => goTo(error)),
    ],
    text: [retryText(state.retry), solution && html("p", { class: "line" }, "Best line ", lineButtons(betterLine(error)))],
  });
}
