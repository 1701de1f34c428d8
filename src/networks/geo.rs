//! Countries and autonomous systems, from MMDB files.
//!
//! A file is turned into a table of ranges as it is read. That is smaller, and a look-up in the file's own tree
//! would cost a tenth of a whole request.

use std::collections::HashMap;
use std::io::Read;
use std::net::IpAddr;
use std::path::Path;
use std::time::SystemTime;

use maxminddb::{LookupResult, MaxMindDbError, PathElement::Key, Reader};
use serde::{Deserialize, Serialize};

use super::buckets::Buckets;
use super::latest::FromFile;

const MAX_BYTES: u64 = 1 << 30;
/// Several times what a database of cities has. A damaged tree could otherwise be walked for ever.
const MAX_NETWORKS: usize = 50_000_000;

/// What the databases say of an address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Geo {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub country: Option<Country>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asn: Option<u32>,
}

/// An ISO 3166-1 code, in upper case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Country([u8; 2]);

pub struct CountryDatabase(Ranges);
pub struct AsnDatabase(Ranges);

/// The first address of each range, in order, and its value. 0 is no value.
struct Ranges {
    v4: Vec<(u32, u32)>,
    v4_buckets: Buckets,
    v6: Vec<(u128, u32)>,
}

#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it is larger than the limit of {} GiB or {MAX_NETWORKS} networks", MAX_BYTES >> 30)]
    TooLarge,
    #[error("it is no whole MMDB file; unpack it if it is an archive ({0})")]
    Format(#[from] MaxMindDbError),
    #[error("it holds no {0}")]
    WrongKind(&'static str),
}

type Record<'a> = LookupResult<'a, Vec<u8>>;

impl Country {
    pub fn parse(text: &str) -> Option<Self> {
        let code = <[u8; 2]>::try_from(text.as_bytes()).ok()?;
        code.iter().all(u8::is_ascii_alphabetic).then(|| Country(code.map(|letter| letter.to_ascii_uppercase())))
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl Serialize for Country {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Country {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Country::parse(&String::deserialize(input)?).ok_or_else(|| serde::de::Error::custom("not a country code"))
    }
}

/// Like `ID, AS64500`. It is empty if nothing is known.
impl std::fmt::Display for Geo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts = [self.country.map(|country| country.as_str().to_owned()), self.asn.map(|asn| format!("AS{asn}"))];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

impl CountryDatabase {
    pub fn country(&self, address: IpAddr) -> Option<Country> {
        self.0.get(address).map(|code| Country((code as u16).to_be_bytes()))
    }
}

impl AsnDatabase {
    pub fn asn(&self, address: IpAddr) -> Option<u32> {
        self.0.get(address)
    }
}

/// MaxMind and DB-IP nest the code, and ip-location-db does not.
fn country(record: &Record<'_>) -> Option<Country> {
    let code = |path: &[_]| record.decode_path::<&str>(path).ok()?;
    Country::parse(code(&[Key("country"), Key("iso_code")]).or_else(|| code(&[Key("country_code")]))?)
}

/// Writers differ in the width that they give the number.
fn asn(record: &Record<'_>) -> Option<u32> {
    let number: serde_json::Number = record.decode_path(&[Key("autonomous_system_number")]).ok()??;
    number.as_u64()?.try_into().ok()
}

impl FromFile for CountryDatabase {
    type Error = DatabaseError;

    fn from_file(path: &Path) -> Result<(Self, Option<SystemTime>), DatabaseError> {
        let (ranges, built) = open(path, "countries", |record| Some(u16::from_be_bytes(country(record)?.0).into()))?;
        Ok((CountryDatabase(ranges), built))
    }
}

impl FromFile for AsnDatabase {
    type Error = DatabaseError;

    fn from_file(path: &Path) -> Result<(Self, Option<SystemTime>), DatabaseError> {
        let (ranges, built) = open(path, "ASNs", asn)?;
        Ok((AsnDatabase(ranges), built))
    }
}

fn open(
    path: &Path,
    what: &'static str,
    field: fn(&Record<'_>) -> Option<u32>,
) -> Result<(Ranges, Option<SystemTime>), DatabaseError> {
    let (file, size) = (std::fs::File::open(path)?, path.metadata()?.len());
    if size > MAX_BYTES {
        return Err(DatabaseError::TooLarge);
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes)?;
    let reader = Reader::from_source(bytes)?;
    let (mut v4, mut v6, mut values) = (Vec::new(), Vec::new(), HashMap::with_hasher(ahash::RandomState::new()));
    for (count, record) in reader.networks(Default::default())?.enumerate() {
        if count == MAX_NETWORKS {
            return Err(DatabaseError::TooLarge);
        }
        let record = record?;
        let (net, value) =
            (record.network()?, *values.entry(record.offset()).or_insert_with(|| field(&record).unwrap_or(0)));
        match (net.network(), net.broadcast()) {
            (IpAddr::V4(first), IpAddr::V4(last)) => push(&mut v4, first.into(), last.to_bits().checked_add(1), value),
            (IpAddr::V6(first), IpAddr::V6(last)) => push(&mut v6, first.into(), last.to_bits().checked_add(1), value),
            _ => {}
        }
    }
    if values.values().all(|value| *value == 0) {
        return Err(DatabaseError::WrongKind(what));
    }
    v4.shrink_to_fit();
    v6.shrink_to_fit();
    let ranges = Ranges { v4_buckets: Buckets::new(&v4, |range| range.0), v4, v6 };
    Ok((ranges, reader.metadata().build_time().ok()))
}

/// Adds a network after all others, and joins it to a neighbour with the same value. `next` is the address after it.
fn push<A: Copy + PartialEq>(ranges: &mut Vec<(A, u32)>, first: A, next: Option<A>, value: u32) {
    ranges.pop_if(|(start, _)| *start == first);
    if ranges.last().is_none_or(|(_, before)| *before != value) {
        ranges.push((first, value));
    }
    ranges.extend(next.map(|next| (next, 0)));
}

impl Ranges {
    #[inline]
    fn get(&self, address: IpAddr) -> Option<u32> {
        let value = match address {
            IpAddr::V4(address) => self.v4[self.v4_buckets.find(&self.v4, |range| range.0, address.into())?].1,
            IpAddr::V6(address) => {
                self.v6[self.v6.partition_point(|range| range.0 <= address.into()).checked_sub(1)?].1
            }
        };
        (value != 0).then_some(value)
    }
}
