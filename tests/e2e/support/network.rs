//! A network namespace for one test, and what its filter lets through.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

const INSIDE: &str = "IN_OWN_NETWORK";

pub fn in_own_network(test: fn()) {
    if std::env::var_os(INSIDE).is_some() {
        assert!(Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
        return test();
    }
    let (program, thread) = (std::env::current_exe().unwrap(), std::thread::current());
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--net"]).arg(program).args(["--exact", thread.name().unwrap()]);
    let output = unshare.env(INSIDE, "1").output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains(" 1 passed"), "{text}");
}

/// A SYN that is not dropped is answered by the kernel within the call.
pub fn connects(from: &str, to: SocketAddr) -> bool {
    let socket = Socket::new(Domain::for_address(to), Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::new(from.parse().unwrap(), 0).into()).unwrap();
    socket.connect_timeout(&to.into(), Duration::from_millis(200)).map(|()| TcpStream::from(socket)).is_ok()
}
