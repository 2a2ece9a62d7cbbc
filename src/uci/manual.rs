//! Keeps `docs/options.md` true to the declarations.

use std::{env, fs};

use crate::engine::Options;
use crate::util::setting::{Kind, Setting, Settings};

const PAGE: &str = "docs/options.md";
const TABLE_HEAD: &str = "| Option | Flag | Values | Default | Meaning |\n|---|---|---|---|---|\n";

fn row(setting: &Setting<Options>) -> String {
    let about = &setting.about;
    let code = |prefix: &str, text: &str| match text {
        "" => String::new(),
        text => format!("`{prefix}{text}`"),
    };
    let short = about.short.map(|short| format!(", `-{short}`"));
    let values = match &about.kind {
        Kind::Switch => "true, false".into(),
        Kind::Integer { min, max } if max.len() > 9 => format!("{min} or more"),
        Kind::Integer { min, max } | Kind::Real { min, max } => format!("{min} to {max}"),
        Kind::Choice(words) => words.join(", "),
        Kind::Path => "a path".into(),
        Kind::Paths => "paths".into(),
        Kind::Text("N") => "a number".into(),
        Kind::Text(word) => format!("a {}", word.to_lowercase()),
    };
    format!(
        "| {} | {}{} | {values} | {} | {} |\n",
        code("", about.name),
        code("--", about.flag),
        short.unwrap_or_default(),
        setting.value(&Options::default()),
        about.help
    )
}

#[test]
fn the_page_of_options_is_current() {
    let page = fs::read_to_string(PAGE).unwrap().replace("\r\n", "\n");
    let (introduction, _) = page.split_once(TABLE_HEAD).expect("the page has its table");
    let rows: String = Options::settings().iter().map(row).collect();
    let current = format!("{introduction}{TABLE_HEAD}{rows}");
    if env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(PAGE, current).unwrap();
    }
    assert!(
        page == current,
        "{PAGE} is stale: run `UPDATE_DOCS=1 cargo test --lib manual`"
    );
}
