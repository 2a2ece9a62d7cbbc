// Moves, scores, times and tags as people read them.

const SIGNS = { inaccuracy: "?!", mistake: "?", blunder: "??" };
/** The numeric annotation glyphs that have a customary sign. */
const GLYPHS = {
  $1: "!", $2: "?", $3: "!!", $4: "??", $5: "!?", $6: "?!", $7: "□", $10: "=", $11: "=", $13: "∞",
  $14: "+=", $15: "=+", $16: "±", $17: "∓", $18: "+−", $19: "−+", $22: "⨀", $23: "⨀", $32: "⟳", $33: "⟳",
  $36: "↑", $37: "↑", $40: "→", $41: "→", $44: "=∞", $45: "=∞", $132: "⇆", $133: "⇆", $138: "⨁", $139: "⨁",
  $140: "∆", $142: "⌓", $146: "N",
};
/** The centipawns of a win that is known, but not its length. */
const KNOWN_WIN = 10000;

const capital = (word) => word[0].toUpperCase() + word.slice(1);
const percent = (share) => `${share < 0.01 ? "<1" : Math.round(100 * share)}%`;
const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;
/** A tag's value, unless it stands for an unknown one. */
const known = (tag) => (tag && !/^[?. -]*$/.test(tag) ? tag : "");
const dateText = (tags) => known(tags.Date).replace(/\.\?\?/g, "");

function playersText({ White, Black }) {
  return known(White) || known(Black) ? `${White ?? "?"} – ${Black ?? "?"}` : "";
}

function outcomeText({ error, result, test }) {
  if (error) return "not analysed";
  if (test) return { true: "solved", false: "failed", null: "" }[test.solved];
  return result === "*" ? "" : result;
}

function gameTitle(game) {
  const { tags, line } = game;
  const name = [playersText(tags), known(tags.Event), dateText(tags)].filter(Boolean).join(" · ");
  return [name || `Line ${line}`, outcomeText(game)].filter(Boolean).join(" · ");
}

function scoreText({ cp, mate, wdl }) {
  if (mate === 0) return wdl[0] > wdl[2] ? "1–0" : "0–1";
  if (mate !== null) return `#${mate}`.replace("-", "−");
  const sign = cp > 0 ? "+" : cp < 0 ? "−" : "";
  return sign + (Math.abs(cp) >= KNOWN_WIN ? "Win" : (Math.abs(cp) / 100).toFixed(2));
}

/** White's winning chances from 0 to 1, on the scale that the marks go by. */
function winningChances({ cp, mate, wdl }) {
  return mate === null ? 1 / (1 + Math.exp(-0.00368208 * cp)) : wdl[0] / 1000;
}

/** The number before a move from `position`. Black's has one only where a line begins or resumes. */
function moveNumber({ side, fullmoves }, resumes = true) {
  return side === "white" ? `${fullmoves}.` : resumes ? `${fullmoves}…` : "";
}

const numberedMove = (node) => `${moveNumber(node.parent.position)} ${node.move.san}`;

/** The author's signs after a move. */
function glyphsText(glyphs = []) {
  const signs = glyphs.map((glyph) => GLYPHS[glyph] ?? glyph);
  return signs.map((sign, place) => (place === 0 && /^[!?]/.test(sign) ? sign : ` ${sign}`)).join("");
}

/** The words of comments, without their commands. */
function commentText(comments = []) {
  return comments.map((text) => text.replace(/\[%[^\]]*\]/g, "").trim()).filter(Boolean).join(" ");
}

function clockText(seconds) {
  const whole = Math.floor(seconds);
  const twoDigits = (number) => `${number}`.padStart(2, "0");
  const minutes = Math.floor(whole / 60) % 60;
  const start = whole >= 3600 ? `${Math.floor(whole / 3600)}:${twoDigits(minutes)}` : minutes;
  return `${start}:${twoDigits(whole % 60)}`;
}

const spentText = (seconds) => (seconds >= 60 ? clockText(seconds) : `${seconds.toFixed(seconds < 10 ? 1 : 0)}s`);

/** What a test position asks for. */
function answerText({ bm, am, mate, points, most_points }) {
  const parts = [
    bm.length && `best ${bm.join(", ")}`,
    am.length && `avoid ${am.join(", ")}`,
    mate && `mate in ${Math.abs(mate)}`,
    most_points && `${points} of ${most_points} points`,
  ];
  return parts.filter(Boolean).join("; ");
}

/** The engine's mark or praise for a move, if any. */
function engineSign({ mark, human }) {
  if (mark) return { kind: mark, sign: SIGNS[mark] };
  return human?.praised ? { kind: "praised", sign: "!" } : null;
}
