//! Calls a running node's admin API.

use std::time::Duration;

use pingora::ErrorType::{ConnectError, ConnectNoRoute, ConnectRefused, ConnectTimedout, InternalError};
use pingora::connectors::ConnectorOptions;
use pingora::connectors::http::Connector;
use pingora::http::RequestHeader;
use pingora::prelude::HttpPeer;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::arguments::Admin;
use super::failure::{CallError, Failure};
use super::say;
use crate::server::prepare_tls;
use crate::upstream::fetch;

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 256 << 20;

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
        let connector = self.connector()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let exchange = async {
            tokio::time::timeout(PATIENCE, self.exchange(&connector, method, path, body))
                .await
                .unwrap_or(Err(CallError::TimedOut))
        };
        let (status, answer) =
            runtime.block_on(exchange).map_err(|cause| Failure::Unreachable(self.url.clone(), cause))?;
        match serde_json::from_slice::<Json>(&answer) {
            Ok(json) if status < 400 || json["request_id"].is_null() => Ok((status, json)),
            _ => Err(Failure::NotAdmin(self.url.clone(), status)),
        }
    }

    /// Plain HTTP needs no CA certificates, so it neither waits for the system's nor fails without them.
    fn connector(&self) -> Result<Connector, Failure> {
        let mut options = ConnectorOptions::new(1);
        if self.url.tls {
            prepare_tls()?;
        } else {
            options.ca_file = Some("/dev/null".to_owned());
        }
        Ok(Connector::new(Some(options)))
    }

    async fn exchange(
        &self,
        connector: &Connector,
        method: &str,
        path: &str,
        body: Option<Json>,
    ) -> Result<(u16, Vec<u8>), CallError> {
        let mut request = RequestHeader::build(method, format!("/api/v1/{path}").as_bytes(), None)?;
        request.insert_header("host", self.url.authority())?;
        request.insert_header("content-type", "application/json")?;
        if let Ok(token) = std::env::var("TANGGUL_ADMIN_TOKEN") {
            request.insert_header("authorization", format!("Bearer {}", token.trim())).map_err(|_| CallError::Token)?;
        }
        let body = bytes::Bytes::from(body.map(|body| body.to_string()).unwrap_or_default());
        let mut result = Err(CallError::NoAddress);
        for address in tokio::net::lookup_host((self.url.host.as_str(), self.url.port)).await? {
            let peer = HttpPeer::new(address, self.url.tls, self.url.host.clone());
            let attempt = fetch(connector, &peer, request.clone(), body.clone(), MAX_ANSWER_BYTES).await;
            // After any other failure the node may have acted on the request.
            let unreached = attempt.as_ref().is_err_and(|error| {
                matches!(
                    error.etype(),
                    ConnectRefused | ConnectNoRoute | ConnectTimedout | ConnectError | InternalError
                )
            });
            result = attempt.map_err(CallError::Http);
            if !unreached {
                break;
            }
        }
        result
    }
}

/// Text as one segment of a path.
pub fn segment(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}
