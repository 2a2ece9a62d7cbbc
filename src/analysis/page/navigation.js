// Where the reader is, and how that follows the address: `#list`, or `#GAME/PLY` and a side line's path.

const data = JSON.parse(byId("data").textContent);
/** `number` is the game's index, or null before one is opened. A broken game has no `node`. */
const state = { isOverview: false, number: null, node: null, retry: null, isTurned: false };
/** By game: its tree once it is needed, and the node where the reader left it. */
const trees = new Map();
const places = new Map();

function treeOf(number) {
  if (!trees.has(number)) trees.set(number, buildTree(data.games[number]));
  return trees.get(number);
}

const currentGame = () => data.games[state.number];
const currentTree = () => treeOf(state.number);
const isInGame = () => !state.isOverview && Boolean(state.node);

/** Whose errors are visited: "white", "black" or "both". */
function chosenSide(number) {
  const { value } = byId("side");
  return value === "player" ? data.games[number].player : value;
}

function draw() {
  const game = state.isOverview ? null : currentGame();
  byId("overview").hidden = Boolean(game);
  byId("broken").hidden = !game?.error;
  byId("game").hidden = !isInGame();
  document.title = game ? gameTitle(game) : "Ouzel analysis";
  byId("title").hidden = !game;
  byId("title").textContent = game ? `☰ ${state.number + 1}/${data.games.length} · ${gameTitle(game)}` : "";
  if (!game) drawList();
  else if (game.error) drawBrokenGame(game);
  else drawGame();
}

/**
 * Shows a `node` of a game, or else the one where the reader left it. Another game or the way into
 * a side line makes an entry in the browser's history, and other moves change the current entry.
 */
function show({ number, node, retry = null, isFromAddress = false }) {
  const game = data.games[number];
  node = game.error ? null : (node ?? places.get(number) ?? treeOf(number).main[0]);
  const isOtherGame = number !== state.number;
  const isNewEntry = isOtherGame || state.isOverview || (state.node?.kind === "game" && node.kind !== "game");
  if (isOtherGame || state.isOverview) scrollTo(0, 0);
  if (isOtherGame && node) drawMoves(game, treeOf(number));
  Object.assign(state, { isOverview: false, number, node, retry });
  places.set(number, node);
  draw();
  const address = `#${number + 1}${node ? `/${node.path}` : ""}`;
  history[isNewEntry && !isFromAddress ? "pushState" : "replaceState"](null, "", address);
}

function goTo(node) {
  if (node) show({ number: state.number, node });
}

function followAddress() {
  const [, number, path] = location.hash.match(/^#(\d+)(?:\/(.*))?/) ?? [];
  const beginsWithList = !number && Boolean(data.player || (data.suite && data.games.length > 1));
  if (location.hash === "#list" || beginsWithList || data.games.length === 0) {
    Object.assign(state, { isOverview: true, retry: null });
    return draw();
  }
  const index = Math.min(Math.max((number ?? 1) - 1, 0), data.games.length - 1);
  const node = path && !data.games[index].error ? findNode(treeOf(index), path) : null;
  show({ number: index, node, isFromAddress: true });
}

function stepGame(step) {
  if (data.games[state.number + step]) show({ number: state.number + step });
}

const leaveSideLine = () => goTo(state.retry?.error ?? state.node.anchor);

/** To the next error, or with a `step` of -1 to the one before. It wraps around. */
function stepError(step) {
  const errors = errorsOf(currentTree(), chosenSide(state.number));
  if (step < 0) errors.reverse();
  goTo(errors.find(({ order }) => step * (order - state.node.order) > 0) ?? errors[0]);
}
