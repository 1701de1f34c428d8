//! Sets of networks, looked up by longest prefix.
//!
//! A set is one sorted array for each family, so a million IPv4 networks take 16 MB and no time to free.

use std::net::IpAddr;

use ipnet::IpNet;

use super::buckets::Buckets;
use super::latest::Latest;

#[derive(Default)]
pub struct NetworkSet {
    v4: Family<u32>,
    v4_buckets: Buckets,
    v6: Family<[u64; 2]>,
    /// What its source held that is no network.
    pub skipped: Option<Skipped>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{count} of its entries name no network, the first being `{first}`")]
pub struct Skipped {
    pub count: usize,
    pub first: String,
}

/// Gathers networks in any order.
#[derive(Default)]
pub(super) struct Builder(NetworkSet);

/// The union of several sets, each of which may be replaced while it is in use.
#[derive(Clone, Default)]
pub struct NetworkList(Vec<Latest<NetworkSet>>);

/// Sorted by first address, and then widest first.
#[derive(Default)]
struct Family<A>(Vec<Entry<A>>);

struct Entry<A> {
    first: A,
    last: A,
    /// The narrowest entry around this one, or `NO_PARENT`.
    parent: u32,
    prefix_len: u8,
}

const NO_PARENT: u32 = u32::MAX;

impl NetworkSet {
    /// The length of the longest prefix that holds `address`.
    #[inline]
    pub fn longest_prefix(&self, address: IpAddr) -> Option<u8> {
        match address {
            IpAddr::V4(address) => {
                let before = self.v4_buckets.find(&self.v4.0, |entry| entry.first, address.to_bits())?;
                self.v4.longest_prefix(before, address.to_bits())
            }
            IpAddr::V6(address) => {
                let before = self.v6.0.partition_point(|entry| entry.first <= halves(address)).checked_sub(1)?;
                self.v6.longest_prefix(before, halves(address))
            }
        }
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.longest_prefix(address).is_some()
    }

    /// Whether a narrower network lies within `net`.
    pub fn has_within(&self, net: IpNet) -> bool {
        match net {
            IpNet::V4(net) => {
                self.v4.has_within(&entry(net.network().into(), net.broadcast().into(), net.prefix_len()))
            }
            IpNet::V6(net) => {
                self.v6.has_within(&entry(halves(net.network()), halves(net.broadcast()), net.prefix_len()))
            }
        }
    }

    /// Whether it holds any address of `net`.
    pub fn overlaps(&self, net: IpNet) -> bool {
        self.contains(net.network()) || self.has_within(net)
    }

    /// The larger of the shares of IPv4 and of IPv6 that it holds.
    pub fn share_of_addresses(&self) -> f64 {
        self.v4.share().max(self.v6.share())
    }

    pub fn len(&self) -> usize {
        self.v4.0.len() + self.v6.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = IpNet> {
        let v4 = self.v4.0.iter().map(|entry| (IpAddr::V4(entry.first.into()), entry.prefix_len));
        let v6 = self.v6.0.iter().map(|Entry { first: [high, low], prefix_len, .. }| {
            (IpAddr::V6((u128::from(*high) << 64 | u128::from(*low)).into()), *prefix_len)
        });
        v4.chain(v6).filter_map(|(address, prefix_len)| IpNet::new(address, prefix_len).ok())
    }
}

impl FromIterator<IpNet> for NetworkSet {
    fn from_iter<I: IntoIterator<Item = IpNet>>(networks: I) -> Self {
        let mut builder = Builder::default();
        for net in networks {
            builder.add(net);
        }
        builder.finish()
    }
}

impl Builder {
    pub fn add(&mut self, net: IpNet) {
        match net {
            IpNet::V4(net) => self.0.v4.0.push(entry(net.network().into(), net.broadcast().into(), net.prefix_len())),
            IpNet::V6(net) => self.0.v6.0.push(entry(halves(net.network()), halves(net.broadcast()), net.prefix_len())),
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn finish(mut self) -> NetworkSet {
        self.0.v4.arrange();
        self.0.v6.arrange();
        self.0.v4_buckets = Buckets::new(&self.0.v4.0, |entry| entry.first);
        self.0
    }
}

impl<A: Copy + Ord> Family<A> {
    fn arrange(&mut self) {
        self.0.sort_unstable_by_key(Entry::order);
        self.0.dedup_by_key(|entry| entry.order());
        self.0.shrink_to_fit();
        for at in 1..self.0.len() {
            self.0[at].parent = self.around(at - 1, self.0[at].first).map_or(NO_PARENT, |parent| parent as u32);
        }
    }

    #[inline]
    fn longest_prefix(&self, before: usize, address: A) -> Option<u8> {
        Some(self.0[self.around(before, address)?].prefix_len)
    }

    /// The narrowest entry that holds `address`, given the last one that starts at or before it.
    fn around(&self, mut at: usize, address: A) -> Option<usize> {
        while self.0.get(at)?.last < address {
            at = self.0[at].parent as usize;
        }
        Some(at)
    }

    fn share(&self) -> f64 {
        let widest = self.0.iter().filter(|entry| entry.parent == NO_PARENT);
        widest.map(|entry| 0.5f64.powi(entry.prefix_len.into())).sum()
    }

    fn has_within(&self, net: &Entry<A>) -> bool {
        let next = self.0.partition_point(|entry| entry.order() <= net.order());
        self.0.get(next).is_some_and(|entry| entry.first <= net.last)
    }
}

impl<A: Copy> Entry<A> {
    fn order(&self) -> (A, u8) {
        (self.first, self.prefix_len)
    }
}

fn entry<A>(first: A, last: A, prefix_len: u8) -> Entry<A> {
    Entry { first, last, parent: NO_PARENT, prefix_len }
}

/// A `u128` would align an entry to 48 bytes, where this takes 40.
fn halves(address: std::net::Ipv6Addr) -> [u64; 2] {
    [(address.to_bits() >> 64) as u64, address.to_bits() as u64]
}

impl NetworkList {
    /// With networks that never change added.
    pub fn with(mut self, networks: impl IntoIterator<Item = IpNet>) -> Self {
        let fixed: NetworkSet = networks.into_iter().collect();
        self.0.extend((!fixed.is_empty()).then(|| Latest::fixed(fixed)));
        self
    }

    #[inline]
    pub fn longest_prefix(&self, address: IpAddr) -> Option<u8> {
        self.0.iter().filter_map(|set| set.read(|set| set.longest_prefix(address))?).max()
    }

    #[inline]
    pub fn contains(&self, address: IpAddr) -> bool {
        self.any(|set| set.contains(address))
    }

    /// Whether `holds` is true of any of its sets.
    pub fn any(&self, holds: impl Fn(&NetworkSet) -> bool) -> bool {
        self.0.iter().any(|set| set.read(&holds) == Some(true))
    }

    /// The first of its networks that is `wanted`.
    pub fn find(&self, wanted: impl Fn(&IpNet) -> bool) -> Option<IpNet> {
        self.0.iter().find_map(|set| set.read(|set| set.iter().find(&wanted))?)
    }

    /// Whether it has all of its sets. A download is missing until it first succeeds.
    pub fn is_whole(&self) -> bool {
        self.0.iter().all(|set| set.read(|_| ()).is_some())
    }

    pub fn network_count(&self) -> usize {
        self.0.iter().filter_map(|set| set.read(NetworkSet::len)).sum()
    }
}

impl FromIterator<Latest<NetworkSet>> for NetworkList {
    fn from_iter<I: IntoIterator<Item = Latest<NetworkSet>>>(sets: I) -> Self {
        NetworkList(sets.into_iter().collect())
    }
}

impl FromIterator<NetworkList> for NetworkList {
    fn from_iter<I: IntoIterator<Item = NetworkList>>(lists: I) -> Self {
        lists.into_iter().flat_map(|list| list.0).collect()
    }
}
