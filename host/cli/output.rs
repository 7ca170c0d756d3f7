//! What reaches the terminal. Results go to standard output, and all else to standard error.
//!
//! Nothing here uses `println!`, which panics on a closed pipe. File names and texts come from
//! outside, so their control characters are escaped.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use ferroclip::Timings;
pub use ferroclip::unstable::path_text;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// How a command ends.
pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Fatal(#[from] ferroclip::Error),
    #[error("standard output: {0}")]
    Output(#[from] io::Error),
    /// Each bad input has had its own line, and the others are done.
    #[error("some inputs failed")]
    Reported,
}

pub fn exit_status(outcome: Outcome) -> u8 {
    match outcome {
        Ok(()) => return 0,
        // The reader has all that it wants, as `head` does.
        Err(Failure::Output(cause)) if cause.kind() == io::ErrorKind::BrokenPipe => return 0,
        Err(Failure::Reported) => {}
        Err(failure) => error(failure),
    }
    1
}

/// Writes one line to standard error.
pub fn note(line: impl Display) {
    // If even that fails, there is nowhere left to say so.
    let _ = io::stderr().write_all((printable(line) + "\n").as_bytes());
}

pub fn error(error: impl Display) {
    note(format!("error: {error}"));
}

pub fn warning(warning: impl Display) {
    note(format!("warning: {warning}"));
}

/// Writes one line to standard output.
pub fn line(line: impl Display) -> Outcome {
    Ok(writeln!(io::stdout(), "{}", printable(line))?)
}

/// Writes how long one step took.
pub fn time(step: &str, time: Duration) -> Outcome {
    line(format!("{step:20}{:10.3} ms", time.as_secs_f64() * 1e3))
}

/// Writes where a device's time went.
pub fn times(timings: Timings, total: Duration) -> Outcome {
    time("host-to-device copy", timings.host_to_device)?;
    time("kernels", timings.kernels)?;
    time("device-to-host copy", timings.device_to_host)?;
    time("total", total)
}

/// Writes one line of JSON to standard output.
pub fn json(value: &impl Serialize) -> Outcome {
    let json = serde_json::to_string(value).map_err(io::Error::other)?;
    let json = escape_controls(json, |control| format!("\\u{:04x}", u32::from(control)));
    Ok(io::stdout().write_all((json + "\n").as_bytes())?)
}

/// A bar for counting images, which is drawn only on a terminal. Its length may be set later.
pub fn progress_bar() -> ProgressBar {
    let template = "{wide_bar} {human_pos}/{human_len} images, {per_sec:0}, {eta} left";
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}

fn printable(text: impl Display) -> String {
    escape_controls(text.to_string(), |control| control.escape_default().collect())
}

/// Replaces the characters that a terminal would obey, those that reverse the text among them.
fn escape_controls(text: String, escape: fn(char) -> String) -> String {
    let is_control =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_control) {
        return text;
    }
    text.chars().map(|c| if is_control(c) { escape(c) } else { c.into() }).collect()
}
