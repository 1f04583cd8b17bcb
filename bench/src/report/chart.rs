//! Lines and dots between two axes, as SVG.

use maud::{Markup, html};

const SIZE: [f64; 2] = [360.0, 220.0];
/// Where each axis starts and ends.
const ENDS: [[f64; 2]; 2] = [[74.0, 346.0], [184.0, 12.0]];
const MOST_TICKS: f64 = 5.0;

pub(super) struct Axis<'a> {
    pub range: [f64; 2],
    pub is_logarithmic: bool,
    pub title: &'a str,
    /// A tick without one is left out.
    pub label: &'a dyn Fn(f64) -> Option<String>,
}

pub(super) struct Chart<'a>(pub [Axis<'a>; 2]);

impl Axis<'_> {
    fn share(&self, value: f64) -> f64 {
        let [value, low, high] =
            [value, self.range[0], self.range[1]].map(|it| if self.is_logarithmic { it.ln() } else { it });
        Some((value - low) / (high - low)).filter(|share| !share.is_nan()).map_or(0.5, |share| share.clamp(0.0, 1.0))
    }

    /// At round numbers.
    fn ticks(&self) -> Vec<f64> {
        let [low, high] = if self.is_logarithmic { self.range.map(f64::log10) } else { self.range };
        let least = ((high - low) / MOST_TICKS).max(if self.is_logarithmic { 1.0 } else { 0.0 });
        let decade = 10f64.powf(least.log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .map(|factor| factor * decade)
            .find(|step| *step >= least)
            .unwrap_or(10.0 * decade);
        let ticks = (0..=MOST_TICKS as u32)
            .map(|number| ((low / step).ceil() + f64::from(number)) * step)
            .filter(|tick| *tick <= high);
        ticks.map(|tick| if self.is_logarithmic { 10f64.powf(tick) } else { tick }).collect()
    }
}

impl Chart<'_> {
    fn place(&self, axis: usize, value: f64) -> String {
        let [start, end] = ENDS[axis];
        format!("{:.1}", start + (end - start) * self.0[axis].share(value))
    }

    pub fn line(&self, class: &str, points: impl IntoIterator<Item = [f64; 2]>) -> Markup {
        let points: Vec<_> =
            points.into_iter().map(|[x, y]| format!("{},{}", self.place(0, x), self.place(1, y))).collect();
        html! { polyline class=(class) points=(points.join(" ")) {} }
    }

    pub fn dot(&self, class: &str, [x, y]: [f64; 2], hint: Option<String>) -> Markup {
        let radius = if hint.is_some() { 4.0 } else { 1.6 };
        html! { circle class=(class) cx=(self.place(0, x)) cy=(self.place(1, y)) r=(radius) { @if let Some(hint) = hint { title { (hint) } } } }
    }

    pub fn around(&self, marks: &Markup) -> Markup {
        let ([x, y], [[left, right], [bottom, top]]) = (&self.0, ENDS);
        let labelled =
            |axis: &Axis| Vec::from_iter(axis.ticks().into_iter().filter_map(|tick| Some((tick, (axis.label)(tick)?))));
        html! {
            svg viewBox={ "0 0 " (SIZE[0]) " " (SIZE[1]) } role="img" aria-label={ (y.title) " by " (x.title) } {
                @for (tick, label) in labelled(y) {
                    (self.line("grid", x.range.map(|end| [end, tick])))
                    text x=(left - 5.0) y=(self.place(1, tick)) dy="0.3em" text-anchor="end" { (label) }
                }
                @for (tick, label) in labelled(x) {
                    text x=(self.place(0, tick)) y=(bottom + 14.0) text-anchor="middle" { (label) }
                }
                polyline.axis points={ (left) "," (top) " " (left) "," (bottom) " " (right) "," (bottom) } {}
                text x=((left + right) / 2.0) y=(SIZE[1] - 4.0) text-anchor="middle" { (x.title) }
                text transform={ "translate(12," ((top + bottom) / 2.0) ") rotate(-90)" } text-anchor="middle" { (y.title) }
                (marks)
            }
        }
    }
}
