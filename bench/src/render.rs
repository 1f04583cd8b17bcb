//! The outcomes of a suite as a table, as Markdown and as JUnit's XML.

use engine::text;
use maud::html;
use serde::Serialize;

use super::{CONFIDENCE, Interval, Outcome, Verdict};

#[derive(Serialize)]
pub struct Summary {
    pub suite: String,
    /// The baseline or the binary, in words.
    pub reference: Option<String>,
    pub device: String,
    pub threads: u32,
    pub threshold: f64,
    pub confidence: f64,
    /// Whether a kernel without a record is a failure.
    pub check: bool,
    pub elapsed_s: f64,
    pub benchmarks: Vec<Outcome>,
}

impl Summary {
    /// Why it fails the suite, if it ran.
    pub fn complaint(&self, outcome: &Outcome) -> Option<String> {
        let regression = outcome.ratio.filter(|_| outcome.verdict == Verdict::Regression).map(|ratio| {
            format!(
                "is {:.1}% slower ({}), past the threshold of {:.1}%",
                (ratio.estimate - 1.0) * 100.0,
                range(ratio),
                self.threshold * 100.0
            )
        });
        let untuned = (self.check && !outcome.untuned.is_empty())
            .then(|| format!("has no tuned record for {}", outcome.untuned.join("; ")));
        let all: Vec<_> = regression.into_iter().chain(untuned).collect();
        (!all.is_empty()).then(|| format!("{} {}", outcome.name, all.join(", and ")))
    }

    pub fn table(&self) -> String {
        let rows = self.benchmarks.iter().map(cells);
        let table = match self.reference {
            Some(_) => text::table(HEADER, rows),
            None => text::table(
                ["BENCHMARK", "TIME", "INTERVAL", "VERDICT"],
                rows.map(|[name, time, _, _, range, _, verdict]| [name, time, range, verdict]),
            ),
        };
        format!("{table}{}\n", self.footer())
    }

    pub fn markdown(&self) -> String {
        let line = |cells: [String; 7]| format!("| {} |\n", cells.join(" | "));
        let row = |outcome: &Outcome| {
            let is_bad = self.complaint(outcome).is_some() || outcome.verdict == Verdict::Failed;
            line(cells(outcome).map(|cell| if is_bad { format!("**{}**", escaped(&cell)) } else { escaped(&cell) }))
        };
        let notes = self.benchmarks.iter().flat_map(|outcome| {
            self.complaint(outcome)
                .into_iter()
                .chain(outcome.notes.iter().map(|note| format!("{}: {note}", outcome.name)))
        });
        let header = line(HEADER.map(|word| word[..1].to_owned() + &word[1..].to_lowercase()))
            + &line([(); 7].map(|()| "---".into()));
        let (rows, notes): (String, String) =
            (self.benchmarks.iter().map(row).collect(), notes.map(|note| format!("- {}\n", escaped(&note))).collect());
        format!("### {}\n\n{header}{rows}\n{}\n\n{notes}", escaped(&self.suite), escaped(&self.footer()))
            .trim_end()
            .to_owned()
            + "\n"
    }

    pub fn junit(&self) -> String {
        let is_error = |outcome: &Outcome| outcome.verdict == Verdict::Failed;
        let errors = self.benchmarks.iter().filter(|it| is_error(it)).count();
        let failures = self.benchmarks.iter().filter(|it| !is_error(it) && self.complaint(it).is_some()).count();
        let page = html! {
            testsuites {
                testsuite name=(self.suite) tests=(self.benchmarks.len()) failures=(failures) errors=(errors) time=(format!("{:.3}", self.elapsed_s)) {
                    @for outcome in &self.benchmarks {
                        testcase classname=(self.suite) name=(outcome.name) time=(format!("{:.9}", outcome.seconds.map_or(0.0, |it| it.estimate))) {
                            @if is_error(outcome) {
                                error message="it could not be timed" { (outcome.notes.join("\n")) }
                            } @else if let Some(complaint) = self.complaint(outcome) {
                                failure message=(complaint) {}
                            }
                            system-out { (cells(outcome).join("  ")) }
                        }
                    }
                }
            }
        };
        // XML has no way to write most control characters.
        let is_illegal = |c: char| c.is_control() && c != '\n' || matches!(c, '\u{fffe}' | '\u{ffff}');
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n", page.into_string().replace(is_illegal, " "))
    }

    fn footer(&self) -> String {
        let count = |verdict| self.benchmarks.iter().filter(|outcome| outcome.verdict == verdict).count();
        let intervals = format!("Intervals are at {:.0}% confidence.", CONFIDENCE * 100.0);
        let Some(reference) = &self.reference else { return intervals };
        let regressions = text::count(count(Verdict::Regression), "regression");
        format!(
            "Against {reference}: {regressions} past {:.1}%, {} unsure. {intervals}",
            self.threshold * 100.0,
            count(Verdict::Unsure)
        )
    }
}

const HEADER: [&str; 7] = ["BENCHMARK", "TIME", "REFERENCE", "CHANGE", "INTERVAL", "ROUNDS", "VERDICT"];

fn cells(outcome: &Outcome) -> [String; 7] {
    let time = |interval: Option<Interval>| text::seconds(interval.map(|it| it.estimate));
    let own_range = |it: Interval| format!("{} to {}", text::seconds(Some(it.low)), text::seconds(Some(it.high)));
    [
        outcome.name.clone(),
        time(outcome.seconds),
        time(outcome.reference_seconds),
        outcome.ratio.map_or("-".into(), |ratio| change(ratio.estimate)),
        outcome.ratio.map(range).or(outcome.seconds.map(own_range)).unwrap_or("-".into()),
        outcome.rounds.to_string(),
        <&str>::from(outcome.verdict).to_owned() + if outcome.untuned.is_empty() { "" } else { ", untuned" },
    ]
}

fn change(ratio: f64) -> String {
    format!("{:+.1}%", (ratio - 1.0) * 100.0)
}

fn range(ratio: Interval) -> String {
    format!("{} to {}", change(ratio.low), change(ratio.high))
}

/// One line of Markdown that shows as `text`.
fn escaped(text: &str) -> String {
    let each = |c: char| match c {
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '#' | '$' | '@' | ':' => format!("\\{c}"),
        _ if c.is_control() => " ".into(),
        _ => c.into(),
    };
    text.trim().chars().map(each).collect()
}
