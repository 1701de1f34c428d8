//! HTTPS for instant-acme, with a bound on every wait and every body.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{RETRY_AFTER, USER_AGENT};
use http::{Request, Response, Uri};
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};

use crate::config::Acme;
use crate::download::agent;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: u64 = 256 << 10;
/// Let's Encrypt's longest quota is by the week.
const MAX_RETRY_AFTER: u64 = 7 * 86_400;
/// RFC 9773 lets an authority leave it out of its advice, which instant-acme would take for an error.
const USUAL_ADVICE_SECONDS: u64 = 6 * 3600;

#[derive(Clone)]
pub struct Transport {
    settings: Arc<Acme>,
    /// The seconds that the last refusal asked for, which instant-acme does not pass on.
    retry_after: Arc<AtomicU64>,
}

impl Transport {
    pub fn new(settings: &Acme) -> Self {
        Transport { settings: Arc::new(settings.clone()), retry_after: Arc::default() }
    }

    pub fn retry_after(&self) -> i64 {
        self.retry_after.load(Relaxed) as i64
    }

    fn exchange(&self, mut request: Request<Vec<u8>>) -> Result<BytesResponse, ureq::Error> {
        let agent =
            agent(&self.settings.directory.0, self.settings.ca.as_ref().map(|ca| &ca.certificates[..]), TIMEOUT);
        let is_get = request.method() == "GET";
        request.headers_mut().remove(USER_AGENT);
        let response = if request.method() == "POST" { agent.run(request) } else { agent.run(request.map(drop)) };
        let (mut parts, body) = response?.into_parts();
        let body = body.into_with_config().limit(MAX_BODY_BYTES).read_to_vec()?;
        let json = serde_json::from_slice::<serde_json::Value>(&body).unwrap_or_default();

        // instant-acme panics on a huge delay, and on a directory with a broken URL.
        let seconds = parts.headers.remove(RETRY_AFTER).and_then(|value| seconds_in(value.to_str().ok()?.trim()));
        if let Some(seconds) = seconds.or(is_get.then_some(USUAL_ADVICE_SECONDS)) {
            parts.headers.insert(RETRY_AFTER, seconds.into());
        }
        if let Some(url) = json["newNonce"].as_str().filter(|url| url.parse::<Uri>().is_err()) {
            return Err(ureq::Error::BadUri(url.to_owned()));
        }
        if parts.status.as_u16() >= 400 {
            self.retry_after.store(seconds.unwrap_or(0), Relaxed);
            if !json.is_object() {
                return Err(ureq::Error::StatusCode(parts.status.as_u16()));
            }
        }
        Ok(BytesResponse { parts, body: Box::new(Bytes::from(body)) })
    }
}

impl HttpClient for Transport {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let (transport, (head, body)) = (self.clone(), request.into_parts());
        Box::pin(async move {
            let body = BytesResponse::from(Response::new(body)).body.into_bytes().await.map_err(Error::Other)?;
            let request = Request::from_parts(head, body.to_vec());
            let exchanged = tokio::task::spawn_blocking(move || transport.exchange(request)).await;
            exchanged.map_err(|error| Error::Other(error.into()))?.map_err(|error| Error::Other(error.into()))
        })
    }
}

fn seconds_in(retry_after: &str) -> Option<u64> {
    let until_date =
        || Some(httpdate::parse_http_date(retry_after).ok()?.duration_since(SystemTime::now()).ok()?.as_secs());
    retry_after.parse().ok().or_else(until_date).map(|seconds| seconds.min(MAX_RETRY_AFTER))
}
