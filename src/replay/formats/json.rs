//! The JSON logs of Tanggul, Caddy, Traefik and CloudFront.

use std::borrow::Cow;
use std::net::IpAddr;

use serde::Deserialize;
use serde_json::Value;

use super::aws;
use super::text::{time, unix_time};
use crate::engine::{Micros, parse_node};
use crate::replay::line::{Fields, Logged};

#[derive(Deserialize)]
struct Own<'a> {
    time: jiff::Timestamp,
    client: IpAddr,
    #[serde(borrow)]
    method: Cow<'a, str>,
    #[serde(borrow)]
    path: Cow<'a, str>,
    #[serde(borrow, default)]
    host: Cow<'a, str>,
    #[serde(borrow, default)]
    user_agent: Cow<'a, str>,
    query: Option<String>,
    api_key: Option<String>,
    bot: Option<String>,
    #[serde(default)]
    status: u16,
}

pub fn parse(line: &[u8]) -> Result<Logged, &'static str> {
    if let Ok(own) = serde_json::from_slice(line) {
        return tanggul(&own);
    }
    match serde_json::from_slice::<Value>(line).map_err(|_| "it is not a whole line of JSON")? {
        json if json["request"].is_object() => caddy(&json),
        json if json["RequestMethod"].is_string() => traefik(&json),
        json if json["c-ip"].is_string() => aws::cloudfront(|name| text(&json[name])),
        _ => Err(
            "it is not a request in the JSON log of Tanggul, Caddy, Traefik or CloudFront; for nginx's, give --format",
        ),
    }
}

fn tanggul(json: &Own<'_>) -> Result<Logged, &'static str> {
    let at = Micros::try_from(json.time.as_microsecond()).map_err(|_| "its time is before 1970")?;
    let target = json.query.as_ref().map_or(json.path.clone(), |names| format!("{}?{names}", json.path).into());
    let fields = Fields {
        method: json.method.as_bytes(),
        target: target.as_bytes(),
        host: json.host.as_bytes(),
        user_agent: json.user_agent.as_bytes(),
        forwarded: b"",
        api_key: json.api_key.as_deref().unwrap_or_default().as_bytes(),
        bot: json.bot.as_deref().unwrap_or_default().as_bytes(),
    };
    Logged::new(at, json.client, json.status, fields)
}

/// `client_ip` is what Caddy's own trusted proxies named. Before 2.5 it had only `remote_addr`.
fn caddy(json: &Value) -> Result<Logged, &'static str> {
    let request = &json["request"];
    let at = json["ts"].as_f64().and_then(unix_time).or_else(|| time(text(&json["ts"])));
    let peer = ["client_ip", "remote_ip", "remote_addr"].into_iter().find_map(|name| parse_node(text(&request[name])));
    let fields = Fields {
        method: text(&request["method"]),
        target: text(&request["uri"]),
        host: text(&request["host"]),
        user_agent: text(&request["headers"]["User-Agent"][0]),
        forwarded: text(&request["headers"]["X-Forwarded-For"][0]),
        ..Fields::default()
    };
    Logged::new(
        at.ok_or("its `ts` is neither a Unix time nor ISO 8601")?,
        peer.ok_or("it has no `remote_ip`")?,
        status(&json["status"]),
        fields,
    )
}

/// `ClientHost` is the X-Forwarded-For that Traefik believed, or else the peer.
fn traefik(json: &Value) -> Result<Logged, &'static str> {
    let at = ["StartUTC", "StartLocal", "time"].into_iter().find_map(|name| time(text(&json[name])));
    let last_hop = |name| parse_node(text(&json[name]).rsplit(|b| *b == b',').next()?.trim_ascii());
    let peer = ["ClientHost", "ClientAddr"].into_iter().find_map(last_hop);
    let fields = Fields {
        method: text(&json["RequestMethod"]),
        target: text(&json["RequestPath"]),
        host: text(&json["RequestHost"]),
        user_agent: text(&json["request_User-Agent"]),
        forwarded: text(&json["ClientHost"]),
        ..Fields::default()
    };
    Logged::new(
        at.ok_or("it has no `StartUTC`")?,
        peer.ok_or("it has no `ClientHost`")?,
        status(&json["DownstreamStatus"]),
        fields,
    )
}

fn text(value: &Value) -> &[u8] {
    value.as_str().unwrap_or_default().as_bytes()
}

fn status(value: &Value) -> u16 {
    value.as_u64().and_then(|status| status.try_into().ok()).unwrap_or(0)
}
