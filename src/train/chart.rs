//! Line charts as SVG. All their text is our own, so none needs escaping.

const WIDTH: f64 = 720.0;
const PANEL_HEIGHT: f64 = 260.0;
/// The edges of the plot within its panel.
const LEFT: f64 = 64.0;
const RIGHT: f64 = WIDTH - 28.0;
const TOP: f64 = 36.0;
const BOTTOM: f64 = PANEL_HEIGHT - 44.0;
/// Blue and orange stay distinct in every kind of colour blindness.
const COLOURS: [&str; 2] = ["#0072b2", "#e69f00"];

pub struct Curve {
    pub name: &'static str,
    pub points: Vec<(f64, f64)>,
}

pub struct Panel {
    pub title: &'static str,
    pub curves: Vec<Curve>,
}

/// Panels one above the other, over the same quantity.
pub fn svg(x_name: &'static str, panels: &[Panel]) -> String {
    let height = PANEL_HEIGHT * panels.len() as f64;
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">"#
        ),
        format!(r#"<rect width="{WIDTH}" height="{height}" fill="white"/>"#),
    ];
    for (row, panel) in panels.iter().enumerate() {
        lines.push(format!(
            r#"<g transform="translate(0 {})">"#,
            PANEL_HEIGHT * row as f64
        ));
        panel.draw(x_name, &mut lines);
        lines.push("</g>".into());
    }
    lines.join("\n") + "\n</svg>\n"
}

impl Panel {
    fn draw(&self, x_name: &str, lines: &mut Vec<String>) {
        let points = || self.curves.iter().flat_map(|curve| &curve.points);
        let across = Axis::over(points().map(|point| point.0).chain([0.0]), LEFT, RIGHT);
        let up = Axis::over(points().map(|point| point.1), BOTTOM, TOP);
        let text = |x: f64, y: f64, anchor: &str, colour: &str, words: &str| {
            format!(
                r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="{colour}">{words}</text>"#
            )
        };
        lines.push(text(LEFT, TOP - 14.0, "start", "black", self.title));
        lines.push(text(
            (LEFT + RIGHT) / 2.0,
            BOTTOM + 34.0,
            "middle",
            "#555",
            x_name,
        ));
        for (x, label) in across.ticks() {
            lines.push(format!(
                r##"<path d="M{x:.1} {TOP}V{BOTTOM}" stroke="#ddd"/>"##
            ));
            lines.push(text(x, BOTTOM + 16.0, "middle", "#555", &label));
        }
        for (y, label) in up.ticks() {
            lines.push(format!(
                r##"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="#ddd"/>"##
            ));
            lines.push(text(LEFT - 8.0, y + 4.0, "end", "#555", &label));
        }
        let drawn = self.curves.iter().filter(|curve| !curve.points.is_empty());
        for (at, (curve, colour)) in drawn.zip(COLOURS.iter().cycle()).enumerate() {
            // The first point is doubled, so that a lone one shows as a dot.
            let corners = curve.points[..1].iter().chain(&curve.points);
            let corners: Vec<_> = corners
                .map(|&(x, y)| format!("{:.1},{:.1}", across.place(x), up.place(y)))
                .collect();
            lines.push(format!(
                r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="2" stroke-linecap="round" stroke-linejoin="round"/>"#,
                corners.join(" ")
            ));
            lines.push(text(
                RIGHT - 90.0 * at as f64,
                TOP - 14.0,
                "end",
                colour,
                curve.name,
            ));
        }
    }
}

/// A range that begins and ends on a multiple of a round step.
struct Axis {
    step: f64,
    first: i64,
    last: i64,
    /// Where the range begins and ends on the page.
    from: f64,
    to: f64,
}

impl Axis {
    fn over(values: impl Iterator<Item = f64> + Clone, from: f64, to: f64) -> Axis {
        let low = values.clone().reduce(f64::min).unwrap_or(0.0);
        let high = values.reduce(f64::max).unwrap_or(0.0);
        let rough = (high - low).max(1e-3 * high.abs()).max(1e-3) / 6.0;
        let decade = 10f64.powf(rough.log10().floor());
        let factor = [1.0, 2.0, 5.0]
            .into_iter()
            .find(|factor| factor * decade >= rough);
        let step = factor.unwrap_or(10.0) * decade;
        let first = (low / step).floor() as i64;
        Axis {
            step,
            first,
            last: ((high / step).ceil() as i64).max(first + 1),
            from,
            to,
        }
    }

    fn place(&self, value: f64) -> f64 {
        let share = (value / self.step - self.first as f64) / (self.last - self.first) as f64;
        self.from + share * (self.to - self.from)
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let decimals = (-self.step.log10() - 1e-9).ceil().max(0.0) as usize;
        let values = (self.first..=self.last).map(|tick| tick as f64 * self.step);
        values.map(move |value| (self.place(value), format!("{value:.decimals$}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_has_round_ticks_around_any_values() {
        let labels = |values: &[f64]| {
            let axis = Axis::over(values.iter().copied(), 0.0, 100.0);
            assert!(
                values
                    .iter()
                    .all(|&value| (0.0..=100.0).contains(&axis.place(value)))
            );
            axis.ticks()
                .map(|(_, label)| label)
                .collect::<Vec<_>>()
                .join(" ")
        };
        assert_eq!(labels(&[0.13, 0.58]), "0.1 0.2 0.3 0.4 0.5 0.6");
        assert_eq!(labels(&[-30.0, 1900.0]), "-500 0 500 1000 1500 2000");
        assert_eq!(labels(&[]), "0.0000 0.0002");
    }
}
