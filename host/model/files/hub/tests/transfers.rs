//! Downloads that go wrong on the way.

use std::fs;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::{BODY, HEAD, Server, blobs};

/// Of "whole", from `git hash-object` and `sha256sum`.
const HASHES: [&str; 2] = [
    "f7742124594c9265a83df1848b91770860f307ff",
    "5d5766cf2d78701614200418ee1450690d9af12c84d52545e4802f001ad53099",
];
const CUT: &str = "200 OK\r\ncontent-length: 5\r\n\r\nwho";
const DAMAGED: &str = "200 OK\r\ncontent-length: 5\r\n\r\nwhale";
const REST: &str = "206 Partial Content\r\ncontent-range: bytes 3-4/5\r\ncontent-length: 2\r\n\r\nle";
const BUSY: &str = "503 Service Unavailable\r\n\r\n";

/// Runs a new client against these replies, all of which it must use. Gives the file or the error.
fn download(home: &TempDir, replies: &[&str]) -> (Result<String, String>, Vec<String>) {
    let server = Server::start(replies);
    let hub = server.hub(home, &[]);
    let outcome = hub.download("weights").map_err(|error| error.to_string());
    assert_eq!(outcome.is_ok(), hub.cached("weights").is_some());
    assert_eq!(server.requests().len(), replies.len(), "{replies:?} gave {outcome:?}");
    (outcome.map(|path| fs::read_to_string(path.unwrap()).unwrap()), server.requests())
}

fn head(hash: &str) -> String {
    HEAD.replace("e7a9", hash)
}

#[test]
fn wrong_bytes_never_enter_the_cache() {
    for hash in HASHES {
        let home = TempDir::new().unwrap();
        let message = download(&home, &[&[&*head(hash)][..], &[DAMAGED; 6]].concat()).0.unwrap_err();
        assert!(message.ends_with(&format!("does not have the hash {hash}")), "{message}");
        assert!(!blobs(&home).contains(&hash.into()));
        assert_eq!(download(&home, &[&head(hash), DAMAGED, BODY]).0.unwrap(), "whole");
        assert_eq!(blobs(&home), [hash]);
    }
}

#[test]
fn wrong_bytes_that_are_on_the_disk_already_are_replaced() {
    let hash = HASHES[1];
    let cases: [(_, _, &[&str]); 3] = [
        ("", "whale", &[BODY]),
        (".incomplete", "wha", &[REST, BODY]),
        (".incomplete", "wholesome", &[BODY]),
    ];
    for (suffix, contents, replies) in cases {
        let home = TempDir::new().unwrap();
        let folder = home.path().join("hub/models--owner--name/blobs");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("{hash}{suffix}")), contents).unwrap();
        assert_eq!(download(&home, &[&[&*head(hash)], replies].concat()).0.unwrap(), "whole");
    }
}

#[test]
fn a_passing_fault_is_retried() {
    let head = &*head(HASHES[0]);
    let elsewhere = REST.replace("3-4", "1-2");
    let scripts: [&[&str]; 6] = [
        &[
            "429 Too Many Requests\r\n\r\n",
            BUSY,
            head,
            BUSY,
            "500 Oops\r\ncontent-length: 5\r\n\r\nsorry",
            BODY,
        ],
        // The connection closes before the headers end.
        &["200 OK\r\n", head, "200 OK\r\n", BODY],
        // Servers that cannot resume.
        &[head, CUT, BODY],
        &[head, CUT, "416 Range Not Satisfiable\r\n\r\n", BODY],
        &[head, CUT, &elsewhere, BODY],
        // Progress starts the count of retries again.
        &[head, BUSY, BUSY, BUSY, BUSY, CUT, BUSY, BUSY, BUSY, REST],
    ];
    for replies in scripts {
        assert_eq!(download(&TempDir::new().unwrap(), replies).0.unwrap(), "whole");
    }
}

#[test]
fn a_break_is_resumed_in_this_run_or_the_next() {
    let head = &*head(HASHES[1]);
    for cut in [CUT, "200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\nwho\r\n", "200 OK\r\n\r\nwho"] {
        let (file, requests) = download(&TempDir::new().unwrap(), &[head, cut, REST]);
        assert_eq!(file.unwrap(), "whole");
        assert!(requests[2].contains("range: bytes=3-"));
    }
    let home = TempDir::new().unwrap();
    let message = download(&home, &[&[head, CUT][..], &[BUSY; 5]].concat()).0.unwrap_err();
    assert!(message.starts_with("owner/name: weights is not in the cache") && message.ends_with("503"));
    assert_eq!(download(&home, &[head, REST]).0.unwrap(), "whole");
    assert_eq!(blobs(&home), [HASHES[1]]);
}

#[test]
fn waits_as_long_as_the_hub_asks_within_reason() {
    let busy = |seconds| format!("429 Too Many Requests\r\nretry-after: {seconds}\r\n\r\n");
    let start = Instant::now();
    assert_eq!(download(&TempDir::new().unwrap(), &[&busy(1), HEAD, BODY]).0.unwrap(), "whole");
    assert!(start.elapsed() >= Duration::from_secs(1));
    assert!(download(&TempDir::new().unwrap(), &[&busy(86400)]).0.unwrap_err().ends_with("429"));
}

#[test]
fn what_is_not_a_hub_is_not_asked_again() {
    for reply in ["200 OK\r\ncontent-length: 6\r\n\r\n", &head("../e7a9")] {
        let home = TempDir::new().unwrap();
        assert!(download(&home, &[reply]).0.unwrap_err().ends_with("does not answer as a hub does"));
        assert!(blobs(&home).is_empty());
    }
}
