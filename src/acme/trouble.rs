//! Why no certificate came, and what an operator can do about it.

use std::io;
use std::path::PathBuf;

use instant_acme::{Error, Problem};

use crate::config::{CertificateError, printable};
use crate::state::acme::Method;

const MAX_REASON_CHARS: usize = 1000;
const ELSEWHERE: &str = "DNS may point elsewhere: every A and AAAA record of this name must lead to this node or its \
                         fleet, and a CDN in front must pass /.well-known/acme-challenge/ on";

#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("{}", described(.0))]
    Authority(#[from] Error),
    /// Each method that the authority has tried, and what it found.
    #[error("{}", validations(.0))]
    Validation(Vec<(Method, Option<Problem>)>),
    #[error("the authority sent a certificate that is of no use: {0}")]
    Unusable(#[from] CertificateError),
    #[error("cannot write to {path}: {1}", path = .0.display())]
    Unsaved(PathBuf, io::Error),
}

pub(super) fn is_problem(error: &Error, wanted: &str) -> bool {
    matches!(error, Error::Api(problem) if kind(problem) == wanted)
}

fn kind(problem: &Problem) -> &str {
    problem.r#type.as_deref().and_then(|urn| urn.rsplit(':').next()).unwrap_or_default()
}

fn words(problem: &Problem) -> String {
    let details = [&problem.detail].into_iter().chain(problem.subproblems.iter().map(|it| &it.detail));
    format!("{} ({})", details.flatten().cloned().collect::<Vec<_>>().join(": "), kind(problem))
}

fn described(error: &Error) -> String {
    match error {
        Error::Api(problem) => format!("the authority says: {}", words(problem)),
        Error::Other(cause) => format!("the authority cannot be reached or used: {cause}"),
        Error::Timeout(_) => "the authority has not finished the order".to_owned(),
        other => format!("the authority's answer is not understood: {other}"),
    }
}

fn validations(tried: &[(Method, Option<Problem>)]) -> String {
    let each = |(method, problem): &(Method, Option<Problem>)| {
        format!("{method} failed: {}", problem.as_ref().map_or("no verdict came".to_owned(), words))
    };
    let all = tried.iter().map(each).reduce(|all, next| format!("{all}; {next}"));
    all.unwrap_or_else(|| "the authority offers neither HTTP-01 nor TLS-ALPN-01".to_owned())
}

impl Trouble {
    pub fn is(&self, problem: &str) -> bool {
        matches!(self, Trouble::Authority(error) if is_problem(error, problem))
    }

    pub fn is_lost_account(&self) -> bool {
        let words = self.to_string().to_lowercase();
        self.is("accountDoesNotExist")
            || (self.is("unauthorized") && words.contains("account") && words.contains("deactivated"))
    }

    /// Whether an authority holds it against a quota.
    pub(super) fn is_counted(&self) -> bool {
        matches!(self, Trouble::Validation(_) | Trouble::Unusable(_)) || self.is("rateLimited")
    }

    /// It can quote what a stranger's server has sent.
    pub(super) fn reason(&self) -> String {
        printable(&self.to_string().chars().take(MAX_REASON_CHARS).collect::<String>())
    }

    pub(super) fn fix(&self) -> &'static str {
        match self {
            Trouble::Authority(Error::Api(problem)) => match kind(problem) {
                "rateLimited" => {
                    "the authority has rate limited this name or account: wait, and keep `state_dir` between restarts"
                }
                "externalAccountRequired" => "set `acme.eab` to the key that the authority has given you",
                "userActionRequired" => {
                    "the authority wants you to do something, such as agree to new terms: see its website"
                }
                "invalidContact" | "unsupportedContact" => "correct `acme.email`",
                "rejectedIdentifier" => "check the name's spelling, and that it is a public one",
                "caa" => "allow this authority in the domain's CAA records",
                "unauthorized" | "malformed" => "check the name, `acme.eab`, and your account with the authority",
                _ => "the fault is likely the authority's, and will pass",
            },
            Trouble::Authority(Error::Other(cause)) if cause.to_string().contains("certificate") => {
                "check this machine's clock and trusted authorities; for a private authority, name its root in `acme.ca` or --acme-ca"
            }
            Trouble::Authority(_) | Trouble::Unusable(_) => "check `acme.directory`, and that this node can reach it",
            Trouble::Unsaved(..) => {
                "set `state_dir` to a folder that Tanggul can write, or each restart would spend the authority's quota"
            }
            Trouble::Validation(tried) => {
                let kinds: Vec<_> = tried.iter().flat_map(|(_, problem)| problem).map(kind).collect();
                let found_no_address = |problem: &Problem| words(problem).contains("resolve");
                let is_closed = |(method, problem): &(Method, Option<Problem>)| {
                    *method == Method::Http01 && problem.as_ref().is_some_and(|it| kind(it) == "connection")
                };
                match () {
                    () if kinds.contains(&"caa") => "allow this authority in the domain's CAA records",
                    () if kinds.contains(&"dns") || tried.iter().flat_map(|(_, it)| it).any(found_no_address) => {
                        "give the name an A or AAAA record in DNS that points to this node"
                    }
                    () if tried.iter().any(is_closed) => {
                        "port 80 is closed, or DNS points elsewhere: open the port to the whole internet, and check the A and AAAA records"
                    }
                    () => ELSEWHERE,
                }
            }
        }
    }
}
