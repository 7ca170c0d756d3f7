//! The client against a mock hub on the loopback interface.

mod transfers;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tempfile::TempDir;

use super::{Hub, Settings, is_model_id};
use crate::Error;

const SNAPSHOT: &str = "hub/models--owner--name/snapshots/c0ffee";
const HEAD: &str = "200 OK\r\nx-repo-commit: c0ffee\r\netag: W/\"e7a9\"\r\ncontent-length: 5\r\n\r\n";
const BODY: &str = "200 OK\r\ncontent-length: 5\r\n\r\nwhole";
const NO_FILE: &str = "404 Not Found\r\nx-repo-commit: c0ffee\r\nx-error-code: EntryNotFound\r\n\r\n";

/// Gives its replies in turn, one to a connection, and keeps the requests.
struct Server {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn start(replies: &[&str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = server.requests.clone();
        let mut replies: Vec<String> = replies.iter().rev().map(|reply| reply.to_string()).collect();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines =
                    BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                requests.lock().unwrap().push(lines.collect::<Vec<_>>().join("\n"));
                if let Some(reply) = replies.pop() {
                    let reply = reply.replacen("\r\n", "\r\nconnection: close\r\n", 1);
                    let _ = write!(stream, "HTTP/1.1 {reply}");
                }
            }
        });
        server
    }

    fn hub(&self, home: &TempDir, variables: &[(&str, &str)]) -> Hub {
        self.hub_at(None, home, variables)
    }

    fn hub_at(&self, revision: Option<&str>, home: &TempDir, variables: &[(&str, &str)]) -> Hub {
        let defaults = [("HF_ENDPOINT", &self.url[..]), ("HF_HOME", home.path().to_str().unwrap())];
        let lookup = |name: &str| {
            variables.iter().chain(&defaults).find(|pair| pair.0 == name).map(|pair| pair.1.into())
        };
        Hub::new("owner/name", revision, Settings { first_pause: Duration::ZERO, ..Settings::read(lookup) })
            .unwrap()
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn blobs(home: &TempDir) -> Vec<String> {
    let entries = fs::read_dir(home.path().join("hub/models--owner--name/blobs")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn fills_the_standard_cache_and_then_asks_nothing() {
    let (server, home) = (Server::start(&[HEAD, BODY, NO_FILE]), TempDir::new().unwrap());
    let path = server.hub(&home, &[]).download("config.json").unwrap().unwrap();
    assert_eq!(path, home.path().join(SNAPSHOT).join("config.json"));
    assert_eq!(fs::read_link(&path).unwrap(), Path::new("../../blobs/e7a9"));
    assert_eq!(fs::read(&path).unwrap(), b"whole");
    assert_eq!(fs::read(home.path().join("hub/models--owner--name/refs/main")).unwrap(), b"c0ffee");

    for _ in 0..2 {
        let hub = server.hub(&home, &[]);
        assert_eq!(hub.cached("config.json").as_ref(), Some(&path));
        assert_eq!(hub.download("absent.json").unwrap(), None);
    }
    assert_eq!(server.requests().len(), 3);
    assert!(server.requests()[1].starts_with("GET /owner/name/resolve/c0ffee/config.json "));
}

#[test]
fn every_file_comes_from_the_first_one_s_commit() {
    let newer = HEAD.replace("c0ffee", "decade");
    let server = Server::start(&[HEAD, BODY, &HEAD.replace("e7a9", "4567"), BODY, &newer]);
    let home = TempDir::new().unwrap();
    let hub = server.hub(&home, &[]);
    hub.download("config.json").unwrap();
    // Python moves the branch while the model is being fetched.
    fs::write(home.path().join("hub/models--owner--name/refs/main"), "decade").unwrap();
    assert_eq!(hub.download("weights").unwrap().unwrap(), home.path().join(SNAPSHOT).join("weights"));
    assert!(server.requests()[1..].iter().all(|request| request.contains("/resolve/c0ffee/")));
    let message = hub.download("tokenizer.json").unwrap_err().to_string();
    assert!(message.ends_with("offers commit decade instead of c0ffee"), "{message}");
}

#[test]
fn a_revision_is_kept_under_its_own_name() {
    let unknown = "404 Not Found\r\nx-error-code: RevisionNotFound\r\n\r\n";
    let (server, home) = (Server::start(&[HEAD, BODY, unknown]), TempDir::new().unwrap());
    let path = server.hub_at(Some("refs/pr/1"), &home, &[]).download("config.json").unwrap();
    assert!(server.requests()[0].starts_with("HEAD /owner/name/resolve/refs%2Fpr%2F1/config.json "));
    let cached = |revision| server.hub_at(revision, &home, &[]).cached("config.json");
    assert_eq!([Some("refs/pr/1"), Some("c0ffee"), None].map(cached), [path.clone(), path, None]);

    let message = server.hub_at(Some("v9"), &home, &[]).download("config.json").unwrap_err().to_string();
    assert!(message.ends_with("has no revision v9"), "{message}");
    for revision in ["", "../main", "/main", "a b"] {
        assert!(Hub::new("owner/name", Some(revision), Settings::read(|_| Some("x".into()))).is_err());
    }
}

#[test]
fn only_a_404_for_the_file_means_that_it_is_absent() {
    let bare = "404 Not Found\r\n\r\n";
    let busy = ["429 Too Many Requests\r\nx-repo-commit: c0ffee\r\n\r\n"; 6];
    let no_model = "404 Not Found\r\nx-error-code: RepoNotFound\r\n\r\n";
    for replies in [&busy[..], &["403 Forbidden\r\n\r\n"], &[no_model], &[bare, bare]] {
        let server = Server::start(&[&[HEAD, BODY], replies, &[bare, HEAD]].concat());
        let home = TempDir::new().unwrap();
        let hub = server.hub(&home, &[]);
        hub.download("config.json").unwrap();
        assert!(matches!(hub.download("absent.json"), Err(Error::Unreachable { .. })), "{replies:?}");
        assert_eq!(server.requests().len(), 2 + replies.len());
        // A mirror's 404 says no more than that, but this one has the commit's other file.
        assert_eq!(hub.download("absent.json").unwrap(), None);
        assert_eq!(server.hub(&home, &[("HF_HUB_OFFLINE", "1")]).download("absent.json").unwrap(), None);
    }
}

#[test]
fn takes_a_file_that_is_described_on_the_way() {
    let redirect = "307 Temporary Redirect\r\nx-repo-commit: c0ffee\r\nx-linked-etag: \"5ba2\"\r\nlocation: /cached\r\n\r\n";
    let replies = [redirect, "200 OK\r\ncontent-length: 5\r\n\r\n", redirect, BODY];
    let (server, home) = (Server::start(&replies), TempDir::new().unwrap());
    let hub = server.hub(&home, &[]);
    assert_eq!(fs::read(hub.download("config.json").unwrap().unwrap()).unwrap(), b"whole");
    assert_eq!(blobs(&home), ["5ba2"]);
}

#[test]
fn the_token_goes_to_the_hub_alone() {
    let storage = Server::start(&["200 OK\r\ncontent-length: 5\r\n\r\nlarge"]);
    let linked = "x-repo-commit: c0ffee\r\nx-linked-etag: \"5ba2\"\r\nx-linked-size: 5";
    let renamed = "307 Temporary Redirect\r\nlocation: /new/name\r\n\r\n";
    let stored = format!("302 Found\r\n{linked}\r\nlocation: {}/blob?signed\r\n\r\n", storage.url);
    let server = Server::start(&[renamed, &stored, renamed, &stored]);
    let home = TempDir::new().unwrap();
    let path = server.hub(&home, &[("HF_TOKEN", "sesame")]).download("model.safetensors").unwrap().unwrap();
    assert_eq!(fs::read(path).unwrap(), b"large");
    assert_eq!(blobs(&home), ["5ba2"]);
    let tokens = |server: &Server| {
        server.requests().iter().map(|text| text.contains("Bearer sesame")).collect::<Vec<_>>()
    };
    assert_eq!((tokens(&server), tokens(&storage)), (vec![true; 4], vec![false]));
}

#[test]
fn takes_the_token_file_and_the_cache_variable() {
    let (server, home, cache) =
        (Server::start(&[HEAD, BODY]), TempDir::new().unwrap(), TempDir::new().unwrap());
    fs::write(home.path().join("token"), "saved\n").unwrap();
    let hub = server.hub(&home, &[("HF_HUB_CACHE", cache.path().to_str().unwrap()), ("HF_TOKEN", "")]);
    assert!(
        hub.download("config.json").unwrap().unwrap().starts_with(cache.path().join("models--owner--name"))
    );
    assert!(server.requests()[0].lines().any(|line| line == "authorization: Bearer saved"));
}

#[test]
fn the_token_can_be_withheld() {
    let (server, home) = (Server::start(&[HEAD, BODY]), TempDir::new().unwrap());
    let variables = [("HF_TOKEN", "sesame"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")];
    server.hub(&home, &variables).download("config.json").unwrap();
    assert!(!server.requests().concat().contains("sesame"));
}

#[test]
fn follows_every_form_of_location() {
    let forms = [
        ("blob?v=1", "/owner/name/resolve/c0ffee/blob?v=1"),
        ("../../store/./blob", "/owner/name/store/blob"),
        ("?signed", "/owner/name/resolve/c0ffee/weights?signed"),
        ("/blob", "/blob"),
        ("//STORAGE/blob", "/blob"),
    ];
    for (location, path) in forms {
        let storage = Server::start(&[BODY]);
        let location = location.replace("//STORAGE", storage.url.trim_start_matches("http:"));
        let server = Server::start(&[HEAD, &format!("302 Found\r\nlocation: {location}\r\n\r\n"), BODY]);
        server.hub(&TempDir::new().unwrap(), &[]).download("weights").unwrap().unwrap();
        let requests = [server.requests(), storage.requests()].concat();
        assert!(requests[2].starts_with(&format!("GET {path} ")), "{requests:?}");
    }
}

#[test]
fn mends_a_killed_download_and_a_deleted_blob() {
    let (server, home) = (Server::start(&[HEAD, BODY, HEAD, BODY]), TempDir::new().unwrap());
    let hub = server.hub(&home, &[]);
    let blob = hub.download("weights").unwrap().unwrap().canonicalize().unwrap();
    fs::rename(&blob, blob.with_extension("abc.incomplete")).unwrap();
    assert_eq!(hub.cached("weights"), None);
    assert_eq!(fs::read(hub.download("weights").unwrap().unwrap()).unwrap(), b"whole");
    assert_eq!(blobs(&home), ["e7a9"]);
}

#[test]
fn says_why_a_model_is_out_of_reach() {
    let (server, home) = (Server::start(&["401 Unauthorized\r\n\r\n"]), TempDir::new().unwrap());
    let cause = |variables| match server.hub(&home, variables).download("config.json") {
        Err(Error::Unreachable { cause, .. }) => cause,
        other => panic!("{other:?}"),
    };
    assert!(cause(&[("HF_HUB_OFFLINE", "1")]).contains("HF_HUB_OFFLINE"));
    assert!(cause(&[("HF_ENDPOINT", "not a url")]).contains("HF_ENDPOINT"));
    assert!(server.requests().is_empty());
    assert!(cause(&[("HF_HUB_OFFLINE", "0")]).contains("HF_TOKEN"));
    assert!(cause(&[]).contains("cannot be reached"));
}

#[test]
fn tells_ids_from_paths() {
    assert!(["gpt2", "google/siglip-base-patch16-224", "laion/CLIP_v1.5"].into_iter().all(is_model_id));
    assert!(!["", "./model", "../model", "/model", "a/b/c", "a/", "a b", "a?b"].into_iter().any(is_model_id));
}
