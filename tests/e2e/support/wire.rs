//! A TCP relay on loopback that a test can cut, or make jittery.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub struct Wire {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    is_cut: bool,
    open: Vec<TcpStream>,
    /// One answer in so many is held for so long.
    jitter: Option<(u32, Duration)>,
}

impl Wire {
    pub fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let wire = Wire { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = wire.state.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut shared = state.lock().unwrap();
                let Some(far) = TcpStream::connect(("127.0.0.1", port)).ok().filter(|_| !shared.is_cut) else {
                    continue;
                };
                for (from, to, state) in [(&near, &far, Arc::default()), (&far, &near, state.clone())] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    std::thread::spawn(move || (pass_on(&from, &to, &state), to.shutdown(Shutdown::Both)));
                }
                shared.open.extend([near, far]);
            }
        });
        wire
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn set_cut(&self, is_cut: bool) {
        let mut state = self.state.lock().unwrap();
        state.is_cut = is_cut;
        state.open.drain(..).for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }

    pub fn delay(&self, one_in: u32, by: Duration) {
        self.state.lock().unwrap().jitter = Some((one_in, by));
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.set_cut(true);
    }
}

fn pass_on(mut from: &TcpStream, mut to: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = [0; 16 << 10];
    for number in 1u32.. {
        let len @ 1.. = from.read(&mut buffer)? else { break };
        let jitter = state.lock().unwrap().jitter;
        if let Some((_, by)) = jitter.filter(|(one_in, _)| number % one_in == 0) {
            std::thread::sleep(by);
        }
        to.write_all(&buffer[..len])?;
    }
    Ok(())
}
