//! The key and the `Host` check.

use crate::client::{Server, request};
use crate::harness::{TEXT, ferroclip, serve};

#[test]
fn the_key_guards_all_but_health() {
    let from_variable = Server::start(ferroclip(&["serve"]).env("FERROCLIP_API_KEY", "sesame\n"));
    for server in [serve(&["--api-key", "sesame"]), from_variable] {
        let body = format!(r#"{{"input": "{TEXT}"}}"#);
        for route in
            ["POST /v1/embeddings", "POST /embeddings", "GET /v1/models", "GET /models", "GET /metrics"]
        {
            let ask = |header: &str| server.connect().ask(&request(route, &[header], body.as_bytes()));
            assert_eq!(ask("Authorization: Bearer sesame").status, 200, "{route}");
            assert_eq!(ask("authorization: bearer sesame").status, 200, "{route}");
            for wrong in ["Bearer sesam", "Bearer sesame2", "Bearer ", "Basic sesame", "sesame"] {
                ask(&format!("Authorization: {wrong}")).assert_refuses(401, "missing or wrong");
            }
            let without = ask("Accept: */*");
            assert_eq!(without.assert_refuses(401, "missing or wrong")["code"], "invalid_api_key");
            assert_eq!(without.headers["www-authenticate"], "Bearer");
        }
        assert_eq!(server.get("/health", &[]).json(200)["status"], "ok");
    }
}

#[test]
fn an_empty_key_is_an_error_and_not_an_open_door() {
    let output = ferroclip(&["serve", "--port", "0"]).env("FERROCLIP_API_KEY", "").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("not empty"));
}

#[test]
fn on_loopback_a_foreign_host_is_refused() {
    let server = serve(&["--allow-host", "photos.test"]);
    assert!(!server.notes.contains("warning"), "{}", server.notes);
    let get = |host: &str| server.get("/v1/models", &[&format!("Host: {host}")]);
    for own in ["localhost", "LOCALHOST:8000", "127.0.0.1:8000", "[::1]:8000", "photos.test"] {
        assert_eq!(get(own).status, 200, "{own}");
    }
    for foreign in ["other.test", "other.test:8000", "localhost.other.test", "127.0.0.1.other.test", ""] {
        get(foreign).assert_refuses(403, "--allow-host");
    }
}

#[test]
fn elsewhere_any_host_will_do_and_no_key_is_warned_of() {
    let open = serve(&["--host", "0.0.0.0"]);
    assert!(open.notes.contains("warning: anyone who can reach"), "{}", open.notes);
    assert_eq!(open.get("/v1/models", &["Host: other.test"]).status, 200);
    assert!(!serve(&["--host", "0.0.0.0", "--api-key", "sesame"]).notes.contains("warning"));
}
