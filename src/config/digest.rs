//! A short name for a policy, by which nodes that differ can be told apart.

use ring::digest::{Context, SHA256};

use super::reader::Reader;
use super::root::Config;
use super::yaml::{Kind, Node};

/// These differ from node to node in a fleet that is in order.
const OWN_TO_A_NODE: [&str; 6] = ["listeners", "admin", "access_log", "state_dir", "threads", "redis"];
const BYTES: usize = 6;

/// Of the values with their variables filled in, and the listed keys. Comments, layout and the order of a map's
/// keys make no difference.
pub fn of(tree: &Node, config: &Config, reader: &Reader<'_>) -> String {
    let mut hash = Context::new(&SHA256);
    add(&mut hash, tree, &OWN_TO_A_NODE, reader);
    for key in config.api_keys.all() {
        add_text(&mut hash, key.name.as_str());
        add_text(&mut hash, key.tier.as_ref().map_or("", |tier| tier.as_str()));
        hash.update(&key.sha256.0);
    }
    hex::encode(&hash.finish().as_ref()[..BYTES])
}

fn add(hash: &mut Context, node: &Node, skipped: &[&str], reader: &Reader<'_>) {
    match &node.kind {
        Kind::Null => hash.update(b"~"),
        Kind::Scalar(text) => add_text(hash, &reader.expand(text).unwrap_or_default()),
        Kind::List(items) => {
            hash.update(b"[");
            items.iter().for_each(|item| add(hash, item, &[], reader));
        }
        Kind::Map(pairs) => {
            let named =
                pairs.iter().map(|(key, value)| (if let Kind::Scalar(name) = &key.kind { &**name } else { "" }, value));
            let mut pairs: Vec<(&str, &Node)> = named.filter(|(name, _)| !skipped.contains(name)).collect();
            pairs.sort_by_key(|(name, _)| *name);
            hash.update(b"{");
            for (name, value) in pairs {
                add_text(hash, name);
                add(hash, value, &[], reader);
            }
        }
    }
    hash.update(b",");
}

fn add_text(hash: &mut Context, text: &str) {
    hash.update(&(text.len() as u64).to_be_bytes());
    hash.update(text.as_bytes());
}
