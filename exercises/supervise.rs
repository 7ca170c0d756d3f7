//! Running a program that may crash, or never end.

use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

#[derive(Debug, PartialEq)]
pub enum Ending {
    Exited(i32),
    /// A signal ended it.
    Crashed(ExitStatus),
    /// Its time ran out.
    Stopped,
}

pub fn run(command: &mut Command, limit: Duration) -> std::io::Result<Ending> {
    let (mut child, start) = (command.spawn()?, Instant::now());
    while start.elapsed() < limit {
        if let Some(status) = child.try_wait()? {
            return Ok(status.code().map_or(Ending::Crashed(status), Ending::Exited));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    child.kill()?;
    child.wait().map(|_| Ending::Stopped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_three_endings_are_told_apart() {
        let shell = |script, limit| run(Command::new("sh").args(["-c", script]), limit).unwrap();
        let (long, short) = (Duration::from_secs(60), Duration::from_millis(50));
        assert_eq!(shell("exit 3", long), Ending::Exited(3));
        assert!(matches!(shell("kill $$", long), Ending::Crashed(_)));
        assert_eq!(shell("exec sleep 60", short), Ending::Stopped);
    }
}
