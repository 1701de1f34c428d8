//! The clients of a simulation. Times are in seconds from its start.

use std::net::Ipv4Addr;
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
pub enum Networks {
    /// The site's region: 24 networks of /16, in six of /8.
    Home,
    Everywhere,
    /// Four networks of /16 elsewhere.
    Hosting,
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

/// What a client does with the challenge page.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Challenged {
    Leaves,
    /// It has no JavaScript.
    Waits,
    /// It takes this long at the least difficulty.
    Solves(f64),
}

pub const IN_A_BROWSER: Challenged = Challenged::Solves(1.1);
pub const NATIVELY: Challenged = Challenged::Solves(0.05);

#[derive(Clone, Debug)]
pub struct Crowd {
    /// Crowds with the same number are the same clients. They take turns.
    pub number: Option<u32>,
    pub clients: u32,
    /// Requests a second, in all.
    pub rate: f64,
    pub during: Range<f64>,
    pub shape: Shape,
    pub look: Look,
    pub networks: Networks,
    pub cookies: Cookies,
    /// `/cached` never needs the origin, `/quick` needs none of its workers, and `/poll` is held for 20 s without one.
    pub path: &'static str,
    pub challenged: Challenged,
    /// They leave when the origin has had their request for this long.
    pub leaves_after: Option<f64>,
}

impl Crowd {
    /// Each asks once in two seconds, from the start.
    pub fn readers(rate: f64, cookies: Cookies) -> Self {
        let clients = (rate * 2.0).ceil() as u32;
        Crowd { clients, during: 0.0..f64::MAX, cookies, challenged: Challenged::Leaves, ..Crowd::first_timers(rate) }
    }

    pub fn first_timers(rate: f64) -> Self {
        Crowd { clients: 1 << 19, cookies: Cookies::Kept, challenged: IN_A_BROWSER, ..Crowd::bots(rate, Look::Browser) }
    }

    /// Each asks once in five seconds, from the readers' own networks. Those that copy a browser keep cookies too.
    pub fn bots(rate: f64, look: Look) -> Self {
        Crowd {
            number: None,
            clients: (rate * 5.0).ceil() as u32,
            rate,
            during: ONSET..f64::MAX,
            shape: Shape::Sudden,
            look,
            networks: Networks::Home,
            cookies: if look == Look::Browser { Cookies::Kept } else { Cookies::Ignored },
            path: "/article",
            challenged: Challenged::Leaves,
            leaves_after: None,
        }
    }

    /// These bots, and the same clients asking this often each for a cached page before they begin.
    pub fn with_scouts(self, visits: f64) -> [Crowd; 2] {
        let (calm, bots) = (self.during.start, Crowd { number: Some(99), ..self });
        let rate = f64::from(bots.clients) * visits / calm;
        [bots.clone(), Crowd { rate, during: 0.0..calm, shape: Shape::Sudden, path: "/cached", ..bots }]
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

    pub fn address(&self, client: u32) -> Ipv4Addr {
        let [a, b, c, d, ..] = xxhash_rust::xxh3::xxh3_64(&client.to_le_bytes()).to_le_bytes();
        match self.networks {
            Networks::Home => Ipv4Addr::new(110 + a % 6, 64 + b % 4, c, d),
            Networks::Everywhere => Ipv4Addr::new(1 + a % 223, b, c, d),
            Networks::Hosting => Ipv4Addr::new(45 + a % 2, 10 + b % 2, c, d),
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
