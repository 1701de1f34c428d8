//! Reads lists of networks in the forms that publishers use.
//!
//! A list is either JSON, of which every string that is a network counts, or lines of text, of which every
//! such word does. So no list needs its format named.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::SystemTime;

use encoding_rs_io::DecodeReaderBytesBuilder;
use ipnet::{IpNet, IpSubnets, Ipv4Net, Ipv4Subnets, Ipv6Subnets};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess};
use smallvec::SmallVec;

use super::latest::FromFile;
use super::set::{Builder, NetworkSet, Skipped};

const MAX_BYTES: u64 = 128 << 20;
const MAX_NETWORKS: usize = 4_000_000;

#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is larger than the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it holds more than the limit of {MAX_NETWORKS} networks")]
    TooMany,
    #[error("it is broken JSON: {0}")]
    Json(serde_json::Error),
    #[error("it is a web page, not a list")]
    Html,
    #[error("it holds NUL bytes, so it is not text; unpack it, or save it as UTF-8")]
    Binary,
    #[error("it has exceptions, as `allow` beside `deny` or `0;` beside `1;`; make them a list of their own")]
    Exceptions,
    #[error("it is no list: {0}")]
    NoList(Skipped),
}

/// A CIDR or a single address. Host bits are dropped, and IPv4 written as IPv6 becomes IPv4.
pub fn parse_network(text: &str) -> Option<IpNet> {
    let net = if text.contains('/') { text.parse().ok()? } else { IpNet::from(text.parse::<IpAddr>().ok()?) };
    Some(match (net.addr().to_canonical(), net) {
        (IpAddr::V4(v4), IpNet::V6(v6)) if v6.prefix_len() >= 96 => {
            Ipv4Net::new_assert(v4, v6.prefix_len() - 96).trunc().into()
        }
        _ => net.trunc(),
    })
}

pub fn read_list(source: impl Read) -> Result<NetworkSet, ListError> {
    let (mut source, mut found) = (source.take(MAX_BYTES + 1), Found::default());
    let mut text = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(&mut source));
    let result = match text.fill_buf()?.trim_ascii_start().first() {
        Some(b'<') => Err(ListError::Html),
        Some(b'{' | b'[') => found.read_json(text),
        _ => found.read_lines(text),
    };
    match (result, found.skipped) {
        _ if source.limit() == 0 => Err(ListError::TooLarge),
        _ if found.networks.len() > MAX_NETWORKS => Err(ListError::TooMany),
        (Err(error), _) => Err(error),
        (_, Some(skipped)) if skipped.count > found.networks.len() => Err(ListError::NoList(skipped)),
        (_, skipped) => {
            let mut set = found.networks.finish();
            set.skipped = skipped;
            Ok(set)
        }
    }
}

impl FromFile for NetworkSet {
    type Error = ListError;

    fn from_file(path: &Path) -> Result<(Self, Option<SystemTime>), ListError> {
        Ok((read_list(File::open(path)?)?, None))
    }

    fn warning(&self) -> Option<String> {
        self.skipped.as_ref().map(Skipped::to_string).or_else(|| self.is_empty().then(|| "it is empty".to_owned()))
    }
}

#[derive(Default)]
struct Found {
    networks: Builder,
    skipped: Option<Skipped>,
    /// Whether an nginx line has said `allow` or the `geo` value 0, and whether one has said `deny` or another value.
    verbs: [bool; 2],
}

impl Found {
    fn read_lines(&mut self, mut text: impl BufRead) -> Result<(), ListError> {
        let mut line = Vec::new();
        while text.read_until(b'\n', &mut line)? > 0 {
            if line.contains(&0) {
                return Err(ListError::Binary);
            }
            for line in String::from_utf8_lossy(&line).split('\r') {
                self.read_line(line);
            }
            line.clear();
        }
        if self.verbs == [true; 2] { Err(ListError::Exceptions) } else { Ok(()) }
    }

    fn read_line(&mut self, line: &str) {
        // Nearly every line is just this.
        if self.add_entry(line.trim()) {
            return;
        }
        let line = line.split('#').next().and_then(|line| line.split("//").next()).unwrap_or_default();
        // A semicolon ends a statement in nginx's lists, and starts a comment in Spamhaus's.
        let is_nginx =
            |statement: &&str| matches!(words(statement).next(), Some("allow" | "deny" | "set_real_ip_from"));
        let mut statements = line.split(';');
        if let Some(entry) = line.trim_end().strip_suffix(';')
            && let [network, value] = words(entry).take(3).collect::<SmallVec<[&str; 3]>>()[..]
            && parse_network(network).is_some()
        {
            self.verbs[usize::from(value != "0")] = true;
        }
        for statement in statements.next().into_iter().chain(statements.filter(is_nginx)) {
            self.read_statement(statement);
        }
    }

    fn read_statement(&mut self, statement: &str) {
        let start: SmallVec<[&str; 3]> = words(statement).take(3).collect();
        let before = self.networks.len();
        match start[..] {
            [] | ["allow" | "deny", "all"] => return,
            [address, length, ..] if length.starts_with('/') && self.add_entry(&[address, length].concat()) => return,
            [first, "-", last] if self.add_range(first, last) => return,
            [address, mask, ..] if mask.starts_with("255.") && self.add_masked(address, mask) => return,
            // DShield and CSV databases: first, last, and more. Two stray addresses seldom have a block's bounds.
            [first, last, more] if address(more).is_none() && is_block(first, last) && self.add_range(first, last) => {
                return;
            }
            ["allow", ..] => self.verbs[0] = true,
            ["deny", ..] => self.verbs[1] = true,
            _ => {}
        }
        for word in words(statement) {
            self.add_entry(word);
        }
        // Tables start with a heading, and ipset's lists with the set's declaration.
        let is_heading = before == 0 && (start[0] == "create" || !statement.contains(|c: char| c.is_ascii_digit()));
        if self.networks.len() == before && !is_heading {
            self.skip(statement);
        }
    }

    fn read_json(&mut self, mut text: impl BufRead) -> Result<(), ListError> {
        let mut json = serde_json::Deserializer::from_reader(&mut text);
        // One value, or one on each line.
        while json.end().is_err() {
            self.deserialize(&mut json).map_err(ListError::Json)?;
        }
        Ok(())
    }

    /// An address with or without a port, a CIDR, an address with a netmask, or a range.
    fn add_entry(&mut self, word: &str) -> bool {
        if !word.starts_with(|c: char| c.is_ascii_hexdigit() || c == ':' || c == '[') || word.len() > 100 {
            return false;
        }
        let with_port = || word.parse::<SocketAddr>().ok().map(|with_port| with_port.ip());
        match parse_network(word).or_else(|| with_port().or_else(|| address(word)).map(IpNet::from)) {
            // A line that was cut short, as `/24` to `/2`, would take in a good part of the internet.
            Some(net) if net.prefix_len() < 8 && word.parse::<IpNet>().is_ok_and(|written| written != net) => false,
            Some(net) => {
                self.add(net);
                true
            }
            None => {
                word.split_once('-').is_some_and(|(first, last)| self.add_range(first.trim(), last.trim()))
                    || word.split_once('/').is_some_and(|(address, mask)| self.add_masked(address, mask))
            }
        }
    }

    fn add_range(&mut self, first: &str, last: &str) -> bool {
        let subnets: IpSubnets = match (address(first), address(last)) {
            (Some(IpAddr::V4(first)), Some(IpAddr::V4(last))) if first <= last => {
                Ipv4Subnets::new(first, last, 0).into()
            }
            (Some(IpAddr::V6(first)), Some(IpAddr::V6(last))) if first <= last => {
                Ipv6Subnets::new(first, last, 0).into()
            }
            _ => return false,
        };
        for net in subnets {
            self.add(net);
        }
        true
    }

    fn add_masked(&mut self, network: &str, mask: &str) -> bool {
        let (Some(IpAddr::V4(network)), Some(IpAddr::V4(mask))) = (address(network), address(mask)) else {
            return false;
        };
        Ipv4Net::with_netmask(network, mask).map(|net| self.add(net.into())).is_ok()
    }

    fn add(&mut self, net: IpNet) {
        if self.networks.len() <= MAX_NETWORKS {
            self.networks.add(net);
        }
    }

    fn skip(&mut self, text: &str) {
        let first = || Skipped { count: 0, first: text.trim().chars().take(60).flat_map(char::escape_debug).collect() };
        self.skipped.get_or_insert_with(first).count += 1;
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || matches!(c, ',' | '"' | '\'' | '|' | '\u{feff}'))
        .filter(|w| !w.is_empty())
}

/// DShield pads its numbers with zeros, which `IpAddr` refuses lest they be octal.
fn address(word: &str) -> Option<IpAddr> {
    let padded = || {
        let octets: SmallVec<[u8; 4]> = word.split('.').map(|octet| octet.parse().ok()).collect::<Option<_>>()?;
        octets.into_inner().ok().map(IpAddr::from)
    };
    word.parse().ok().or_else(padded)
}

fn is_block(first: &str, last: &str) -> bool {
    let low_bits = |word| match address(word)? {
        IpAddr::V4(address) => Some(address.to_bits() as u8 & 3),
        IpAddr::V6(address) => Some(address.to_bits() as u8 & 3),
    };
    (low_bits(first), low_bits(last)) == (Some(0), Some(3))
}

impl<'de> DeserializeSeed<'de> for &mut Found {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

/// Walks any JSON without keeping it.
impl<'de> de::Visitor<'de> for &mut Found {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        let looks_like_one = text.contains('/')
            && text.contains(['.', ':'])
            && text.bytes().all(|b| b.is_ascii_hexdigit() || b"./:".contains(&b));
        if !self.add_entry(text.trim()) && looks_like_one {
            self.skip(text);
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while entries.next_key_seed(&mut *self)?.is_some() {
            entries.next_value_seed(&mut *self)?;
        }
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }
}
