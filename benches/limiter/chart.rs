//! Draws cost against request rate as an SVG, with both axes logarithmic.

use std::fmt::Write;

const COLOURS: [&str; 4] = ["#8b949e", "#d97706", "#0e9f6e", "#2563eb"];

pub(crate) struct Series {
    pub(crate) name: &'static str,
    /// Requests a second, and write units a request.
    pub(crate) points: Vec<(f64, f64)>,
}

pub(crate) fn draw(all: &[Series]) -> String {
    let x = |rate: f64| 70.0 + 96.0 * rate.log10();
    let y = |units: f64| 70.0 - 48.0 * units.log10();
    let mut svg = String::from(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 370" font-family="sans-serif" font-size="13" fill="#374151">
<rect width="720" height="370" rx="8" fill="#fff"/>
<text x="20" y="30" font-size="16" font-weight="bold">Write units per request, for one tenant</text>
<text x="310" y="356" text-anchor="middle">requests a second</text>
"##,
    );
    for label in ["1", "0.1", "0.01", "0.001", "0.0001", "0.00001"] {
        let y = y(label.parse().unwrap());
        let _ = writeln!(svg, r##"<path d="M70 {y:.0}H550" stroke="#e5e7eb"/>"##);
        let _ = writeln!(svg, r#"<text x="62" y="{:.0}" text-anchor="end">{label}</text>"#, y + 4.0);
    }
    for label in ["1", "10", "100", "1,000", "10,000", "100,000"] {
        let x = x(label.replace(',', "").parse().unwrap());
        let _ = writeln!(svg, r#"<text x="{x:.0}" y="332" text-anchor="middle">{label}</text>"#);
    }
    for (number, (Series { name, points }, colour)) in all.iter().zip(COLOURS).enumerate() {
        let line: Vec<_> = points.iter().map(|(rate, units)| format!("{:.1},{:.1}", x(*rate), y(*units))).collect();
        // The first is the baseline. It runs beside the second, so their names go on opposite sides.
        let (dashes, nudge) = [("5 4", 14.0), ("none", -2.0)].get(number).copied().unwrap_or(("none", 4.0));
        let style = format!(r#"fill="none" stroke="{colour}" stroke-width="2.5" stroke-dasharray="{dashes}""#);
        let _ = writeln!(svg, r#"<polyline points="{}" {style}/>"#, line.join(" "));
        let end = y(points[points.len() - 1].1) + nudge;
        let _ = writeln!(svg, r#"<text x="560" y="{end:.0}" fill="{colour}" font-weight="bold">{name}</text>"#);
    }
    svg + "</svg>\n"
}
