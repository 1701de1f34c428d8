//! Pebble as the authority. An nginx in front of it adds ARI, which it lacks, and faults.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value as Json, json};

use crate::support::tls::Authority;
use crate::support::{DnsServer, Process, eventually, free_port, nginx};

/// Each `if` is a switch, which a file of that name turns on.
const FRONT: &str = r#"
server {
  listen FRONT ssl; ssl_certificate pebble.crt; ssl_certificate_key pebble.key; root .; access_log requests.log;
  proxy_set_header Host $http_host;
  if (-f $document_root/down) { return 444; }
  location / { proxy_pass https://BACK; }
  location /advising {
    proxy_pass https://BACK/dir; sub_filter_types *; sub_filter '"newNonce"' '"renewalInfo": "https://$http_host/ari", "newNonce"';
  }
  location /ari/ { add_header Retry-After 1; try_files /advice =404; }
  location /order-plz {
    add_header Retry-After 7200 always;
    if (-f $document_root/limited) { return 429 '{"type": "urn:ietf:params:acme:error:rateLimited", "detail": "too many\\u001b"}'; }
    proxy_pass https://BACK;
  }
  location /certZ/ { if (-f $document_root/stalled) { proxy_pass http://STALLED; } proxy_pass https://BACK; }
}"#;

pub struct Pebble {
    pub dns: DnsServer,
    /// Where it validates, at any address.
    pub http_port: u16,
    pub tls_port: u16,
    pub process: Process,
    authority: Authority,
    port: u16,
    management: String,
    _front: (Process, TcpListener),
}

impl Pebble {
    pub fn start() -> Self {
        Pebble::with(json!({}), &[])
    }

    /// `news.test` and `www.news.test` are at 127.0.0.1.
    pub fn with(mut settings: Json, environment: &[(&str, &str)]) -> Self {
        let (authority, dns, stalled) =
            (Authority::create(), DnsServer::start(), TcpListener::bind("127.0.0.1:0").unwrap());
        let [front, back, management, http, tls] = [(); 5].map(|()| SocketAddr::from(([127, 0, 0, 1], free_port())));
        authority.issue("pebble", "localhost");
        ["news.test", "www.news.test"].iter().for_each(|name| dns.resolves(name, "127.0.0.1"));
        let own = json!({
            "listenAddress": back, "managementListenAddress": management, "httpPort": http.port(), "tlsPort": tls.port(),
            "certificate": "pebble.crt", "privateKey": "pebble.key",
        });
        settings.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        let folder = authority.folder.path();
        fs::write(folder.join("pebble.json"), json!({"pebble": settings}).to_string()).unwrap();
        let mut pebble = Command::new("pebble");
        pebble.args(["-config", "pebble.json", "-dnsserver", &dns.address.to_string()]).current_dir(folder);
        let process = Process::start(pebble.env("PEBBLE_VA_NOSLEEP", "1").envs(environment.iter().copied()));
        eventually("pebble listens", || [back, management].iter().all(|it| std::net::TcpStream::connect(it).is_ok()));
        let places = [("FRONT", front), ("BACK", back), ("STALLED", stalled.local_addr().unwrap())];
        let conf =
            places.iter().fold(FRONT.to_owned(), |conf, (name, address)| conf.replace(name, &address.to_string()));
        let (_front, management) = ((nginx(folder, &conf, front), stalled), format!("https://{management}"));
        Pebble {
            dns,
            http_port: http.port(),
            tls_port: tls.port(),
            process,
            authority,
            port: front.port(),
            management,
            _front,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.authority.folder.path().join(name)
    }

    pub fn directory(&self) -> String {
        format!("https://localhost:{}/dir", self.port)
    }

    /// For a node at `address`, which has the ports that are validated.
    pub fn config(&self, address: &str, names: &str) -> String {
        format!(
            "listeners: [{{address: '{address}:{}', redirect_to_https: true}}, {{address: '{address}:{}', tls: {{acme: [{names}]}}}}]\n\
             acme: {{directory: '{}', ca: '{}', email: ops@news.test}}\nstate_dir: state\nroutes: [{{upstream: site}}]\n",
            self.http_port,
            self.tls_port,
            self.directory(),
            self.path("ca.crt").display()
        )
    }

    pub fn set(&self, switch: &str, is_on: bool) {
        if is_on { fs::write(self.path(switch), "") } else { fs::remove_file(self.path(switch)) }.unwrap();
    }

    /// The root of what it issues.
    pub fn root(&self) -> PathBuf {
        let (mut curl, root) = (Command::new("curl"), self.path("root.crt"));
        curl.args(["-q", "-sSk", "--noproxy", "*", &format!("{}/roots/0", self.management), "-o"]).arg(&root);
        assert!(curl.status().unwrap().success());
        root
    }

    pub fn issued(&self) -> usize {
        self.process.output().matches("Issued certificate serial").count()
    }

    /// How many requests it has had for paths that start so.
    pub fn requests(&self, path: &str) -> usize {
        fs::read_to_string(self.path("requests.log")).unwrap().matches(&format!(" {path}")).count()
    }
}
