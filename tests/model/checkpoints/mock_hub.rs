//! A hub on the loopback interface, and the program run against it.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::{Arc, Mutex, MutexGuard};

use ring::digest::{SHA256, digest};
use tempfile::TempDir;

use crate::folder::Folder;

pub const ID: &str = "owner/name";

#[derive(Default)]
pub struct State {
    /// Each commit's files. The last is `main`.
    pub commits: Vec<Folder>,
    /// A file for which the hub is too busy, for longer than a client waits.
    pub busy: Option<&'static str>,
    pub requests: Vec<String>,
}

pub struct MockHub {
    url: String,
    state: Arc<Mutex<State>>,
    home: TempDir,
}

/// The name of the commit with this number.
pub fn commit(index: usize) -> String {
    format!("{index:040x}")
}

impl MockHub {
    pub fn start(files: Folder) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State { commits: vec![files], ..State::default() }));
        let hub = Self { url, state: state.clone(), home: TempDir::new().unwrap() };
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| state.lock().unwrap().answer(stream))
        });
        hub
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// A path in the model's part of the cache.
    pub fn cached(&self, path: &str) -> PathBuf {
        self.home.path().join("hub/models--owner--name").join(path)
    }

    pub fn run(&self, offline: bool, arguments: &[&str]) -> Output {
        let program = std::env::var_os("FERROCLIP_BIN").unwrap_or(env!("CARGO_BIN_EXE_ferroclip").into());
        let mut command = Command::new(program);
        command.env_clear().env("HF_HOME", self.home.path()).env("HF_ENDPOINT", &self.url);
        command.env("HF_HUB_OFFLINE", offline.to_string()).args(["--device", "cpu"]);
        command.args(arguments).output().unwrap()
    }
}

impl State {
    fn answer(&mut self, mut stream: TcpStream) {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let request = lines.collect::<Vec<_>>().swap_remove(0);
        let path = request.split(' ').nth(1).unwrap();
        let (revision, name) =
            path.strip_prefix(&format!("/{ID}/resolve/")).unwrap().split_once('/').unwrap();
        let index = (0..self.commits.len()).rfind(|&index| revision == "main" || revision == commit(index));
        let (head, body) = match index
            .map(|index| (commit(index), std::fs::read(self.commits[index].file(name))))
        {
            _ if self.busy == Some(name) => ("429 Too Many Requests\r\nretry-after: 3600".into(), vec![]),
            None => ("404 Not Found\r\nx-error-code: RevisionNotFound".into(), vec![]),
            Some((commit, Err(_))) => {
                (format!("404 Not Found\r\nx-error-code: EntryNotFound\r\nx-repo-commit: {commit}"), vec![])
            }
            Some((commit, Ok(body))) => {
                let hash: String =
                    digest(&SHA256, &body).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
                (format!("200 OK\r\nx-repo-commit: {commit}\r\netag: \"{hash}\""), body)
            }
        };
        let head = format!("HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
        let body = if request.starts_with("GET") { &body[..] } else { &[] };
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        self.requests.push(request);
    }
}
