//! Clients that are too many, too slow or too large.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::server::{SECRET, Server, eventually};
use crate::cli::harness::Shell;

/// Sends `bytes`, and gives what comes until the server closes the connection.
async fn exchange(server: &Server, bytes: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(&server.address).await.unwrap(), Vec::new());
    let _ = stream.write_all(bytes.as_bytes()).await;
    let _ = stream.read_to_end(&mut answer).await;
    String::from_utf8_lossy(&answer).into()
}

fn head(length: &str) -> String {
    format!(
        "POST /v1/acquire HTTP/1.1\r\ncontent-type: application/json\r\nx-rate-limit-secret: {SECRET}\r\n{length}\r\n\r\n"
    )
}

#[tokio::test]
async fn a_client_that_is_slow_or_sends_too_much_is_told_so() {
    let server = Server::start(&Shell::new().await, &["--client-timeout-seconds", "1"]).await;
    let cases = [
        (String::new(), "408"),
        ("P".into(), "408"),
        ("POST /v1/acquire HTTP/1.1\r\nhos".into(), "408"),
        (head("content-length: 10") + "{", "408"),
        (head("content-length: 65537"), "413"),
        (head("transfer-encoding: chunked") + &format!("10001\r\n{}\r\n0\r\n\r\n", " ".repeat(0x10001)), "413"),
        (head(&"a: b\r\n".repeat(101)), "431"),
        ("GET /healthz HTTP/1.1\r\n\r\n".into(), "200"),
    ];
    let answers = futures_util::future::join_all(cases.iter().map(|(sent, _)| exchange(&server, sent))).await;
    for ((sent, status), answer) in cases.iter().zip(answers) {
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.matches("HTTP/1.1").count() == 1,
            "{sent:.60}: {answer}"
        );
    }
    assert!(!exchange(&server, "PRI * HTTP/2.0\r\n").await.contains("HTTP"), "it is closed");
    assert!(server.get("/metrics").await.text.contains(r#"dynamo_limit_server_bad_requests_total{status="408"} 4"#));
}

#[tokio::test]
async fn a_connection_over_the_cap_gets_a_503_and_a_client_that_never_reads_loses_its_place() {
    let mut command = Server::command(
        &Shell::at(String::new()),
        &["--local", "--max-connections", "1", "--client-timeout-seconds", "3"],
    );
    let server = Server::spawn(command.current_dir(".")).await;
    let mut greedy = TcpStream::connect(&server.address).await.unwrap();
    greedy.write_all("GET /openapi.json HTTP/1.1\r\n\r\n".repeat(2_000).as_bytes()).await.unwrap();
    let ask = || exchange(&server, "GET /healthz HTTP/1.1\r\nconnection: close\r\n\r\n");
    let refused = ask().await;
    assert!(refused.starts_with("HTTP/1.1 503") && refused.contains("--max-connections"), "{refused}");
    eventually(async || ask().await.starts_with("HTTP/1.1 200")).await;
}
