//! Calls a running node's admin API.

use std::time::Duration;

use http::HeaderValue;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::arguments::Admin;
use super::failure::Failure;
use super::say;
use crate::download::agent;
use crate::server::prepare_tls;

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: u64 = 256 << 20;

impl Admin {
    /// Makes a call and prints its answer: as JSON, or as `for_people` puts it. An order that some node may lack is
    /// a failure.
    pub fn show<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        body: Option<Json>,
        for_people: impl FnOnce(T) -> String,
    ) -> Result<(), Failure> {
        let (status, answer) = self.call(method, path, body)?;
        if self.json {
            say(&format!("{answer:#}"));
        }
        if status >= 400 {
            return Err(Failure::Refused(answer["error"].as_str().unwrap_or("the node refused").to_owned()));
        }
        let partial = answer["partial"].as_str().map(str::to_owned);
        // Only a list of each node's result is still true then.
        if !self.json && (partial.is_none() || answer["nodes"].is_array()) {
            say(&for_people(serde_json::from_value(answer).map_err(Failure::UnknownAnswer)?));
        }
        partial.map_or(Ok(()), |partial| Err(Failure::Refused(partial)))
    }

    fn call(&self, method: &str, path: &str, body: Option<Json>) -> Result<(u16, Json), Failure> {
        if self.url.tls {
            prepare_tls()?;
        }
        let mut request = http::Request::builder().method(method).header(CONTENT_TYPE, "application/json");
        if let Ok(token) = std::env::var("TANGGUL_ADMIN_TOKEN") {
            let value = HeaderValue::try_from(format!("Bearer {}", token.trim()));
            request = request.header(
                AUTHORIZATION,
                value.map_err(|_| Failure::Usage("TANGGUL_ADMIN_TOKEN holds a control character"))?,
            );
        }
        let (status, answer) =
            self.exchange(request, path, body).map_err(|cause| Failure::Unreachable(self.url.clone(), cause))?;
        match serde_json::from_slice::<Json>(&answer) {
            Ok(json) if status < 400 || json["request_id"].is_null() => Ok((status, json)),
            _ => Err(Failure::NotAdmin(self.url.clone(), status)),
        }
    }

    /// The token goes to no proxy, and follows no redirect.
    fn exchange(
        &self,
        request: http::request::Builder,
        path: &str,
        body: Option<Json>,
    ) -> Result<(u16, Vec<u8>), ureq::Error> {
        let url = format!("{}://{}/api/v1/{path}", if self.url.tls { "https" } else { "http" }, self.url.authority());
        let authorities = if self.url.tls { None } else { Some(&[][..]) };
        let agent = agent(&url.parse().map_err(|_| ureq::Error::BadUri(url.clone()))?, authorities, PATIENCE);
        let request = request.uri(url).body(body.map(|body| body.to_string()).unwrap_or_default())?;
        let mut response = agent.run(agent.configure_request(request).proxy(None).max_redirects(0).build())?;
        Ok((response.status().as_u16(), response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec()?))
    }
}

/// Text as one segment of a path.
pub fn segment(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}
