//! Made-up visitors, so that the demo's dashboard has something to show. They come from loopback as
//! if through a proxy, under addresses that are reserved for documentation.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpSocket;
use tokio::time::{sleep, timeout};

/// The demo trusts this address to name clients. It is not 127.0.0.1, so that curl is an ordinary client.
pub const PROXY: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
pub const API_KEY: &str = "demo-key";
const VISIT_FOR: Duration = Duration::from_secs(3600);
const BROWSER: &str =
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0\r\nAccept: text/html";

/// A listener that is not on IPv4 loopback gets no visitors.
pub fn start(mut site: SocketAddr) {
    if site.ip().is_unspecified() {
        site.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    if !(site.is_ipv4() && site.ip().is_loopback()) {
        return;
    }
    let reader = || {
        let page = [
            "/",
            "/",
            "/articles/1",
            "/articles/2?utm_source=mail",
            "/articles/3",
            "/static/site.css",
            "/search?q=harvest",
        ][fastrand::usize(..7)];
        (format!("198.51.100.{}", fastrand::u8(1..60)), page.to_owned(), BROWSER.to_owned())
    };
    let partner = || {
        (
            "192.0.2.10".to_owned(),
            "/search?q=ferries".to_owned(),
            format!("User-Agent: wire-sync/2.1\r\nX-Api-Key: {API_KEY}"),
        )
    };
    let scraper = || {
        (
            "203.0.113.66".to_owned(),
            format!("/search?q={}", fastrand::u16(..)),
            "User-Agent: python-requests/2.32".to_owned(),
        )
    };
    let forger = || {
        (
            "203.0.113.99".to_owned(),
            "/articles/4".to_owned(),
            "User-Agent: Mozilla/5.0 (compatible; Googlebot/2.1)".to_owned(),
        )
    };
    for (visit, pause_ms) in [(reader as fn() -> _, 120), (partner, 130), (scraper, 150), (forger, 900)] {
        tokio::spawn(timeout(VISIT_FOR, async move {
            while ask(site, visit()).await.is_ok() {
                sleep(Duration::from_millis(fastrand::u64(pause_ms / 2..pause_ms * 3 / 2))).await;
            }
        }));
    }
}

async fn ask(site: SocketAddr, (client, target, headers): (String, String, String)) -> io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((PROXY, 0).into())?;
    let mut stream = socket.connect(site).await?;
    stream.write_all(format!("GET {target} HTTP/1.1\r\nHost: {site}\r\nX-Forwarded-For: {client}\r\n{headers}\r\nConnection: close\r\n\r\n").as_bytes()).await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
}
