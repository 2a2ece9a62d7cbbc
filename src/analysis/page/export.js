// Takes text out of the page: to the clipboard, or to a file.

async function copyText(what, text) {
  try {
    await navigator.clipboard.writeText(text);
    byId("status").textContent = `${what} copied`;
  } catch {
    byId("status").textContent = "The browser does not allow copying";
  }
}

/** Those of the games with these numbers, for the side that is chosen. */
function savePuzzles(numbers) {
  const puzzles = numbers.flatMap(mistakesIn).map(({ move }) => move.puzzle);
  const href = URL.createObjectURL(new Blob(puzzles, { type: "application/x-chess-pgn" }));
  html("a", { href, download: "puzzles.pgn" }).click();
}
