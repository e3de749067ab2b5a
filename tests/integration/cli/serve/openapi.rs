//! The OpenAPI document, held against the routes.

use std::collections::BTreeSet;

use http::Request;
use serde_json::{Value, json};

use super::server::{Reply, Server, post, send, trusted};
use crate::cli::harness::Shell;

struct Document(Value);

impl Document {
    fn resolve<'a>(&'a self, part: &'a Value) -> &'a Value {
        part["$ref"].as_str().map_or(part, |path| self.0.pointer(&path[1..]).unwrap())
    }

    /// Stricter than the document: a field that it does not list fails too.
    fn check(&self, schema: &Value, value: &Value) {
        let schema = self.resolve(schema);
        let kinds: &[_] = match value {
            Value::Null => &["null"],
            Value::Bool(_) => &["boolean"],
            Value::Number(number) if number.is_u64() => &["integer", "number"],
            Value::Number(_) => &["number"],
            Value::String(_) => &["string"],
            Value::Array(_) => &["array"],
            Value::Object(_) => &["object"],
        };
        assert!(kinds.iter().any(|kind| schema["type"].to_string().contains(kind)), "{value} is not {schema}");
        value.as_array().into_iter().flatten().for_each(|item| self.check(&schema["items"], item));
        for (name, field) in value.as_object().into_iter().flatten() {
            self.check(schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]), field);
        }
        for name in schema["required"].as_array().into_iter().flatten() {
            assert!(value.get(name.as_str().unwrap()).is_some(), "{value} lacks {name}");
        }
    }

    fn check_reply(&self, operation: &Value, reply: &Reply) {
        let response =
            self.resolve(operation["responses"].get(reply.status.to_string()).unwrap_or_else(|| panic!("{reply:?}")));
        if let Some(content) = response.get("content") {
            self.check(&content[reply.header("content-type").unwrap()]["schema"], &reply.json());
        }
    }
}

#[tokio::test]
async fn every_operation_answers_as_the_document_says() {
    let server = Server::start(&Shell::new().await, &["--limit", "tokens=1500/1000h;streams=9 concurrent"]).await;
    let (document, mut token, mut seen) =
        (Document(server.get("/openapi.json").await.ok()), Value::Null, BTreeSet::new());
    for (path, item) in document.0["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let content = &operation["requestBody"]["content"]["application/json"];
            let mut example = content["example"].clone();
            if example.is_object() {
                document.check(&content["schema"], &example);
            }
            let made_up = example.to_string();
            if let Some(own) = example.get_mut("token") {
                own.clone_from(&token);
            }
            let request = || {
                Request::builder().method(&*method.to_uppercase()).uri(path).header("content-type", "application/json")
            };
            let call = async |request, body: &str| {
                let reply = send(&server.address, request, body.to_owned()).await;
                document.check_reply(operation, &reply);
                reply
            };
            let sound = call(trusted(request()).header("x-api-key", "key"), &example.to_string()).await;
            assert_eq!(sound.status, 200, "{path}: {sound:?}");
            if path == "/v1/acquire" {
                token = sound.json()["token"].take();
            }
            let is_open = operation["security"] == json!([]);
            assert_eq!(call(request(), &made_up).await.status, if is_open { 200 } else { 401 }, "{path}");
            for body in [&made_up, "{}", r#"{"entity": "acme", "resource": "chat", "costs": {"tokens": 1000}}"#] {
                seen.insert(call(trusted(request()), body).await.status);
            }
        }
    }
    assert_eq!(Vec::from_iter(seen), [200, 400, 401, 404, 429]);
}

#[tokio::test]
async fn the_document_lists_every_route_and_every_field_of_a_request() {
    let server = Server::start(&Shell::new().await, &[]).await;
    let document = Document(server.get("/openapi.json").await.ok());
    let sources = [
        include_str!("../../../../src/bin/dynamo-limit/serve/routes.rs"),
        include_str!("../../../../src/bin/dynamo-limit/serve/auth.rs"),
        include_str!("../../../../src/bin/dynamo-limit/serve/json/handlers.rs"),
    ];
    let texts = sources.iter().flat_map(|source| source.split('"'));
    let routes = texts.filter(|text| text.starts_with('/') && !text.contains(' ') && !text.starts_with("/grpc"));
    let paths = document.0["paths"].as_object().unwrap();
    assert_eq!(BTreeSet::from_iter(routes), BTreeSet::from_iter(paths.keys().map(String::as_str)));

    // The answer to an unknown field lists the known ones.
    for (path, operation) in paths.iter().filter_map(|(path, item)| Some((path, item.get("post")?))) {
        let problem = send(&server.address, post(&path["/v1/".len()..]), r#"{"?": 1}"#).await.json();
        let known = problem["detail"].as_str().unwrap().split('`').skip(3).step_by(2);
        let schema = document.resolve(&operation["requestBody"]["content"]["application/json"]["schema"]);
        assert_eq!(
            BTreeSet::from_iter(known),
            BTreeSet::from_iter(schema["properties"].as_object().unwrap().keys().map(String::as_str))
        );
    }
}
