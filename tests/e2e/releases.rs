//! What release 0.1.0 wrote and offered. Its own binary made `tests/data/release-0.1.0`, running `node.yaml` with the
//! clocks set to noon on 1 January 2099.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde_json::Value as Json;
use tempfile::TempDir;

use crate::support::{Node, Origin, Reader, RedisServer, Reply, eventually, is_challenge, tanggul};

const THEN: i64 = 4_070_952_000;

fn old(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/release-0.1.0").join(name)
}

fn text(name: &str) -> String {
    fs::read_to_string(old(name)).unwrap()
}

fn names(kind: &str) -> Json {
    serde_json::from_str::<Json>(&text("names.json")).unwrap()[kind].take()
}

fn each(list: &Json) -> impl Iterator<Item = &str> {
    list.as_array().unwrap().iter().map(|name| name.as_str().unwrap())
}

fn site() -> Origin {
    Origin::new(|_| Reply::new(200, "ok").header("Content-Type", "text/html"))
}

/// A node whose clock is a minute later than the old one's.
fn start_then(folder: Arc<TempDir>, origin: &Origin, yaml: &str) -> Node {
    let (mut faked, ahead) = (Command::new("faketime"), THEN + 60 - jiff::Timestamp::now().as_second());
    faked.args(["-m", "--exclude-monotonic", "-f", &format!("{ahead:+}")]).arg(tanggul().get_program());
    Node::start_with(faked, folder, origin, yaml)
}

fn reader_with(cookie: &str) -> Reader {
    let mut reader = Reader::at("127.0.0.5");
    reader.cookies.insert(cookie.to_owned(), names("cookies")[cookie].as_str().unwrap().to_owned());
    reader
}

#[track_caller]
fn assert_bans_and_pass_hold(node: &Node) {
    for banned in ["127.0.0.3", "127.0.4.9"] {
        eventually("it is banned", || node.get("/").from(banned).send().text().contains("banned"));
    }
    eventually("the pass is taken", || reader_with("tanggul_pass").send(node.get("/")).status == 200);
    assert!(is_challenge(&Reader::at("127.0.7.7").send(node.get("/"))));
}

#[test]
fn its_shipped_configurations_are_valid_and_every_key_is_still_known() {
    for file in fs::read_dir(old("conf")).unwrap() {
        let output = tanggul().args(["check", "-c"]).arg(file.unwrap().path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn has(schema: &Json, root: &Json, path: &[&str]) -> bool {
        let Some((key, rest)) = path.split_first() else { return schema.is_object() };
        let referred = schema["$ref"].as_str().and_then(|to| root.pointer(&to[1..]));
        let inner = [&schema["items"], &schema["additionalProperties"]].into_iter().chain(referred);
        let mut inner = inner.chain(schema["anyOf"].as_array().into_iter().flatten()).filter(|it| it.is_object());
        schema["properties"].get(key).is_some_and(|it| has(it, root, rest)) || inner.any(|it| has(it, root, path))
    }
    let schema: Json = serde_json::from_slice(&tanggul().arg("schema").output().unwrap().stdout).unwrap();
    for key in each(&names("keys")) {
        assert!(has(&schema, &schema, &key.split('.').collect::<Vec<_>>()), "{key}");
    }
}

#[test]
fn its_state_files_and_cookies_are_taken() {
    let (origin, folder) = (site(), Arc::new(TempDir::new().unwrap()));
    fs::create_dir(folder.path().join("state")).unwrap();
    for file in ["state/bans.jsonl", "state/secrets.json"] {
        fs::copy(old(file), folder.path().join(file)).unwrap();
    }

    let node = start_then(folder, &origin, &text("node.yaml"));

    assert_bans_and_pass_hold(&node);
    node.command(&["shield", "auto"]);
    let (mut known, mut new) = (reader_with("tanggul_reader"), Reader::at("127.0.8.8"));
    assert_eq!([&mut known, &mut new].map(|reader| reader.send(node.get("/")).status), [200; 2]);
    assert!(new.cookies.contains_key("tanggul_reader"));
    assert_eq!(known.cookies["tanggul_reader"], names("cookies")["tanggul_reader"]);
}

#[test]
fn its_keys_in_redis_are_taken() {
    let (origin, redis) = (site(), RedisServer::start());
    let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    // A character stands for a byte.
    for words in text("redis.jsonl").lines().map(|line| serde_json::from_str::<Vec<String>>(line).unwrap()) {
        let arguments = words[1..].iter().map(|word| word.chars().map(|it| it as u8).collect::<Vec<_>>());
        arguments
            .fold(&mut redis::cmd(&words[0]), |command, word| command.arg(&word[..]))
            .exec(&mut connection)
            .unwrap();
    }

    let yaml = format!("{}redis: {}", text("node.yaml"), redis.patient());
    let node = start_then(Arc::new(TempDir::new().unwrap()), &origin, &yaml);

    assert_bans_and_pass_hold(&node);
    let quotas = node.admin("GET", "/api/v1/clients/127.0.0.2").send().json()["quotas"].take();
    let left =
        |limit| quotas.as_array().unwrap().iter().find(|it| it["limit"] == limit).map(|it| it["remaining"].clone());
    assert_eq!(["bucket", "fixed", "window", "log"].map(left), [3; 4].map(|it| Some(it.into())), "{quotas}");
}

#[test]
fn its_commands_flags_metrics_log_fields_and_status_are_all_there() {
    for (command, flags) in names("commands").as_object().unwrap() {
        let help = tanggul().args(command.split_whitespace()).arg("--help").output().unwrap();
        assert!(
            help.status.success() && each(flags).all(|it| String::from_utf8_lossy(&help.stdout).contains(it)),
            "{command}"
        );
    }
    let (origin, redis) = (site(), RedisServer::start());
    let node = Node::start(&origin, &format!("{}redis: {}", text("node.yaml"), redis.patient()));

    Reader::at("127.0.0.5").open(&node, "/?page=1");
    node.get("/strict").statuses(6);
    node.command(&["bans", "add", "192.0.2.1", "--for", "1h"]);

    let (metrics, status, log) =
        (node.metrics(), node.admin("GET", "/api/v1/status").send().json(), node.access_log(9));
    each(&names("metrics")).for_each(|name| assert!(metrics.contains(&format!("# TYPE {name}\n")), "{name}"));
    each(&names("status")).for_each(|name| assert!(status.get(name).is_some(), "{name}"));
    each(&names("log_fields")).for_each(|name| assert!(log.iter().any(|line| line.get(name).is_some()), "{name}"));
}
