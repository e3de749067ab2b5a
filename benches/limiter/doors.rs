//! Each door of `dynamo-limit serve`, beside the same process answering a constant to the same kind of request.
//!
//! The server has one thread, and the client another. The client writes prepared bytes and parses almost nothing, so
//! that the server sets the pace.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tower_dynamo_limit::Charge;

use crate::server::{MEASURED, ROUNDS, WARM_UP, runtime};
use crate::{heading, median};

const CONNECTIONS: usize = 16;
const SERVICE: &str = "envoy.service.ratelimit.v3.RateLimitService";
const SECRET: &str = "a-secret-for-the-benchmark";

pub(crate) fn run() {
    let mut server = Command::new(env!("CARGO_BIN_EXE_dynamo-limit"))
        .args(["serve", "--local", "--listen", "127.0.0.1:0", "--limit", "rpm=100000000/min"])
        .env_clear()
        .envs([("TOKIO_WORKER_THREADS", "1"), ("RATE_LIMIT_SECRET", SECRET), ("AWS_EC2_METADATA_DISABLED", "true")])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let greeting = BufReader::new(server.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let address = greeting.split_whitespace().find_map(|word| word.strip_prefix("http://")).unwrap().parse().unwrap();

    // All doors charge one bucket, so that its traffic is nearly steady. Forward auth gets there by hashing its key.
    let entity = Charge::for_api_key("tenant", "default").entity().unwrap().to_owned();
    let (entry, acquire) =
        ([field(1, b"entity"), field(2, entity.as_bytes())].concat(), &format!(r#"{{"entity":"{entity}"}}"#));
    let should_limit = [field(1, b"default"), field(2, &field(1, &entry))].concat();
    // Each has the index of the constant that it is compared with.
    let doors = [
        ("a constant, to a GET", 0, Call::http("GET /healthz", "")),
        ("forward auth", 0, Call::http("GET /v1/auth", "")),
        ("a constant, to the same POST", 2, Call::http("POST /healthz", acquire)),
        ("JSON", 2, Call::http("POST /v1/acquire", acquire)),
        (
            "a constant, gRPC's health check",
            4,
            Call::grpc("/grpc.health.v1.Health/Check", &field(1, SERVICE.as_bytes())),
        ),
        ("Envoy", 4, Call::grpc(&format!("/{SERVICE}/ShouldRateLimit"), &should_limit)),
    ];
    let runtime = runtime();
    // The embedded table is made after the port is opened.
    std::thread::sleep(Duration::from_secs(1));
    let round = |_| doors.each_ref().map(|(_, _, call)| runtime.block_on(measure(address, call)));
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    server.kill().and_then(|()| server.wait()).unwrap();

    heading(&["Door", "Requests a second", "Ratio", "p99, ms"]);
    for (index, (name, constant, _)) in doors.iter().enumerate() {
        let of_rounds = |figure: &dyn Fn(&[Round; 6]) -> f64| median(rounds.iter().map(figure).collect());
        let rate = of_rounds(&|round| round[index].rate);
        let ratio = of_rounds(&|round| round[index].rate / round[*constant].rate);
        let p99 = of_rounds(&|round| round[index].p99.as_secs_f64() * 1e3);
        println!("| {name} | {rate:.0} | {ratio:.2} | {p99:.2} |");
    }
}

struct Round {
    rate: f64,
    p99: Duration,
}

/// Each connection waits for one response before it sends the next request.
async fn measure(address: SocketAddr, call: &Call) -> Round {
    let began = Instant::now();
    let connection = |call: Call| async move {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let (mut waits, mut reply) = (Vec::new(), Vec::with_capacity(1024));
        for turn in 0.. {
            let sent = began.elapsed();
            if sent >= WARM_UP + MEASURED {
                break;
            }
            stream.write_all(&call.request(turn)).await.unwrap();
            reply.clear();
            while !call.is_answered_by(&reply) {
                assert!(stream.read_buf(&mut reply).await.unwrap() > 0, "the server hung up");
            }
            waits.extend((sent >= WARM_UP).then(|| began.elapsed() - sent));
        }
        waits
    };
    let connections = join_all((0..CONNECTIONS).map(|_| tokio::spawn(connection(call.clone())))).await;
    let mut waits: Vec<_> = connections.into_iter().flat_map(Result::unwrap).collect();
    waits.sort_unstable();
    let p99 = waits.get(waits.len() * 99 / 100).copied().unwrap_or(MEASURED);
    Round { rate: waits.len() as f64 / MEASURED.as_secs_f64(), p99 }
}

#[derive(Clone)]
enum Call {
    Http(Vec<u8>),
    Grpc { headers: Vec<u8>, message: Vec<u8> },
}

// HTTP/2's kinds of frame, and their flags.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

impl Call {
    fn http(line: &str, body: &str) -> Self {
        let head = format!(
            "{line} HTTP/1.1\r\nhost: localhost\r\nx-rate-limit-secret: {SECRET}\r\nx-api-key: tenant\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        Self::Http((head + body).into())
    }

    fn grpc(path: &str, message: &[u8]) -> Self {
        let pseudo = [(":method", "POST"), (":scheme", "http"), (":authority", "localhost"), (":path", path)];
        let others = [("content-type", "application/grpc"), ("te", "trailers"), ("x-rate-limit-secret", SECRET)];
        let literal =
            |(name, value): &(&str, &str)| [&[0][..], &sized(name.as_bytes()), &sized(value.as_bytes())].concat();
        let headers = pseudo.iter().chain(&others).flat_map(literal).collect();
        Self::Grpc { headers, message: [&[0; 4][..], &sized(message)].concat() }
    }

    fn request(&self, turn: u32) -> Vec<u8> {
        match self {
            Self::Http(request) => request.clone(),
            Self::Grpc { headers, message } => {
                let mut bytes = Vec::with_capacity(512);
                if turn == 0 {
                    bytes.extend(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
                    frame(&mut bytes, SETTINGS, 0, 0, &[]);
                    frame(&mut bytes, WINDOW_UPDATE, 0, 0, &(1_u32 << 30).to_be_bytes());
                }
                frame(&mut bytes, HEADERS, END_HEADERS, turn * 2 + 1, headers);
                frame(&mut bytes, DATA, END_STREAM, turn * 2 + 1, message);
                bytes
            }
        }
    }

    /// Panics on an answer that does not admit.
    fn is_answered_by(&self, reply: &[u8]) -> bool {
        match self {
            Self::Http(_) => {
                assert!(reply.is_empty() || reply.starts_with(b"HTTP/1.1 200"), "{}", reply.escape_ascii());
                // The end of a head with no body, of the constant, or of a JSON object.
                reply.ends_with(b"\n") || reply.ends_with(b"}")
            }
            Self::Grpc { .. } => {
                let (mut rest, mut is_ok) = (reply, false);
                while let [_, high, low, kind, flags, _, _, _, _, after @ ..] = rest
                    && let Some((payload, next)) = after.split_at_checked(u16::from_be_bytes([*high, *low]).into())
                {
                    // Both `OK` and `SERVING` are a 1 in the first field.
                    is_ok |= *kind == DATA && payload.get(5..7) == Some(&[8, 1]);
                    if *kind == HEADERS && flags & END_STREAM != 0 {
                        assert!(is_ok, "{}", reply.escape_ascii());
                        return true;
                    }
                    rest = next;
                }
                false
            }
        }
    }
}

fn frame(bytes: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    bytes.extend(&(payload.len() as u32).to_be_bytes()[1..]);
    bytes.extend([kind, flags]);
    bytes.extend(stream.to_be_bytes());
    bytes.extend(payload);
}

/// A field of a protobuf message that holds text or another message.
fn field(number: u8, value: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2][..], &sized(value)].concat()
}

/// HPACK, gRPC and protobuf all end a length under 127 with this one byte.
fn sized(value: &[u8]) -> Vec<u8> {
    [&[value.len() as u8][..], value].concat()
}
