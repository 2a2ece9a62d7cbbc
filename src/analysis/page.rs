//! The HTML page: one file with its style, its scripts and the JSON document.

use std::io::{self, Write};

const PAGE: &str = include_str!("page/page.html");
const PIECES: &str = include_str!("page/pieces.svg");
const STYLES: [&str; 3] = [
    include_str!("page/page.css"),
    include_str!("page/board.css"),
    include_str!("page/phone.css"),
];
/// They share one scope, and only the last does anything when it is loaded.
const SCRIPTS: [&str; 14] = [
    include_str!("page/dom.js"),
    include_str!("page/text.js"),
    include_str!("page/position.js"),
    include_str!("page/tree.js"),
    include_str!("page/board.js"),
    include_str!("page/graph.js"),
    include_str!("page/moves.js"),
    include_str!("page/panel.js"),
    include_str!("page/game.js"),
    include_str!("page/retry.js"),
    include_str!("page/export.js"),
    include_str!("page/overview.js"),
    include_str!("page/navigation.js"),
    include_str!("page/main.js"),
];

/// All that comes before the JSON.
pub fn write_start(out: &mut impl Write) -> io::Result<()> {
    let page = PAGE.replacen("/* styles */", &STYLES.concat(), 1);
    write!(
        out,
        r#"{page}{PIECES}<script id="data" type="application/json">"#
    )
}

pub fn write_end(out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        "</script>\n<script>\n\"use strict\";\n{}</script>",
        SCRIPTS.concat()
    )
}

/// Without `<`, no text in the JSON can end its element or begin another.
pub fn escape(json: &str) -> String {
    json.replace('<', r"\u003c")
}
