// Connects the buttons and keys, and shows the page.

/** By the id of their buttons. */
const commands = {
  first: () => goTo(currentTree().main[0]),
  back: () => goTo(state.node.parent),
  forward: () => goTo(state.node.next),
  last: () => goTo(currentTree().main.at(-1)),
  "previous-error": () => stepError(-1),
  "next-error": () => stepError(1),
  flip() {
    state.isTurned = !state.isTurned;
    drawGame();
  },
  "retry-all": () => startRetry(mistakesIn(state.number)[0]),
  "save-puzzles": () => savePuzzles([state.number]),
  "save-all-puzzles": () => savePuzzles([...data.games.keys()]),
  "copy-fen": () => copyText("FEN", byId("fen").value),
  "copy-pgn": () => copyText("PGN", currentGame().pgn),
};
const boardKeys = {
  home: commands.first,
  arrowleft: commands.back,
  arrowright: commands.forward,
  end: commands.last,
  escape: leaveSideLine,
  f: commands.flip,
  m: ({ shiftKey }) => stepError(shiftKey ? -1 : 1),
  r: () => (state.node.move?.mark ? startRetry(state.node) : commands["retry-all"]()),
};
/** These work on a broken game too. */
const gameKeys = {
  arrowup: () => stepGame(-1),
  arrowdown: () => stepGame(1),
  l: () => (location.hash = "list"),
};

function onKey(event) {
  const isTyping = event.target.matches("select, input:not([type=checkbox])");
  if (isTyping || state.isOverview || event.ctrlKey || event.altKey || event.metaKey) return;
  const key = event.key.toLowerCase();
  const command = gameKeys[key] ?? (isInGame() ? boardKeys[key] : null);
  if (!command) return;
  event.preventDefault();
  command(event);
}

for (const [id, command] of Object.entries(commands)) byId(id).onclick = command;
addEventListener("keydown", onKey);
addEventListener("popstate", followAddress);
addEventListener("resize", () => isInGame() && drawGame());
addEventListener("pointermove", onRetryPointer);
addEventListener("pointerup", onRetryPointer);
byId("board").onpointerdown = onRetryPointer;
byId("board").onclick = (event) => {
  if (!state.retry) commands[pointOnBoard(event, false).x < 400 ? "back" : "forward"]();
};
byId("graph").onclick = (event) => goTo(nodeUnderPointer(currentTree().main, event));
byId("graph").onpointermove = (event) => event.buttons && !state.retry && byId("graph").onclick(event);
byId("search").oninput = () => drawList();
byId("fen").onfocus = ({ target }) => target.select();
byId("show-arrows").onchange = drawGame;
byId("show-author").onchange = () => {
  drawMoves(currentGame(), currentTree());
  drawGame();
};
byId("side").onchange = ({ target }) => {
  // The keys then step through the game again, not through the menu.
  target.blur();
  drawGame();
};

const sides = { ...(data.player && { player: "Own errors" }), both: "All errors", white: "White's errors", black: "Black's errors" };
fill(byId("side"), Object.entries(sides).map(([value, label]) => html("option", { value }, label)));
const fileName = (path) => path.split(/[\\/]/).pop();
byId("about").textContent = [
  fileName(data.network),
  data.nodes ? `${data.nodes.toLocaleString("en")} nodes` : `${data.movetime} ms a position`,
  data.human && `players' level: ${fileName(data.human)}`,
].filter(Boolean).join(" · ");
byId("save-all-puzzles").hidden = Boolean(data.suite);
if (data.player) drawSummary(data.player);
followAddress();
