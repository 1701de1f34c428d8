//! The `lists` and `geo` sections.

use std::time::Duration;

use ipnet::IpNet;
use serde_json::{Value as Json, json};
use url::Url;

use super::diagnostic::Fault;
use super::files::WatchedFile;
use super::reader::Reader;
use super::scalar::Period;
use super::value::{Value, scalar, section};
use super::yaml::{Kind, Node};
use crate::networks::{AsnDatabase, CountryDatabase, Latest, NetworkList, NetworkSet, parse_network};

pub const CLOUDFLARE: &str = "cloudflare";
/// As https://www.cloudflare.com/ips/ gives them.
const CLOUDFLARE_NETWORKS: &str = "173.245.48.0/20 103.21.244.0/22 103.22.200.0/22 103.31.4.0/22 141.101.64.0/18 \
    108.162.192.0/18 190.93.240.0/20 188.114.96.0/20 197.234.240.0/22 198.41.128.0/17 162.158.0.0/15 104.16.0.0/13 \
    104.24.0.0/14 172.64.0.0/13 131.0.72.0/22 2400:cb00::/32 2606:4700::/32 2803:f800::/32 2405:b500::/32 \
    2405:8100::/32 2a06:98c0::/29 2c0f:f248::/32";
const DEFAULT_REFRESH: Duration = Duration::from_secs(12 * 3600);

section! {
    pub struct ListSources {
        /// Addresses and CIDRs. A list of them may stand for the whole entry.
        networks: Vec<IpNet>,
        /// Files of networks, read again when they change.
        file: Vec<WatchedFile<NetworkSet>>,
        /// URLs of networks, downloaded in the background.
        url: Vec<Download>,
        /// How often each URL is downloaded. Default: 12h.
        refresh: Option<Period>,
    }

    pub struct GeoFiles {
        /// An MMDB file of countries or cities, read again when it changes.
        country: Option<WatchedFile<CountryDatabase>>,
        /// An MMDB file of autonomous systems.
        asn: Option<WatchedFile<AsnDatabase>>,
    }
}

/// A named set of networks.
#[derive(Clone, Debug, PartialEq)]
pub struct List {
    fixed: Latest<NetworkSet>,
    pub files: Vec<WatchedFile<NetworkSet>>,
    pub downloads: Vec<Download>,
    pub refresh: Duration,
}

/// A URL, and the last good copy of what it holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Download {
    pub url: Url,
    pub latest: Latest<NetworkSet>,
}

/// A crawler's published ranges.
#[derive(Clone, Debug, PartialEq)]
pub enum RangeSource {
    File(WatchedFile<NetworkSet>),
    Download(Download),
}

impl List {
    pub fn cloudflare() -> Self {
        List::of(CLOUDFLARE_NETWORKS.split_whitespace().filter_map(parse_network))
    }

    pub fn of_ranges(sources: &[RangeSource]) -> Self {
        let mut list = List::of([]);
        for source in sources {
            match source {
                RangeSource::File(file) => list.files.push(file.clone()),
                RangeSource::Download(download) => list.downloads.push(download.clone()),
            }
        }
        list
    }

    /// It follows every later change to its files and downloads.
    pub fn networks(&self) -> NetworkList {
        let fixed = Some(&self.fixed).filter(|fixed| fixed.read(NetworkSet::is_empty) == Some(false));
        fixed.into_iter().chain(self.changing()).cloned().collect()
    }

    pub fn changing(&self) -> impl Iterator<Item = &Latest<NetworkSet>> {
        self.files.iter().map(|file| &file.latest).chain(self.downloads.iter().map(|download| &download.latest))
    }

    fn of(networks: impl IntoIterator<Item = IpNet>) -> Self {
        let fixed = Latest::fixed(networks.into_iter().collect());
        List { fixed, files: Vec::new(), downloads: Vec::new(), refresh: DEFAULT_REFRESH }
    }
}

impl Value for List {
    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self> {
        let ListSources { networks, file, url, refresh } = match node.kind {
            Kind::List(_) | Kind::Scalar(_) => return Vec::read(node, reader).map(List::of),
            _ => ListSources::read(node, reader)?,
        };
        if refresh.is_some() && url.is_empty() {
            let help = "a file is read again whenever it changes";
            reader.warn(node.at, Fault::new("`refresh` has no effect without `url`", help));
        }
        let refresh = refresh.map_or(DEFAULT_REFRESH, |period| period.0);
        Some(List { files: file, downloads: url, refresh, ..List::of(networks) })
    }

    fn schema() -> Json {
        json!({"anyOf": [Vec::<IpNet>::schema(), ListSources::schema()]})
    }
}

impl Download {
    pub fn parse(text: &str) -> Result<Self, Fault> {
        match Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Download { url, latest: Latest::default() }),
            _ => Err(Fault::new("this is not an HTTP URL", "start it with https://, or name a local file in `file`")),
        }
    }
}

impl Value for RangeSource {
    fn read(node: &Node, reader: &mut Reader<'_>) -> Option<Self> {
        if String::read(node, reader)?.contains("://") {
            Download::read(node, reader).map(RangeSource::Download)
        } else {
            WatchedFile::read(node, reader).map(RangeSource::File)
        }
    }

    fn schema() -> Json {
        String::schema()
    }
}

scalar!(Download, Download::parse);
