//! Readers of a news site over TLS and HTTP/2, and a flood beside them, at fixed rates and on loopback.
//!
//! Its arguments are a port, a PEM file to trust, seconds, readers' requests a second, and bots' requests a second.
//! With no seconds it asks once for each URL that is meant to be a hit. It prints one line of JSON.

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use h2::client::SendRequest;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::cipher_suite::{
    TLS13_AES_128_GCM_SHA256, TLS13_AES_256_GCM_SHA384, TLS13_CHACHA20_POLY1305_SHA256,
};
use rustls::crypto::ring::kx_group;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_rustls::TlsConnector;

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

const CLIENTS: u32 = 50_000;
const BOTS: u32 = 200;
/// A visit is one connection: a page, and then the rest at once.
const VISIT: usize = 20;
const ARTICLES: u64 = 1000;
const IMAGES: u64 = 2000;
const PATIENCE: Duration = Duration::from_secs(10);
const PHONE: &str = "Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Mobile";

struct Site {
    address: SocketAddr,
    tls: TlsConnector,
}

struct Answer {
    is_served: bool,
    bytes: usize,
    took: Duration,
    cookies: Vec<String>,
}

impl Site {
    /// Each client has a /24 of its own.
    async fn connect(&self, client: u32) -> Outcome<SendRequest<Bytes>> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::from_bits(127 << 24 | (client + 1) << 8 | 1), 0).into())?;
        let tcp = socket.connect(self.address).await?;
        tcp.set_nodelay(true)?;
        let tls = self.tls.connect("localhost".try_into()?, tcp).await?;
        let mut settings = h2::client::Builder::new();
        let (sender, connection) =
            settings.initial_window_size(6 << 20).initial_connection_window_size(15 << 20).handshake(tls).await?;
        tokio::spawn(connection);
        Ok(sender)
    }

    async fn visit(&self, seed: u64) -> Outcome<Vec<Answer>> {
        let mut dice = fastrand::Rng::with_seed(seed);
        let sender = self.connect(dice.u32(..CLIENTS)).await?;
        let mut path = |is_page: bool| match (dice.u8(..100), is_page) {
            (0, _) => "/comments".to_owned(),
            (1..10, true) => format!("/articles/{}", dice.u64(ARTICLES..)),
            (1..10, false) => format!("/images/{}.jpg", dice.u64(IMAGES..)),
            (_, true) => format!("/articles/{}", dice.u64(..ARTICLES)),
            (_, false) => format!("/images/{}.jpg", dice.u64(..IMAGES)),
        };
        let page = ask(sender.clone(), path(true), String::new()).await?;
        let rest = (1..VISIT).map(|_| ask(sender.clone(), path(false), page.cookies.join("; ")));
        join_all(rest).await.into_iter().chain([Ok(page)]).collect()
    }

    /// It searches, waits for no answer, and connects again when it has to. Returns how many it sent, and how many passed.
    async fn bot(&self, number: u32, every: Duration, until: Instant) -> (usize, usize) {
        let (mut due, mut sender, mut asked) = (Instant::now() + every.mul_f64(fastrand::f64()), None, JoinSet::new());
        while due < until {
            sleep_until(due).await;
            due += every;
            let ready = match sender.take() {
                Some(open) => SendRequest::ready(open).await.ok(),
                None => None,
            };
            sender = if ready.is_some() { ready } else { self.connect(CLIENTS + number).await.ok() };
            if let Some(sender) = &sender {
                asked.spawn(timeout(
                    PATIENCE,
                    ask(sender.clone(), format!("/search?q={}", fastrand::u32(..)), String::new()),
                ));
            }
        }
        let sent = asked.len();
        let done = std::iter::from_fn(|| asked.try_join_next());
        (sent, done.filter(|answer| matches!(answer, Ok(Ok(Ok(Answer { is_served: true, .. }))))).count())
    }
}

async fn ask(sender: SendRequest<Bytes>, path: String, cookies: String) -> Outcome<Answer> {
    let (began, is_post, is_image) = (Instant::now(), path == "/comments", path.ends_with(".jpg"));
    let request = http::Request::builder()
        .method(if is_post { "POST" } else { "GET" })
        .uri(format!("https://localhost{path}"))
        .header("user-agent", PHONE)
        .header("accept", if is_image { "image/avif,image/webp,image/*,*/*;q=0.8" } else { "text/html,*/*;q=0.8" })
        .header("sec-fetch-dest", if is_image { "image" } else { "document" })
        .header("accept-encoding", "gzip, deflate, br, zstd")
        .header("accept-language", "id-ID,id;q=0.9,en;q=0.8")
        .header("cookie", format!("_ga=GA1.1.1234567890.1790000000; {cookies}").trim_end_matches([';', ' ']));
    let (response, mut upload) = sender.ready().await?.send_request(request.body(())?, !is_post)?;
    if is_post {
        upload.send_data(Bytes::from_static(&[b'a'; 400]), true)?;
    }
    let ((head, mut body), mut bytes) = (response.await?.into_parts(), 0);
    while let Some(data) = body.data().await.transpose()? {
        body.flow_control().release_capacity(data.len())?;
        bytes += data.len();
    }
    let cookies = head.headers.get_all("set-cookie").iter().filter_map(|it| it.to_str().ok()?.split(';').next());
    Ok(Answer {
        is_served: head.status == 200,
        bytes,
        took: began.elapsed(),
        cookies: cookies.map(str::to_owned).collect(),
    })
}

async fn warm(site: &Site) -> Outcome<()> {
    let paths =
        (0..ARTICLES).map(|it| format!("/articles/{it}")).chain((0..IMAGES).map(|it| format!("/images/{it}.jpg")));
    for (client, some) in (0..).zip(paths.collect::<Vec<_>>().chunks(VISIT)) {
        let sender = site.connect(client).await?;
        for path in some {
            ask(sender.clone(), path.clone(), String::new()).await?;
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome<()> {
    let [_, port, trusted, seconds, rate, flood] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: news_load PORT PEM SECONDS RATE FLOOD".into());
    };
    let (seconds, rate, flood): (u32, u32, u32) = (seconds.parse()?, rate.parse()?, flood.parse()?);
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(trusted)?)?;
    pingora::tls::install_default_crypto_provider();
    // What Chrome offers and in its order, but for the post-quantum group. It sends a key for the first group alone.
    let provider = CryptoProvider {
        kx_groups: vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1],
        cipher_suites: vec![TLS13_AES_128_GCM_SHA256, TLS13_AES_256_GCM_SHA384, TLS13_CHACHA20_POLY1305_SHA256],
        ..CryptoProvider::clone(CryptoProvider::get_default().ok_or("TLS is not set up")?)
    };
    let mut tls = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    (tls.alpn_protocols, tls.resumption) = (vec![b"h2".to_vec()], rustls::client::Resumption::disabled());
    let site = Arc::new(Site { address: (Ipv4Addr::LOCALHOST, port.parse()?).into(), tls: Arc::new(tls).into() });
    if seconds == 0 {
        return warm(&site).await;
    }

    let (start, time) = (Instant::now(), Duration::from_secs(seconds.into()));
    let (mut visits, mut bots, count) = (JoinSet::new(), JoinSet::new(), seconds * rate / VISIT as u32);
    for (number, site) in (0..BOTS).filter(|_| flood > 0).map(|number| (number, site.clone())) {
        bots.spawn(async move { site.bot(number, Duration::from_secs(BOTS.into()) / flood, start + time).await });
    }
    for (number, site) in (0..count).map(|number| (number, site.clone())) {
        sleep_until(start + time * number / count).await;
        visits.spawn(timeout(PATIENCE, async move { site.visit(fastrand::u64(..)).await }));
    }
    let answers = visits.join_all().await.into_iter().flatten().flatten().flatten();
    let mut served: Vec<Answer> = answers.filter(|answer| answer.is_served).collect();
    served.sort_by_key(|answer| answer.took);
    let (sent, passed) = bots.join_all().await.into_iter().fold((0, 0), |all, bot| (all.0 + bot.0, all.1 + bot.1));
    let result = serde_json::json!({
        "asked": count as usize * VISIT,
        "served": served.len(),
        "bytes": served.iter().map(|answer| answer.bytes).sum::<usize>(),
        "p99_ms": served.get(served.len() * 99 / 100).map(|answer| answer.took.as_secs_f64() * 1000.0),
        "bots_sent": sent,
        "bots_passed": passed,
    });
    println!("{result}");
    Ok(())
}
