//! Exit codes, error messages and the AWS environment.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::harness::{Shell, finish};

#[tokio::test]
async fn each_kind_of_mistake_has_its_exit_code_and_writes_nothing() {
    let shell = Shell::new().await;
    shell.ok("entity create acme").await;
    shell.ok("entity create ci --parent acme").await;
    let writes = shell.writes();
    for (command, code, cause) in [
        ("status acme --table missing", 1, "table \"missing\""),
        ("limits set rpm=1/min", 2, "--system"),
        ("limits set --system -e acme rpm=1/min", 2, "cannot be used with"),
        ("limits set --system rpm=1/min tpm=1/fortnight", 2, "\"fortnight\" is not a period"),
        ("limits set --system rpm=1/min rpm=2/min", 2, "its name is used twice"),
        ("limits apply absent.toml", 2, "absent.toml: "),
        ("status", 2, "ENTITY"),
        ("status acme --api-key k", 2, "cannot be used with"),
        ("status acme --table x", 2, "the table's name"),
        ("status acme --endpoint-url 127.0.0.1:1", 2, "is not a URL"),
        ("top-up acme -r api -l plan -u 0", 2, "at least 1 unit"),
        ("top-up acme -r api -l plan -u 1.5", 2, "is not a whole amount"),
        ("entity update acme --metadata plan", 2, "KEY=VALUE"),
        ("entity move ci", 2, "--parent"),
        ("usage --since 01/02/2030", 2, "2030-01-31"),
        ("usage --since 1d --until 2d", 2, "--since must be before --until"),
        ("--json usage --csv", 2, "--csv and --json"),
        ("entity get acne", 3, "\"acne\" is not registered"),
        ("limits delete --system rpm --yes", 3, "no limit \"rpm\""),
        ("top-up acme -r api -l plan -u 5", 3, "no limit \"plan\""),
        ("entity create acme", 4, "already exists"),
        ("entity move acme --parent ci", 4, "its own ancestor"),
        ("entity delete acme --yes", 4, "has children"),
    ] {
        shell.run(command).await.fails(code, cause);
    }
    assert_eq!(shell.writes(), writes);
}

#[tokio::test]
async fn with_json_an_error_is_json_too() {
    let ran = Shell::new().await.run("entity get acme --json").await;
    let error: Value = serde_json::from_str(&ran.err).unwrap();
    assert_eq!(error, json!({"exit_code": 3, "errors": ["entity \"acme\" is not registered"]}));
    assert_eq!((ran.code, &*ran.out), (3, ""));
}

#[tokio::test]
async fn a_top_up_that_met_an_outage_says_how_to_retry_it() {
    let shell = Shell::new().await;
    shell.ok("limits set -e acme plan=5/month").await;
    shell.wire.lock().failing.push(("TransactWriteItems", 500, "InternalServerError"));
    let ran = shell.run("top-up acme -r api -l plan -u 5").await;
    ran.fails(5, "retry with --operation-id ");
    let id = &ran.err.split_once("--operation-id ").unwrap().1[..16];
    assert!(shell.wire.lock().calls.last().unwrap().body.contains(id));
}

#[tokio::test]
async fn an_outage_is_reported_by_its_cause_when_many_calls_meet_it() {
    let shell = Shell::new().await;
    let operations =
        "DescribeTable DescribeTimeToLive BatchGetItem UpdateItem PutItem DeleteItem Query Scan".split(' ');
    shell.wire.lock().failing.extend(operations.map(|operation| (operation, 500, "InternalServerError")));
    for command in ["table check", "usage -e acme", "status acme -r api"] {
        shell.run(command).await.fails(5, "InternalServerError");
    }
}

#[tokio::test]
async fn flags_win_over_the_environment_and_a_profile_is_read() {
    let shell = Shell::new().await;
    shell.file(
        "config",
        "[profile ops]\nregion = eu-west-1\naws_access_key_id = OPS\naws_secret_access_key = x\n[profile bare]\n",
    );
    let signer = async |arguments: &str, variables: &[(&str, &str)]| {
        let mut command = shell.command(arguments);
        finish(command.env("AWS_CONFIG_FILE", "config").envs(variables.iter().copied()), "").await.ok();
        let authorization = shell.wire.lock().calls.pop().unwrap().authorization;
        let scope: Vec<_> = authorization.split_once("Credential=").unwrap().1.split('/').collect();
        format!("{} in {}", scope[0], scope[2])
    };
    let keys = [("AWS_ACCESS_KEY_ID", "ENV"), ("AWS_SECRET_ACCESS_KEY", "x"), ("AWS_REGION", "us-west-2")];
    assert_eq!(signer("entity list", &[]).await, "local in local");
    assert_eq!(signer("entity list", &keys).await, "ENV in us-west-2");
    assert_eq!(signer("entity list --region sa-east-1", &keys).await, "ENV in sa-east-1");
    assert_eq!(signer("entity list", &[("AWS_PROFILE", "ops")]).await, "OPS in eu-west-1");
    assert_eq!(signer("entity list --profile ops", &[]).await, "OPS in eu-west-1");
    assert_eq!(signer("entity list --profile ops", &keys[..2]).await, "OPS in eu-west-1");
    finish(shell.command("entity list --profile bare").env("AWS_CONFIG_FILE", "config"), "").await.fails(2, "--region");

    let other = Shell::new().await;
    shell.ok(["entity", "create", "acme", "--endpoint-url", &other.endpoint]).await;
    // The change, and the four copies of its note.
    assert_eq!((shell.writes(), other.writes()), (0, 5));
}

#[tokio::test]
async fn a_session_from_aws_login_signs_the_calls() {
    const SESSION: &str = "arn:aws:iam::111111111111:user/ada";
    let shell = Shell::new().await;
    shell.file("config", format!("[profile ops]\nregion = eu-west-1\nlogin_session = {SESSION}\n"));
    let keys = json!({
        "accessKeyId": "LOGIN", "secretAccessKey": "x", "sessionToken": "x", "accountId": "111111111111",
        "expiresAt": "2200-01-01T00:00:00Z",
    });
    let token =
        json!({"accessToken": keys, "tokenType": "aws_sigv4", "refreshToken": "x", "clientId": "x", "dpopKey": "x"});
    // The cache names a session's file by its hash.
    let name = Sha256::digest(SESSION).iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat();
    shell.file(&format!("{name}.json"), token.to_string());

    for (arguments, variable) in [("entity list --profile ops", None), ("entity list", Some(("AWS_PROFILE", "ops")))] {
        let mut command = shell.command(arguments);
        command.env("AWS_CONFIG_FILE", "config").env("AWS_LOGIN_CACHE_DIRECTORY", shell.home.path()).envs(variable);
        // The token is fresh. Were it renewed all the same, that call would stay on loopback.
        finish(command.env("AWS_ENDPOINT_URL", &shell.endpoint), "").await.ok();
        let authorization = shell.wire.lock().calls.pop().unwrap().authorization;
        assert!(authorization.contains("Credential=LOGIN/"), "{authorization}");
    }
}

#[tokio::test]
async fn a_reader_that_has_gone_is_no_error() {
    let shell = Shell::new().await;
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ran = finish(shell.command("completions bash").stdout(writer), "").await;
    assert_eq!((ran.code, &*ran.err), (0, ""));
}

#[tokio::test]
async fn completions_know_every_command_in_each_shell() {
    let shell = Shell::new().await;
    for name in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = shell.ok(["completions", name]).await;
        assert!(["top-up", "operation-id", "parents-only"].iter().all(|word| script.contains(word)), "{name}");
    }
}
