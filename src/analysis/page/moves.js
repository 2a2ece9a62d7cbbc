// The move list: two columns for the game, and the author's comments and variations across both.

const showsAuthor = () => byId("show-author").checked;
const commentSpan = (comments) => commentText(comments) && html("span", { class: "comment" }, commentText(comments));

/** The author's signs are part of the move, and the engine's stand apart. */
function moveButton(node, number) {
  const { san, glyphs, spent } = node.move;
  const engine = engineSign(node.move);
  node.button = html("button", { class: "move", "data-path": node.path, onclick: () => goTo(node) },
    number && html("small", {}, number),
    san,
    showsAuthor() && glyphs && html("span", { class: "glyphs" }, glyphsText(glyphs)),
    engine && html("span", { class: `sign ${engine.kind}`, title: `Ouzel: ${engine.kind}` }, engine.sign),
    spent !== undefined && html("time", {}, spentText(spent)));
  return node.button;
}

/** What the author has written after a move. */
function authorNotes({ comments, variations }) {
  return showsAuthor() ? [commentSpan(comments), ...variations.map(variationSpan)].filter(Boolean) : [];
}

function variationSpan({ comments, nodes, unread }) {
  let resumes = true;
  const moves = nodes.map((node) => {
    const number = moveNumber(node.parent.position, resumes);
    const notes = authorNotes(node);
    resumes = notes.length > 0;
    return [moveButton(node, number), notes];
  });
  return html("span", { class: "variation" }, "(", commentSpan(comments), moves, unread, ")");
}

function drawMoves({ result, unread, warning }, { main }) {
  const wideRow = (...content) => html("div", { class: "wide" }, content);
  let resumes = true;
  const cells = main.map((node) => {
    const notes = authorNotes(node);
    const before = node.parent?.position;
    const beginsRow = before && (resumes || before.side === "white");
    resumes = notes.length > 0 || !before;
    return [
      beginsRow && html("span", { class: "number" }, before.fullmoves),
      beginsRow && before.side === "black" && html("span", { class: "gap" }, "…"),
      before && moveButton(node),
      notes.length > 0 && wideRow(notes),
    ];
  });
  const ending = [unread, warning && capital(warning), result !== "*" && html("b", {}, result)];
  fill(byId("moves"), [cells, ending.filter(Boolean).map((it) => wideRow(it))]);
}

/** An engine's line is shown at the move that it leaves from. */
function markCurrentMove(node) {
  const sheet = byId("sheet");
  sheet.querySelector(".current")?.classList.remove("current");
  const button = [node, node.start, node.anchor].find((it) => it?.button?.isConnected)?.button;
  button?.classList.add("current");
  sheet.scrollTop = (button?.offsetTop ?? 0) - sheet.clientHeight / 2;
}
