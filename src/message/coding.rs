//! Content codings, and which of them a client takes (RFC 9110 §12.5.3).

use smallvec::SmallVec;

use super::fields::{Header, header_items, split_once};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coding {
    Gzip,
    Brotli,
    Zstd,
}

impl Coding {
    pub const ALL: [Coding; 3] = [Coding::Gzip, Coding::Brotli, Coding::Zstd];

    pub fn name(self) -> &'static str {
        match self {
            Coding::Gzip => "gzip",
            Coding::Brotli => "br",
            Coding::Zstd => "zstd",
        }
    }
}

/// A request's `Accept-Encoding`, as weights in thousandths.
#[derive(Default)]
pub struct Accepted {
    codings: [Option<u16>; 3],
    identity: Option<u16>,
    others: Option<u16>,
}

impl Accepted {
    pub fn of(headers: &[Header<'_>]) -> Self {
        let mut accepted = Accepted::default();
        for item in header_items(headers, "accept-encoding") {
            let (name, parameter) = split_once(item, b';');
            let is = |other: &str| name.trim_ascii().eq_ignore_ascii_case(other.as_bytes());
            let known = match Coding::ALL.into_iter().find(|coding| is(coding.name())) {
                Some(coding) => &mut accepted.codings[coding as usize],
                None if is("x-gzip") => &mut accepted.codings[Coding::Gzip as usize],
                None if is("identity") => &mut accepted.identity,
                None if is("*") => &mut accepted.others,
                None => continue,
            };
            // A weight that cannot be read is a refusal, since every client can read what is not compressed.
            known.get_or_insert(parameter.map_or(1000, |parameter| weight(parameter).unwrap_or(0)));
        }
        accepted
    }

    /// Whether the client names this coding and takes it.
    pub fn names(&self, coding: Coding) -> bool {
        self.codings[coding as usize].is_some_and(|weight| weight > 0)
    }

    /// The codings that the client likes no less than none, its favourite first. `order` settles a tie.
    pub fn ranked(&self, order: [Coding; 3]) -> SmallVec<[Coding; 3]> {
        // A client that says only `*` has most likely not thought of the newer two.
        let weight = |coding: Coding| match self.codings[coding as usize] {
            Some(weight) => (weight, true),
            None => (self.others.unwrap_or(0), coding == Coding::Gzip),
        };
        let least = self.identity.or(self.others).unwrap_or(0).max(1);
        let mut ranked: SmallVec<_> = order.into_iter().filter(|coding| weight(*coding).0 >= least).collect();
        ranked.sort_by_key(|coding| std::cmp::Reverse(weight(*coding)));
        ranked
    }
}

/// A `q` parameter, in thousandths.
pub fn weight(parameter: &[u8]) -> Option<u16> {
    let (name, value) = split_once(parameter, b'=');
    let value: f32 = str::from_utf8(value?.trim_ascii()).ok()?.parse().ok()?;
    name.trim_ascii()
        .eq_ignore_ascii_case(b"q")
        .then(|| (value.min(1.0) * 1000.0).round() as u16)
        .filter(|_| !value.is_nan())
}

#[cfg(test)]
mod tests {
    use test_case::test_case;

    use super::*;

    #[test_case("gzip, deflate, br, zstd", "br zstd gzip")]
    #[test_case("gzip;q=1.0, br;q=0.8, zstd;q=0.9", "gzip zstd br")]
    #[test_case("GZIP ; Q = 0.5, br;q=0", "gzip")]
    #[test_case("x-gzip", "gzip")]
    #[test_case("*", "gzip br zstd")]
    #[test_case("*;q=0.5, gzip;q=0, zstd", "zstd br")]
    #[test_case("*;q=0, br", "br")]
    #[test_case("identity, gzip;q=0.5", "")]
    #[test_case("identity;q=0, gzip;q=0.001", "gzip")]
    #[test_case("gzip;q=high, br;q=-1, zstd;q=NaN", "")]
    #[test_case("gzipped, deflate", "")]
    #[test_case("", "")]
    fn codings_are_ranked_by_the_clients_weights(line: &str, ranked: &str) {
        let accepted = Accepted::of(&[Header { name: "Accept-Encoding", value: line.as_bytes() }]);

        let names: Vec<_> =
            accepted.ranked([Coding::Brotli, Coding::Zstd, Coding::Gzip]).into_iter().map(Coding::name).collect();

        assert_eq!(names.join(" "), ranked);
    }
}
