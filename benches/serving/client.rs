//! Starts `ferroclip serve` on loopback and speaks to it. `tests/server` uses this too.
//!
//! A request is a ready-made string of bytes, so sending one costs a single system call, and a test
//! can send any part of it.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

/// A server that is silent for this long has hung.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// A running server, which is killed when this is dropped.
pub struct Server {
    pub process: Child,
    pub port: u16,
    /// What it wrote before it began to listen.
    pub notes: String,
    _stderr: BufReader<ChildStderr>,
}

impl Server {
    /// Runs a `ferroclip serve` command on a free port, and waits until it listens.
    pub fn start(command: &mut Command) -> Self {
        let mut process =
            command.args(["--port", "0"]).stderr(Stdio::piped()).spawn().expect("the program starts");
        let (mut stderr, mut notes) = (BufReader::new(process.stderr.take().unwrap()), String::new());
        for line in (&mut stderr).lines().map_while(Result::ok) {
            if let Some(address) = line.strip_prefix("listening at ") {
                let port = address.rsplit(':').next().unwrap().parse().unwrap();
                return Self { process, port, notes, _stderr: stderr };
            }
            notes += &(line + "\n");
        }
        panic!("the server ended with {}:\n{notes}", process.wait().unwrap());
    }

    pub fn connect(&self) -> Connection {
        Connection::to(self.port)
    }

    /// One of `/metrics`, by its name and labels. One that is not there yet is 0.
    pub fn metric(&self, name: &str) -> f64 {
        let page = String::from_utf8(self.connect().ask(&request("GET /metrics", &[], b"")).body).unwrap();
        let value = page.lines().find_map(|line| line.strip_prefix(&format!("ferroclip_{name} ")));
        value.map_or(0.0, |value| value.parse().unwrap())
    }

    /// The most memory that it has had so far, in MiB.
    pub fn peak_memory(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:").or(line.strip_prefix("VmRSS:")));
        kib.and_then(|kib| kib.trim_end_matches("kB").trim().parse::<usize>().ok()).unwrap() >> 10
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// The bytes of a request, such as `GET /health`. Its `Host` is `localhost`, unless `headers` has one.
pub fn request(route: &str, headers: &[&str], body: &[u8]) -> Vec<u8> {
    let host = (!headers.iter().any(|header| header.starts_with("Host:"))).then_some("Host: localhost");
    let headers: String = headers.iter().copied().chain(host).flat_map(|header| [header, "\r\n"]).collect();
    [format!("{route} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

pub fn embeddings_request(body: &Value) -> Vec<u8> {
    request("POST /v1/embeddings", &["Content-Type: application/json"], body.to_string().as_bytes())
}

pub fn data_uri(image: &[u8]) -> String {
    format!("data:image/jpeg;base64,{}", BASE64_STANDARD.encode(image))
}

pub fn cosine(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// A connection that is kept alive.
pub struct Connection(pub BufReader<TcpStream>);

impl Connection {
    pub fn to(port: u16) -> Self {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).expect("the server listens");
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).expect("the server reads");
    }

    /// The next reply, or an error if the connection ends first.
    pub fn receive(&mut self) -> io::Result<Reply> {
        let mut lines = (&mut self.0).lines();
        let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        let status = first.split(' ').nth(1).and_then(|status| status.parse().ok());
        let mut headers = HashMap::new();
        while let Some((name, value)) = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??.split_once(": ") {
            headers.insert(name.to_owned(), value.to_owned());
        }
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        self.0.read_exact(&mut body)?;
        Ok(Reply { status: status.ok_or(io::ErrorKind::InvalidData)?, headers, body })
    }

    pub fn ask(&mut self, request: &[u8]) -> Reply {
        self.send(request);
        self.receive().expect("the server replies")
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

impl Reply {
    /// Its body, if it has this status.
    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", String::from_utf8_lossy(&self.body));
        assert_eq!(self.headers["content-type"], "application/json");
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Its embeddings, in either encoding.
    #[track_caller]
    pub fn embeddings(&self) -> Vec<Vec<f32>> {
        let embedding = |entry: &Value| match &entry["embedding"] {
            Value::String(base64) => {
                let bytes = BASE64_STANDARD.decode(base64).unwrap();
                bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
            }
            floats => serde_json::from_value(floats.clone()).unwrap(),
        };
        self.json(200)["data"].as_array().unwrap().iter().map(embedding).collect()
    }
}
