//! Running a server: shared batches, clients that go away, metrics, health and shutting down.

use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use ferroclip::unstable::server::{self, Limits, Settings};
use ferroclip::{Device, Engine, Options};
use serde_json::json;

use crate::client::{Connection, embeddings_request, request};
use crate::harness::{
    CAT, IMAGES, MODEL, ROCKET, SLOW_INPUTS, TEXT, ferroclip, serve, slow_request, uri, wait_until,
};

#[test]
fn requests_share_batches_and_a_bad_one_harms_no_other() {
    let server = serve(&[]);
    let (mut slow, batches) = (server.connect(), server.metric("batches_total"));
    // Behind it, the others are all waiting by the time that the workers reach them.
    slow.send(&embeddings_request(&json!({"input": vec![uri(ROCKET); 4]})));
    let inputs = [TEXT, "a photo of a dog", "", "crème brûlée 猫", CAT, "cut-in-half.jpg"].repeat(20);
    let bodies = inputs.iter().map(|&input| if input.ends_with(".jpg") { uri(input) } else { input.into() });
    let requests = Vec::from_iter(bodies.map(|input| embeddings_request(&json!({"input": input}))));
    let mut connections = Vec::from_iter(inputs.iter().map(|_| server.connect()));
    connections.iter_mut().zip(&requests).for_each(|(connection, request)| connection.send(request));
    for (mut connection, input) in connections.into_iter().zip(inputs) {
        match (connection.receive().unwrap(), input) {
            (reply, "cut-in-half.jpg") => _ = reply.assert_refuses(400, "cut off"),
            (reply, _) => reply.assert_embeds(&[input]),
        }
    }
    slow.receive().unwrap().assert_embeds(&[ROCKET; 4]);
    let batches = server.metric("batches_total") - batches;
    assert!(batches < 100.0, "{batches} batches for 101 good requests");
}

#[test]
fn a_client_that_hangs_up_calls_off_its_work_and_harms_no_other() {
    let server = serve(&["--max-queue", "1000"]);
    let (mut leaving, mut half_sent, mut staying) = (server.connect(), server.connect(), server.connect());
    half_sent.send(&embeddings_request(&json!({"input": uri(CAT)}))[..1000]);
    leaving.send(&slow_request());
    server.wait_for("queued_inputs", |inputs| inputs == SLOW_INPUTS as f64);
    staying.send(&embeddings_request(&json!({"input": IMAGES.map(uri)})));
    drop((leaving, half_sent));
    staying.receive().unwrap().assert_embeds(&IMAGES);
    server.wait_for("queued_inputs", |inputs| inputs == 0.0);
    server.wait_for("buffered_bytes", |bytes| bytes == 0.0);
    assert_eq!(server.metric(r#"inputs_total{modality="image"}"#), 4.0);
}

#[test]
fn metrics_count_what_was_done() {
    let server = serve(&[]);
    let batches = server.metric("batches_total");
    server.assert_works();
    server.embed(json!({"input": TEXT})).assert_embeds(&[TEXT]);
    server.embed(json!({})).assert_refuses(400, "input");
    for (name, value) in [
        (r#"requests_total{status="200"}"#, 3.0),
        (r#"requests_total{status="400"}"#, 1.0),
        (r#"inputs_total{modality="image"}"#, 1.0),
        (r#"inputs_total{modality="text"}"#, 2.0),
        (r#"request_duration_seconds_bucket{le="+Inf"}"#, 2.0),
        ("request_duration_seconds_count", 2.0),
        ("batches_total", batches + 3.0),
        ("healthy", 1.0),
    ] {
        assert_eq!(server.metric(name), value, "{name}");
    }
    assert!(server.metric(r#"device_seconds_total{stage="kernels"}"#) > 0.0);
}

#[test]
fn sigterm_finishes_what_was_accepted_and_lets_nobody_else_in() {
    let mut server = serve(&["--max-queue", "1000", "--timeout", "1000"]);
    let (mut running, mut sending, mut idle) = (server.connect(), server.connect(), server.connect());
    let body = json!({"input": TEXT}).to_string();
    let unfinished = request("POST /v1/embeddings", &["Expect: 100-continue"], body.as_bytes());
    assert_eq!(sending.ask(&unfinished[..unfinished.len() - body.len()]).status, 100);
    running.send(&slow_request());
    server.wait_for("queued_inputs", |inputs| inputs > 0.0);

    // SAFETY: no preconditions.
    assert_eq!(unsafe { libc::kill(server.process.id() as i32, libc::SIGTERM) }, 0);
    assert_eq!(idle.receive().err().unwrap().kind(), std::io::ErrorKind::UnexpectedEof);
    assert!(TcpStream::connect(("127.0.0.1", server.port)).is_err());
    sending.ask(body.as_bytes()).assert_embeds(&[TEXT]);
    running.receive().unwrap().assert_embeds(&[ROCKET; SLOW_INPUTS]);
    wait_until(|| server.process.try_wait().unwrap().is_some());
    assert!(server.process.wait().unwrap().success());
}

#[test]
fn a_port_that_is_taken_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let output = ferroclip(&["serve", "--port", &address.port().to_string()]).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(message.starts_with(&format!("error: cannot serve at {address}: ")), "{message}");
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1));
}

/// A tokenizer that cannot be read is a failure of the engine's own, as a GPU's fault is. The program would
/// find it before it listens, so this server runs in the test.
#[test]
fn after_the_engine_fails_it_is_unhealthy() {
    let folder = tempfile::tempdir().unwrap();
    for file in std::fs::read_dir(MODEL).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let mut options = Options::default();
    options.device = Device::Cpu;
    let engine = Engine::load_with(folder.path(), &options).unwrap();
    std::fs::write(folder.path().join("tokenizer.json"), "damaged").unwrap();

    let timeout = Duration::from_secs(60);
    let limits =
        Limits { body: 1 << 20, pixels: 1 << 20, queue: 4, buffers: 1 << 20, connections: 4, timeout };
    let settings = Settings { index: None, limits, key: None, hosts: Vec::new(), report: |_| () };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let mut connection = Connection::to(listener.local_addr().unwrap().port());
    runtime.spawn(server::serve(listener, engine, settings, std::future::pending()));

    let health = request("GET /health", &[], b"");
    connection
        .ask(&embeddings_request(&json!({"input": uri("cut-in-half.jpg")})))
        .assert_refuses(400, "cut off");
    assert_eq!(connection.ask(&health).status, 200);
    let error = connection.ask(&embeddings_request(&json!({"input": TEXT}))).assert_refuses(503, "tokenizer");
    assert_eq!(error["type"], "server_error");
    connection.ask(&health).assert_refuses(503, "the engine has failed");
    let metrics = connection.ask(&request("GET /metrics", &[], b"")).body;
    assert!(String::from_utf8(metrics).unwrap().contains("\nferroclip_healthy 0\n"));
}
