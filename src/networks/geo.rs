//! Countries and autonomous systems, from MMDB files.

use std::io::Read;
use std::net::IpAddr;
use std::path::Path;
use std::time::SystemTime;

use maxminddb::{LookupResult, MaxMindDbError, PathElement::Key, Reader};
use serde::{Deserialize, Serialize};

use super::latest::FromFile;

const MAX_BYTES: u64 = 1 << 30;
/// A database is of the wrong kind if none of its first records has the field.
const RECORDS_TRIED: usize = 10_000;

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

pub struct CountryDatabase(Reader<Vec<u8>>);
pub struct AsnDatabase(Reader<Vec<u8>>);

#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it is larger than the limit of {} GiB", MAX_BYTES >> 30)]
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
        country(&self.0.lookup(address).ok()?)
    }
}

impl AsnDatabase {
    pub fn asn(&self, address: IpAddr) -> Option<u32> {
        asn(&self.0.lookup(address).ok()?)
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
        let (reader, built) = open(path, "countries", |record| country(record).is_some())?;
        Ok((CountryDatabase(reader), built))
    }
}

impl FromFile for AsnDatabase {
    type Error = DatabaseError;

    fn from_file(path: &Path) -> Result<(Self, Option<SystemTime>), DatabaseError> {
        let (reader, built) = open(path, "ASNs", |record| asn(record).is_some())?;
        Ok((AsnDatabase(reader), built))
    }
}

/// Into memory, since a mapped file that is overwritten in place would crash the process.
fn open(
    path: &Path,
    what: &'static str,
    has_field: fn(&Record<'_>) -> bool,
) -> Result<(Reader<Vec<u8>>, Option<SystemTime>), DatabaseError> {
    let (file, size) = (std::fs::File::open(path)?, path.metadata()?.len());
    if size > MAX_BYTES {
        return Err(DatabaseError::TooLarge);
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes)?;
    let reader = Reader::from_source(bytes)?;
    if !reader.networks(Default::default())?.take(RECORDS_TRIED).flatten().any(|record| has_field(&record)) {
        return Err(DatabaseError::WrongKind(what));
    }
    let built = reader.metadata().build_time().ok();
    Ok((reader, built))
}
