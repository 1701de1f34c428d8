//! The sections that say who is asking: `client_ip`, `access` and `api_keys`.

use std::collections::HashSet;

use http::HeaderName;
use ipnet::IpNet;
use serde_json::Value as Json;

use super::diagnostic::Fault;
use super::files::TextFile;
use super::limits::VERIFIED_BOT;
use super::path::PathPattern;
use super::reader::Reader;
use super::scalar::{Count, Name};
use super::value::{At, Value, scalar, section};
use super::yaml::{Kind, Node};

section! {
    pub struct ClientIp {
        /// Only peers in these networks may speak for a client.
        trusted_proxies: Vec<At<IpNet>>,
        /// The same for entries of `lists`. `cloudflare` is built in.
        trusted_lists: Vec<At<Name>>,
        /// Where they name it: x-forwarded-for, forwarded, or any header that holds one address.
        header: HeaderName = "x-forwarded-for",
        /// IPv6 addresses that share this many bits are one client.
        ipv6_prefix: Count<1, 128> = "64",
    }

    pub struct Access {
        /// Networks that skip limits and bans.
        allow: Vec<IpNet>,
        /// Networks that get a 403. Between the two lists the longest prefix wins.
        deny: Vec<At<IpNet>>,
        /// Entries of `lists` that count as part of `allow`.
        allow_lists: Vec<At<Name>>,
        /// Entries of `lists` that count as part of `deny`.
        deny_lists: Vec<At<Name>>,
    }

    pub struct ApiKeys {
        /// The request header that carries a key. A leading `Bearer ` is ignored.
        header: HeaderName = "x-api-key",
        /// The listed keys.
        keys: Vec<ApiKey>,
        /// A YAML file with more of them.
        file: Option<At<KeyFile>>,
        /// A path on the public listeners at which a key's holder can read its quota and use. Default: none.
        usage_path: Option<PathPattern>,
    }

    pub struct ApiKey {
        /// Whose key it is. Keys with one name share their budgets.
        name: Name,
        /// The SHA-256 of the key, as `tanggul key new` prints it.
        sha256: At<Sha256>,
        /// The tier whose sizes it gets. Default: the base sizes.
        tier: Option<At<Name>>,
    }
}

impl ApiKeys {
    pub fn all(&self) -> impl Iterator<Item = &ApiKey> {
        self.keys.iter().chain(self.file.iter().flat_map(|file| &file.0))
    }
}

/// Reports keys that are listed twice or take the crawlers' tier.
pub fn check_keys(keys: &[ApiKey], reader: &mut Reader<'_>) {
    let mut seen = HashSet::new();
    for key in keys {
        if !seen.insert(key.sha256.0) {
            reader.error(key.sha256.at, Fault::new("this key is listed twice", "keep one entry"));
        }
        if let Some(tier) = key.tier.as_ref().filter(|tier| tier.as_str() == VERIFIED_BOT) {
            reader
                .error(tier.at, Fault::new("`verified_bot` is the tier of crawlers", "give the key a tier of its own"));
        }
    }
}

/// A list of keys, at the top of its file or under `keys:`.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyFile(pub Vec<ApiKey>);

impl Value for KeyFile {
    fn read(node: &Node, outer: &mut Reader<'_>) -> Option<Self> {
        let file = TextFile::read(node, outer)?;
        let name = file.path.display().to_string();
        let reader = &mut Reader {
            name: &name,
            text: &file.text,
            folder: outer.folder,
            environment: outer.environment,
            report: outer.report,
        };
        let tree = reader.tree()?;
        let keys: Vec<ApiKey> = match tree.kind {
            Kind::List(_) => Vec::read(&tree, reader)?,
            _ => reader.section(&tree, &["keys"], None)?.field(reader, "keys", None)?,
        };
        check_keys(&keys, reader);
        Some(KeyFile(keys))
    }

    fn schema() -> Json {
        TextFile::schema()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sha256(pub [u8; 32]);

scalar!(Sha256, |text| {
    let mut digest = [0; 32];
    hex::decode_to_slice(text, &mut digest).map(|()| Sha256(digest)).map_err(|_| {
        Fault::new(
            "`sha256` must be 64 hex digits",
            "list the key's hash, never the key: `tanggul key new` prints the entry",
        )
        .secret()
    })
});
