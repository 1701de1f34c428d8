//! The clients and origins of a simulation. Times are in seconds from its start.

use std::ops::Range;

/// Floods begin here, after the least calm that the shield is promised to need.
pub const ONSET: f64 = 10.0;

const BROWSERS: [&str; 3] = ["Mozilla/5.0 Chrome/140", "Mozilla/5.0 Firefox/142", "Mozilla/5.0 Safari/605"];

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Sudden,
    /// Reaches its full rate after this long.
    Ramp(f64),
    /// On for the first time, then off for the second.
    Pulse(f64, f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Look {
    Browser,
    /// A browser's User-Agent in a header set of its own.
    Own,
    /// The same, with a new header set this often.
    Shifting(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cookies {
    Ignored,
    Kept,
    /// Kept, and from the onset shown from a new address, so that nothing else says who it is.
    Roaming,
    /// Every client shows one of this many, which were handed out long ago.
    Harvested(u32),
}

#[derive(Clone, Debug)]
pub struct Crowd {
    /// They take turns.
    pub clients: u32,
    /// Requests a second, in all.
    pub rate: f64,
    pub during: Range<f64>,
    pub shape: Shape,
    pub look: Look,
    pub cookies: Cookies,
    pub path: &'static str,
    pub solves: bool,
    /// They leave as soon as the origin has their request.
    pub hangs_up: bool,
}

impl Crowd {
    /// Each asks once in two seconds, from the start.
    pub fn readers(rate: f64, cookies: Cookies) -> Self {
        Crowd { clients: rate as u32 * 2, during: 0.0..f64::MAX, cookies, solves: false, ..Crowd::first_timers(rate) }
    }

    pub fn first_timers(rate: f64) -> Self {
        Crowd { clients: 1 << 19, cookies: Cookies::Kept, solves: true, ..Crowd::bots(rate, Look::Browser) }
    }

    /// Each asks once in five seconds. Those that copy a browser keep cookies too.
    pub fn bots(rate: f64, look: Look) -> Self {
        Crowd {
            clients: rate as u32 * 5,
            rate,
            during: ONSET..f64::MAX,
            shape: Shape::Sudden,
            look,
            cookies: if look == Look::Browser { Cookies::Kept } else { Cookies::Ignored },
            path: "/article",
            solves: false,
            hangs_up: false,
        }
    }

    /// The share of its full rate at a time.
    pub fn strength(&self, time: f64) -> f64 {
        let since = time - self.during.start;
        match self.shape {
            Shape::Sudden => 1.0,
            Shape::Ramp(length) => since / length,
            Shape::Pulse(on, off) => f64::from(since % (on + off) < on),
        }
    }

    pub fn headers(&self, client: u32, time: f64) -> Vec<(&'static str, &'static str)> {
        const ODD: [&str; 8] = ["Pragma", "DNT", "TE", "From", "Priority", "Save-Data", "Via-Relay", "X-Wave"];
        let (agent, last) = match self.look {
            Look::Browser => (BROWSERS[client as usize % BROWSERS.len()], "Accept-Language"),
            Look::Own => (BROWSERS[0], ODD[0]),
            Look::Shifting(every) => (BROWSERS[0], ODD[(time / every) as usize % ODD.len()]),
        };
        vec![("User-Agent", agent), super::HTML, (last, "1")]
    }
}

/// Workers behind a first-in, first-out queue. A search takes ten times as long as a page.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub workers: usize,
    /// The mean for a page.
    pub latency: f64,
    /// The sigma of its log-normal spread.
    pub spread: f64,
    /// Without a queue it answers 503 when every worker is busy.
    pub queues: bool,
    /// From this time on it is this many times slower.
    pub slows: (f64, f64),
}

impl Origin {
    /// Carries 320 requests a second.
    pub const USUAL: Origin = Origin { workers: 16, latency: 0.05, spread: 0.1, queues: true, slows: (0.0, 1.0) };

    pub fn time_for(&self, path: &str, time: f64, random: &mut fastrand::Rng) -> f64 {
        let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
        let spread = (self.spread * normal - self.spread * self.spread / 2.0).exp();
        let slowness = if time >= self.slows.0 { self.slows.1 } else { 1.0 };
        self.latency * spread * slowness * if path == "/search" { 10.0 } else { 1.0 }
    }
}
