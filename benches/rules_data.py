"""A hundred rules, a million listed networks and two geo databases, made up to the size and shape of real ones."""

import random
import struct
from array import array
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

Value = str | int | list[str] | dict[str, "Value"]
# The databases have one record for each IPv4 prefix of this length.
DEPTH = 20
LANGUAGES = ["de", "en", "es", "fr", "ja", "pt-BR", "ru", "zh-CN"]
# Ten rules of each kind, with N for their number. None of them takes the load's requests.
RULES = [
    "match: {hosts: [oldN.example]}, redirect: 'https://news.example{path}{query}'",
    "match: {exact: [/old-page-N]}, redirect: /new-page-N",
    r"match: {path_regex: ['^/sectionN/(\d+)$']}, redirect: '/articles/{1}'",
    "match: {paths: [/adminN], not: {networks: [192.0.2.0/24]}}, action: deny",
    "match: {user_agents: [toolN, scannerN]}, action: deny",
    "match: {headers: {x-debug-N: '*'}}, action: deny",
    "match: {cookies: ['testN_*']}, action: deny",
    "match: {countries: [AQ, BV], methods: [GET]}, action: challenge",
    "match: {asns: [420000000N]}, action: deny",
    "match: {paths: ['/*/privateN'], bots: [ai_training]}, ban: 1h",
]


def configuration() -> str:
    rules = [rule.replace("N", str(n)) for n in range(10) for rule in RULES]
    rules[-1] = "match: {lists: [million]}, action: deny"
    sources = "lists: {million: {file: million.txt}}\ngeo: {country: country.mmdb, asn: asn.mmdb}\n"
    return sources + "rules:\n" + "".join(f"- {{{rule}}}\n" for rule in rules)


def write_files(folder: Path) -> None:
    (folder / "million.txt").write_text("".join(f"{network}\n" for network in networks(1_000_000)))

    def place(key: str, code: str) -> Value:
        return {key: code, "geoname_id": 1234567, "names": dict.fromkeys(LANGUAGES, f"The land of {code}")}

    codes = ["ID", "SG", "MY", "US", "DE", "BR", "IN", "JP"]
    countries: list[Value] = [
        {"continent": place("code", "AS"), "country": place("iso_code", c), "registered_country": place("iso_code", c)}
        for c in codes
    ]
    systems: list[Value] = [
        {"autonomous_system_number": n, "autonomous_system_organization": f"Carrier {n}"} for n in range(1, 70_000)
    ]
    (folder / "country.mmdb").write_bytes(database(countries))
    (folder / "asn.mmdb").write_bytes(database(systems))


def networks(count: int, version: int = 4) -> Iterator[str]:
    """In no order, all over the address space. No IPv4 one holds an address that ends in .1, as the load's do."""
    chance = random.Random(1)
    for number in chance.sample(range(1 << 24), count):
        if version == 4:
            yield f"{IPv4Address(number << 8 | 128)}/{chance.choice([25, 28, 32])}"
        else:
            yield f"{IPv6Address(0x2A << 120 | number << 96 | chance.getrandbits(32) << 64)}/64"


def database(records: list[Value]) -> bytes:
    """An MMDB file for IPv4, whose search tree is complete."""
    data, offsets = bytearray(), []
    for record in records:
        offsets.append(len(data))
        data += encode(record)
    nodes, chance = (1 << DEPTH) - 1, random.Random(2)
    tree = array("I", range(1, nodes))
    tree.extend(nodes + 16 + chance.choice(offsets) for _ in range(nodes + 1))
    tree.byteswap()
    small = {"binary_format_major_version": 2, "binary_format_minor_version": 0, "ip_version": 4, "record_size": 32}
    other: dict[str, Value] = {"node_count": nodes, "database_type": "Bench", "description": {}, "languages": []}
    metadata = b"".join(encode(key) + b"\xa2" + struct.pack(">H", value) for key, value in small.items())
    metadata += b"".join(encode(key) + encode(value) for key, value in other.items())
    metadata += encode("build_epoch") + b"\x04\x02" + struct.pack(">I", 1_790_000_000)
    return tree.tobytes() + bytes(16) + data + b"\xab\xcd\xefMaxMind.com\xe9" + metadata


def encode(value: Value) -> bytes:
    if isinstance(value, str):
        return bytes([0x40 | len(value)] if len(value) < 29 else [0x5D, len(value) - 29]) + value.encode()
    if isinstance(value, int):
        return b"\xc4" + struct.pack(">I", value)
    if isinstance(value, list):
        return bytes([len(value), 4]) + b"".join(map(encode, value))
    return bytes([0xE0 | len(value)]) + b"".join(encode(key) + encode(item) for key, item in value.items())
