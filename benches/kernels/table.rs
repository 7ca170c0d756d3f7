//! The table that a run ends with, in Markdown.

/// What one run of a benchmark gets done, and so what it is measured against.
#[derive(Clone, Copy)]
pub enum Work {
    /// So many operations, against the fastest benchmark of the group `ceiling`.
    Flops { count: f64, ceiling: &'static str },
    /// So many bytes read and written, against the copy of the group `ceiling`.
    Bytes { count: f64, ceiling: &'static str },
    /// Only the time counts.
    Time,
}

pub struct Row {
    pub group: String,
    pub name: String,
    pub work: Work,
    pub seconds: f64,
}

impl Row {
    /// In units of 10¹² a second, with the unit's name and the ceiling's group.
    fn rate(&self) -> Option<(f64, &str, &str)> {
        match self.work {
            Work::Flops { count, ceiling } => Some((count / self.seconds / 1e12, "TFLOP/s", ceiling)),
            Work::Bytes { count, ceiling } => Some((count / self.seconds / 1e12, "TB/s", ceiling)),
            Work::Time => None,
        }
    }

    fn cells(&self, all: &[Row]) -> [String; 5] {
        let (mut rate_cell, mut share_cell) = (String::new(), String::new());
        if let Some((rate, unit, ceiling)) = self.rate() {
            rate_cell = format!("{} {unit}", three_digits(rate));
            let of_ceiling = all.iter().filter(|row| row.group == ceiling).filter_map(Row::rate);
            if let Some(ceiling) = of_ceiling.map(|(rate, ..)| rate).reduce(f64::max) {
                share_cell = format!("{:.1}%", 100.0 * rate / ceiling);
            }
        }
        [self.group.clone(), self.name.clone(), three_digits(self.seconds * 1e6), rate_cell, share_cell]
    }
}

/// At least three significant digits, and no exponent.
fn three_digits(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 9.0) as usize)
}

pub fn markdown(rows: &[Row]) -> String {
    let header = ["Benchmark", "Variant", "Time, µs", "Rate", "Of the ceiling"].map(String::from);
    let mut lines: Vec<_> = [header].into_iter().chain(rows.iter().map(|row| row.cells(rows))).collect();
    let widths: [usize; 5] =
        std::array::from_fn(|i| lines.iter().map(|cells| cells[i].chars().count()).max().unwrap_or(0));
    lines.insert(1, std::array::from_fn(|i| "-".repeat(widths[i] - 1) + if i < 2 { "-" } else { ":" }));

    let [a, b, c, d, e] = widths;
    let line = |[group, name, time, rate, share]: &[String; 5]| {
        format!("| {group:a$} | {name:b$} | {time:>c$} | {rate:>d$} | {share:>e$} |\n")
    };
    lines.iter().map(line).collect()
}
