//! A browser without Chromium: its headers, its cookies, and its answer to a challenge.

use std::collections::BTreeMap;

use super::{Node, Request, Response};

#[derive(Clone)]
pub struct Reader {
    pub address: String,
    pub cookies: BTreeMap<String, String>,
    pub challenges: usize,
}

impl Reader {
    pub fn at(address: &str) -> Self {
        Reader { address: address.to_owned(), cookies: BTreeMap::new(), challenges: 0 }
    }

    /// With its address, its User-Agent and its cookies.
    pub fn dress(&self, request: Request) -> Request {
        let cookies: Vec<_> = self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let request = request.from(&self.address).header("User-Agent", "Mozilla/5.0");
        if cookies.is_empty() { request } else { request.header("Cookie", &cookies.join("; ")) }
    }

    /// A navigation, whose cookies it keeps.
    pub fn send(&mut self, request: Request) -> Response {
        let response = self.dress(request).header("Accept", "text/html").send();
        let set = response.all("set-cookie").into_iter().filter_map(|line| line.split(';').next()?.split_once('='));
        self.cookies.extend(set.map(|(name, value)| (name.to_owned(), value.to_owned())));
        response
    }

    /// The page, after a challenge if there is one.
    pub fn open(&mut self, node: &Node, target: &str) -> Response {
        let first = self.send(node.get(target));
        if !is_challenge(&first) {
            return first;
        }
        self.challenges += 1;
        assert_eq!(self.send(node.request("POST", &solution(&first))).status, 200);
        self.send(node.get(target))
    }
}

pub fn is_challenge(response: &Response) -> bool {
    response.status == 503 && response.text().contains("const challenge")
}

/// The target to post, for a challenge of at most 8 bits.
pub fn solution(page: &Response) -> String {
    let html = page.text();
    let challenge = &html.split_once("const challenge = \"").unwrap().1[..64];
    let bytes = hex::decode(challenge).unwrap();
    let solves = |puzzle: u32, nonce: u32| {
        let input = [&bytes[..], &puzzle.to_be_bytes(), &nonce.to_be_bytes()].concat();
        ring::digest::digest(&ring::digest::SHA256, &input).as_ref()[0] == 0
    };
    let nonces: Vec<_> =
        (0..8).map(|puzzle| (0..u32::MAX).find(|nonce| solves(puzzle, *nonce)).unwrap().to_string()).collect();
    format!("/.tanggul/pass?challenge={challenge}&nonces={}", nonces.join("."))
}
