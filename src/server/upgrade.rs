//! Replaces the running binary without closing a listener or losing a ban.
//!
//! The old process starts the new one with a Unix socket as its standard input, and sends over it
//! the listeners, a line that describes them, its bans, what its shield has learned, and its standing orders.
//! When the new one is serving it says so, and the old one drains. If it never says so, the old one goes on as before.

use std::io::{self, BufRead, BufReader, BufWriter, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};

use crate::node::{Inherited, Node};
use crate::state::book::OrderBook;
use crate::state::journal;
use crate::state::shield::ShieldState;

const VARIABLE: &str = "TANGGUL_UPGRADING";
/// The variable's value when the shield's line follows the bans. A release that sends none has `1`, and one that
/// expects none skips the line.
const WITH_SHIELD: &str = "shield";
/// The version of this exchange, and its first byte.
const VERSION: u8 = 1;
const READY: &[u8] = b"ready\n";
const PATIENCE: Duration = Duration::from_secs(30);
/// The most that one message can carry.
const MAX_LISTENERS: usize = 253;

/// A listener, by its address as configured.
pub type Bound = (SocketAddr, TcpListener);

/// Rules and orders travel in the shield's line, where a release that knows none ignores them.
#[derive(Serialize, Deserialize)]
struct WithRules {
    #[serde(flatten, skip_deserializing)]
    shield: Option<ShieldState>,
    emergency_rules: Option<OrderBook>,
    orders: Option<OrderBook>,
}

/// The new process's end.
pub struct Inheritance {
    pub listeners: Vec<Bound>,
    pub state: Inherited,
    channel: BufReader<UnixStream>,
}

/// The old process's end.
pub struct Successor {
    pub id: u32,
    channel: UnixStream,
    /// How it ended, once it has.
    exit: Arc<OnceLock<ExitStatus>>,
}

impl Inheritance {
    /// `None` unless this process was started by an upgrade.
    pub fn receive() -> io::Result<Option<Self>> {
        let Some(contents) = std::env::var_os(VARIABLE) else { return Ok(None) };
        let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_LISTENERS))];
        let (mut ancillary, mut version) = (RecvAncillaryBuffer::new(&mut space), [0]);
        recvmsg(&channel, &mut [IoSliceMut::new(&mut version)], &mut ancillary, RecvFlags::CMSG_CLOEXEC)?;
        if version != [VERSION] {
            return Err(io::Error::other("the running process speaks another version of the hand-over"));
        }
        let mut sockets: Vec<OwnedFd> = Vec::new();
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                sockets.extend(received);
            }
        }
        let (mut channel, mut line, mut bans) = (BufReader::new(channel), String::new(), Vec::new());
        channel.read_line(&mut line)?;
        let (addresses, ban_bytes): (Vec<SocketAddr>, u64) = serde_json::from_str(&line)?;
        channel.by_ref().take(ban_bytes).read_to_end(&mut bans)?;
        let mut state = Inherited { bans, ..Inherited::default() };
        if contents == WITH_SHIELD {
            let mut line = Vec::new();
            channel.read_until(b'\n', &mut line)?;
            if let Ok(WithRules { emergency_rules, orders, .. }) = serde_json::from_slice(&line) {
                (state.rules, state.orders) = (emergency_rules, orders);
            }
            state.shield =
                ShieldState::parse(&line).inspect_err(|error| tracing::warn!("the shield learns anew: {error}")).ok();
        }
        let listeners = addresses.into_iter().zip(sockets.into_iter().map(TcpListener::from)).collect();
        Ok(Some(Inheritance { listeners, state, channel }))
    }

    /// Tells the old process to drain, and takes in the bans that it issues until it ends.
    pub fn accept(mut self, node: Arc<Node>) -> io::Result<()> {
        self.channel.get_mut().write_all(READY)?;
        let adopt = move || {
            for ban in self.channel.lines().map_while(Result::ok).filter_map(|line| serde_json::from_str(&line).ok()) {
                node.bans.adopt(ban);
            }
        };
        std::thread::Builder::new().name("upgrade".to_owned()).spawn(adopt).map(drop)
    }
}

impl Successor {
    /// Runs this process's command line again, and blocks until the new process serves or fails.
    pub fn start(listeners: &[Bound], node: &Node) -> io::Result<Self> {
        let (channel, theirs) = UnixStream::pair()?;
        let mut arguments = std::env::args_os();
        let program = arguments.next().ok_or(io::ErrorKind::NotFound)?;
        let mut child =
            Command::new(program).args(arguments).env(VARIABLE, WITH_SHIELD).stdin(OwnedFd::from(theirs)).spawn()?;
        let mut successor = Successor { id: child.id(), channel, exit: Arc::default() };
        if let Err(error) = successor.hand_over(listeners, node) {
            // A moment for it to say why, if it is ending by itself.
            std::thread::sleep(Duration::from_millis(200));
            let _ = child.kill();
            return Err(io::Error::other(format!("the new process did not start ({}; {error})", child.wait()?)));
        }
        let exit = successor.exit.clone();
        let reap = move || child.wait().map(|status| exit.set(status));
        if let Err(error) = std::thread::Builder::new().name("successor".to_owned()).spawn(reap) {
            tracing::warn!("cannot watch the new process: {error}");
        }
        Ok(successor)
    }

    /// Its status, if it has crashed or been killed.
    pub fn death(&self) -> Option<ExitStatus> {
        self.exit.get().copied().filter(|status| !status.success())
    }

    fn hand_over(&mut self, listeners: &[Bound], node: &Node) -> io::Result<()> {
        self.channel.set_read_timeout(Some(PATIENCE))?;
        self.channel.set_write_timeout(Some(PATIENCE))?;
        let sockets: Vec<BorrowedFd<'_>> = listeners.iter().map(|(_, listener)| listener.as_fd()).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_LISTENERS))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if !ancillary.push(SendAncillaryMessage::ScmRights(&sockets)) {
            return Err(io::Error::other("there are too many listeners"));
        }
        sendmsg(&self.channel, &[IoSlice::new(&[VERSION])], &mut ancillary, SendFlags::NOSIGNAL)?;
        let mut bans = Vec::new();
        journal::write(&mut bans, &node.engine.bans, node.clock)?;
        let addresses: Vec<SocketAddr> = listeners.iter().map(|(address, _)| *address).collect();
        writeln!(self.channel, "{}", serde_json::to_string(&(addresses, bans.len()))?)?;
        self.channel.write_all(&bans)?;
        let mut line = serde_json::to_vec(&WithRules {
            shield: Some(node.shield_keeper.hand_over()),
            emergency_rules: Some(node.emergency_rules.book.export()),
            orders: Some(node.orders.book.export()),
        })?;
        line.push(b'\n');
        self.channel.write_all(&line)?;
        self.channel.read_exact(&mut [0; READY.len()])?;
        node.shield_keeper.stop_saving();
        Ok(())
    }

    /// Sends the bans again, for those that were issued since the hand-over.
    pub fn update(&self, node: &Node) {
        let _ = journal::write(BufWriter::new(&self.channel), &node.engine.bans, node.clock);
    }
}
