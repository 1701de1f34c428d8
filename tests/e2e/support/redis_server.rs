//! A real redis-server on a free loopback port. `TANGGUL_TEST_REDIS` names another build, such as Valkey's.

use std::net::TcpStream;
use std::process::Command;

use tempfile::TempDir;

use super::process::{Process, eventually, free_port};

pub struct RedisServer {
    pub process: Process,
    pub port: u16,
    _folder: TempDir,
}

impl RedisServer {
    pub fn start() -> Self {
        RedisServer::start_on(free_port(), "")
    }

    /// `settings` are further lines of its configuration file. With a `sentinel` line it is a sentinel.
    pub fn start_on(port: u16, settings: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("redis.conf");
        std::fs::write(
            &path,
            format!("port {port}\nbind 127.0.0.1\nsave \"\"\ndir {}\n{settings}\n", folder.path().display()),
        )
        .unwrap();
        let program = std::env::var("TANGGUL_TEST_REDIS").unwrap_or_else(|_| "redis-server".to_owned());
        let process = Process::start(
            Command::new(program).arg(path).args(settings.contains("sentinel ").then_some("--sentinel")),
        );
        eventually("redis-server listens", || {
            assert!(process.exit_status().is_none(), "redis-server ended:\n{}", process.output());
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        RedisServer { process, port, _folder: folder }
    }

    /// Kills it, and starts an empty one with default settings on the same port.
    pub fn restart(self) -> Self {
        let port = self.port;
        drop(self);
        RedisServer::start_on(port, "")
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// A `redis` section whose timeout a busy machine does not reach.
    pub fn patient(&self) -> String {
        format!("{{url: '{}', timeout: 5s}}", self.url())
    }

    /// Waits until this many nodes listen for the fleet's news.
    #[track_caller]
    pub fn await_followers(&self, nodes: usize) {
        eventually("all follow", || self.run::<String>("CLIENT LIST").matches("cmd=xread").count() == nodes);
    }

    /// Runs a command given as words with spaces between them.
    #[track_caller]
    pub fn run<T: redis::FromRedisValue>(&self, words: &str) -> T {
        let mut command = redis::Cmd::new();
        command.arg(words.split(' ').collect::<Vec<_>>());
        command
            .query(&mut redis::Client::open(self.url()).unwrap().get_connection().unwrap())
            .unwrap_or_else(|error| panic!("{words}: {error}"))
    }
}
