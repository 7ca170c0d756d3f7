//! Every form of request, and what is said of a wrong one.

use std::net::TcpListener;

use serde_json::json;

use crate::client::{embeddings_request, request};
use crate::harness::{CAT, ROCKET, TEXT, file, serve, uri};

#[test]
fn openais_form_gives_transformers_embeddings_in_both_encodings() {
    let server = serve(&[]);
    let texts = [TEXT, "", "crème brûlée 猫"];
    let floats = server.embed(json!({"model": "any", "input": texts, "user": "u", "dimensions": 48}));
    floats.assert_embeds(&texts);
    let (reply, models) = (floats.json(200), server.get("/v1/models", &[]).json(200));
    assert_eq!((&reply["object"], &models["object"]), (&json!("list"), &json!("list")));
    assert!(reply["model"].as_str().unwrap().ends_with("tiny-clip"));
    assert_eq!(models["data"][0]["id"], reply["model"]);
    assert_eq!(reply["usage"], json!({"prompt_tokens": 3, "total_tokens": 3}));
    let last = &reply["data"][2];
    assert!(last["object"] == "embedding" && last["index"] == 2 && last["embedding"].is_array(), "{last}");

    let base64 = server.embed(json!({"input": TEXT, "encoding_format": "base64"}));
    assert!(base64.json(200)["data"][0]["embedding"].is_string());
    assert_eq!(
        base64.embeddings(),
        server.embed(json!({"input": TEXT, "encoding_format": null})).embeddings()
    );
}

#[test]
fn other_servers_forms_are_read() {
    let (server, cat, rocket) = (serve(&[]), uri(CAT), uri(ROCKET));
    let bare = cat.split_once(',').unwrap().1;
    let lines: Vec<_> = bare.as_bytes().chunks(76).map(String::from_utf8_lossy).collect();
    let message = |content| json!({"messages": [{"role": "user", "content": content}]});
    let image_part = json!({"type": "image_url", "image_url": {"url": cat}});
    for (body, inputs) in [
        (json!({"input": [cat, rocket], "modality": "image"}), &[CAT, ROCKET][..]),
        (json!({"input": bare, "modality": "image", "dimensions": 0}), &[CAT]),
        (json!({"input": [rocket, TEXT, cat]}), &[ROCKET, TEXT, CAT]),
        (
            json!({"input": [{"image": bare}, {"text": TEXT}, {"image": rocket}, TEXT]}),
            &[CAT, TEXT, ROCKET, TEXT],
        ),
        (json!({"input": {"image": lines.join("\r\n")}}), &[CAT]),
        (json!({"input": {"image": bare.trim_end_matches('=')}}), &[CAT]),
        (json!({"input": cat.replace("image/jpeg", "application/octet-stream")}), &[CAT]),
        (message(json!([image_part])), &[CAT]),
        (message(json!([image_part, {"type": "text", "text": ""}])), &[CAT]),
        (message(json!([{"type": "text", "text": TEXT}])), &[TEXT]),
        (message(json!(TEXT)), &[TEXT]),
    ] {
        server.embed(body).assert_embeds(inputs);
    }

    // With a byte order mark, escaped slashes and no content type, at the shorter route.
    let saved = format!("\u{feff}{}\r\n", json!({"input": cat}).to_string().replace('/', "\\/"));
    server.connect().ask(&request("POST /embeddings", &[], saved.as_bytes())).assert_embeds(&[CAT]);
}

#[test]
fn a_text_that_looks_like_an_image_can_be_a_text() {
    let server = serve(&[]);
    let embed = |body| server.embed(body).embeddings();
    let lookalike = "data:image/png;base64,AAAA";
    assert_eq!(
        embed(json!({"input": lookalike, "modality": "text"})),
        embed(json!({"input": {"text": lookalike}}))
    );
    assert_eq!(embed(json!({"input": "data: 5 rows, 2 columns"})).len(), 1);
}

#[test]
fn a_wrong_request_is_told_its_fault_and_the_connection_goes_on() {
    let server = serve(&[]);
    let mut connection = server.connect();
    let both = json!([{"text": TEXT}, {"image_url": {"url": uri(CAT)}}]);
    for (body, words, param) in [
        (json!({}), "either `input` or `messages`", None),
        (json!("text"), "an object with an `input`", None),
        (json!({"input": []}), "empty", Some("input")),
        (json!({"input": [[1, 2]]}), "token ids are not taken", None),
        (json!({"input": [1, 2]}), "token ids are not taken", None),
        (json!({"input": [{"text": TEXT, "image": uri(CAT)}]}), "exactly one of", None),
        (json!({"input": TEXT, "encoding_format": "hex"}), "expected `float` or `base64`", None),
        (json!({"input": TEXT, "embedding_type": "binary"}), "expected `float` or `base64`", None),
        (json!({"input": TEXT, "modality": "audio"}), "expected `text` or `image`", None),
        (json!({"input": TEXT, "dimensions": 8}), "have 48", Some("dimensions")),
        (json!({"messages": [{"content": both}]}), "one text or one image", Some("messages")),
        (json!({"messages": [{"content": TEXT}, {"content": TEXT}]}), "one message", Some("messages")),
        (
            json!({"input": [TEXT, uri("cut-in-half.jpg")]}),
            "input[1]: the image is cut off",
            Some("input[1]"),
        ),
        (json!({"input": [uri("web-page.jpg")]}), "not an image", Some("input[0]")),
        (json!({"input": "data:image/png;base64,!"}), "not an image", Some("input[0]")),
    ] {
        let error = connection.ask(&embeddings_request(&body)).assert_refuses(400, words);
        assert_eq!((&error["param"], &error["type"]), (&json!(param), &json!("invalid_request_error")));
    }
    connection
        .ask(&request("POST /v1/embeddings", &[], &file(CAT)))
        .assert_refuses(400, "cannot read the body");
    let long = connection.ask(&embeddings_request(&json!({"modality": "x".repeat(100_000)})));
    assert!(long.status == 400 && long.body.len() < 1000);
    connection.ask(&embeddings_request(&json!({"input": TEXT}))).assert_embeds(&[TEXT]);

    server.get("/v1/embeddings", &[]).assert_refuses(405, "another method");
    server.get("/v1/chat", &[]).assert_refuses(404, "no such route");
}

#[test]
fn no_url_is_fetched_and_no_path_is_opened() {
    let (server, listener) = (serve(&[]), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}/cat.jpg", listener.local_addr().unwrap());
    let path =
        std::path::absolute(format!("tests/fixtures/inputs/images/{CAT}")).unwrap().display().to_string();
    for name in [&url, &path, &format!("file://{path}")] {
        for body in [
            json!({"input": [name], "modality": "image"}),
            json!({"input": [{"image": name}]}),
            json!({"messages": [{"content": [{"type": "image_url", "image_url": {"url": name}}]}]}),
        ] {
            server.embed(body).assert_refuses(400, "never fetches a URL or opens a path");
        }
    }
    let as_text = server.embed(json!({"input": {"text": url}})).embeddings();
    assert_eq!(server.embed(json!({"input": url})).embeddings(), as_text);
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}
