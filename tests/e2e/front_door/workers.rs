//! An origin with a few workers, each busy from a request's head until the end of its response.

use std::io::Write;
use std::sync::{Arc, Condvar, Mutex};

use super::setup::pattern;
use crate::support::{Origin, eventually};

pub struct Workers {
    pub origin: Origin,
    tally: Arc<(Mutex<Tally>, Condvar)>,
}

#[derive(Default)]
struct Tally {
    busy: usize,
    done: usize,
}

impl Workers {
    /// `/N` is answered with N KiB of `pattern`, and anything else with whether its body was that pattern.
    pub fn start(count: usize) -> Self {
        let tally = Arc::new((Mutex::new(Tally::default()), Condvar::new()));
        let shared = tally.clone();
        let origin = Origin::raw(move |mut request, stream| {
            let (tally, freed) = &*shared;
            freed.wait_while(tally.lock().unwrap(), |tally| tally.busy == count).unwrap().busy += 1;
            let served = request.read_body(stream).and_then(|()| {
                let body = match request.target[1..].parse::<usize>() {
                    Ok(kib) => pattern(kib << 10),
                    Err(_) => format!("{} {}", request.body.len(), request.body == pattern(request.body.len())).into(),
                };
                write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len())?;
                stream.get_mut().write_all(&body)
            });
            let mut tally = tally.lock().unwrap();
            (tally.busy, tally.done) = (tally.busy - 1, tally.done + usize::from(served.is_ok()));
            freed.notify_one();
            served
        });
        Workers { origin, tally }
    }

    pub fn busy(&self) -> usize {
        self.tally.0.lock().unwrap().busy
    }

    #[track_caller]
    pub fn await_done(&self, requests: usize) {
        eventually("the origin has handed over its responses", || self.tally.0.lock().unwrap().done == requests);
    }
}
