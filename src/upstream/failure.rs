//! Puts a failure to reach an origin into words for the log.

use pingora::{Error, ErrorType};

/// Words of rustls's errors, and what an operator can do about each.
const TLS_ADVICE: [(&str, &str); 9] = [
    (
        "UnsupportedCertVersion",
        "its certificate is X.509 version 1, which is refused even with `tls.verify: false`; issue it again with a subjectAltName",
    ),
    (
        "CaUsedAsEndEntity",
        "its certificate is marked as an authority, as `openssl req -x509` does by default; issue it again with basicConstraints=CA:FALSE and name it in `tls.ca`, or set `tls.verify: false`",
    ),
    (
        "UnknownIssuer",
        "no trusted authority signed its certificate; name the authority, or a self-signed certificate itself, in `tls.ca`, or set `tls.verify: false`",
    ),
    ("BadSignature", "its certificate was not signed by the authority of that name in `tls.ca`"),
    ("not valid for", "its certificate's subjectAltName is for another name; set `tls.server_name`"),
    ("expired", "its certificate has expired"),
    (
        "WebPkiServerVerifier",
        "this system trusts no authority at all; install its CA certificates, or name any certificate in `tls.ca`",
    ),
    ("NoApplicationProtocol", "it does not speak the upstream's `protocol`"),
    ("InvalidContentType", "it does not speak TLS; write its URL with http://"),
];

/// Pingora's own text is used only for a handshake, since elsewhere it can quote a message's bytes.
pub fn describe(error: &Error) -> String {
    let kind = error.etype().as_str();
    if matches!(error.etype(), ErrorType::TLSHandshakeFailure | ErrorType::InvalidCert) {
        let text = error.to_string();
        return match TLS_ADVICE.iter().find(|(word, _)| text.contains(word)) {
            Some((_, advice)) => format!("{kind}: {advice}"),
            None => format!("{kind}: {:?}", text.trim()),
        };
    }
    if let Some(cause) = error.root_cause().downcast_ref::<std::io::Error>() {
        return format!("{kind} ({cause})");
    }
    match error.root_cause().downcast_ref::<h2::Error>() {
        Some(cause) if cause.is_library() && cause.is_go_away() => format!("{kind} ({cause}): does it speak HTTP/2?"),
        Some(cause) => format!("{kind} ({cause})"),
        None if *error.etype() == ErrorType::InvalidHTTPHeader => format!("{kind}: does it speak HTTP/1.1?"),
        None => kind.to_owned(),
    }
}
