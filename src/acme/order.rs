//! One order, from its start or from wherever another process has left it (RFC 8555 §7.4).

use std::time::Duration;

use instant_acme::{
    Account, AuthorizationStatus, ChallengeStatus, ChallengeType, Error, Identifier, NewOrder, Order, OrderStatus,
};
use rcgen::{CertificateParams, DistinguishedName, KeyPair, PKCS_ECDSA_P256_SHA256};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::authority::identifier;
use super::schedule::now;
use super::trouble::{Trouble, is_problem};
use crate::state::acme::{self as stored, Challenge, Method, Record};

/// How long the authority may take to validate a name, and to sign.
const PATIENCE_SECONDS: i64 = 120;
/// The first and the longest pause between two looks at an order.
const PAUSES: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(5));

/// Where an order leaves what others must know. Each note is answered once it is stored, and in force on every node.
pub type Notes = mpsc::Sender<(Option<stored::Order>, Option<Challenge>, oneshot::Sender<()>)>;

/// Returns the chain in PEM, and the order that has its key. `first` is tried before the other.
pub async fn obtain(
    account: &Account,
    name: &str,
    record: &Record,
    first: Method,
    notes: &Notes,
) -> Result<(String, stored::Order), Trouble> {
    let mut resumed = match &record.order {
        Some(kept) => resume(account, kept).await?,
        None => None,
    };
    let first = resumed.as_ref().map_or(first, |(_, kept)| kept.method);
    let mut refusals = Vec::new();
    for method in [first, if first == Method::Http01 { Method::TlsAlpn01 } else { Method::Http01 }] {
        let (mut order, kept) = match resumed.take() {
            Some(resumed) => resumed,
            None => place(account, name, record, method).await?,
        };
        note(notes, Some(&kept), None).await;
        match complete(&mut order, name, &kept, notes).await {
            Ok(chain) => return Ok((chain, kept)),
            Err(Trouble::Validation(refusal)) => refusals.extend(refusal),
            Err(trouble) => return Err(trouble),
        }
        note(notes, None, None).await;
    }
    Err(Trouble::Validation(refusals))
}

async fn note(notes: &Notes, order: Option<&stored::Order>, challenge: Option<Challenge>) {
    let (done, wait) = oneshot::channel();
    let _ = notes.send((order.cloned(), challenge, done)).await;
    let _ = wait.await;
}

/// `None` if nothing more can come of it.
async fn resume(account: &Account, kept: &stored::Order) -> Result<Option<(Order, stored::Order)>, Error> {
    match account.order(kept.url.clone()).await {
        Ok(mut order) => Ok((order.state().status != OrderStatus::Invalid).then(|| (order, kept.clone()))),
        Err(error) if is_refusal(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

async fn place(
    account: &Account,
    name: &str,
    record: &Record,
    method: Method,
) -> Result<(Order, stored::Order), Error> {
    let (names, key) = (
        [Identifier::Dns(name.to_owned())],
        KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(|_| Error::Crypto)?,
    );
    // A renewal that names what it replaces spends no quota. Not every authority takes that.
    let renewal = match record.certificate.as_ref().and_then(identifier) {
        Some(old) => Some(account.new_order(&NewOrder::new(&names).replaces(old)).await),
        None => None,
    };
    let order = match renewal {
        Some(Ok(order)) => order,
        Some(Err(error @ Error::Api(_))) if !is_refusal(&error) => return Err(error),
        _ => account.new_order(&NewOrder::new(&names)).await?,
    };
    let kept = stored::Order { url: order.url().to_owned(), key: key.serialize_pem(), method };
    Ok((order, kept))
}

/// Whether the same request would fail again.
fn is_refusal(error: &Error) -> bool {
    matches!(error, Error::Api(_))
        && !["badNonce", "rateLimited", "serverInternal"].iter().any(|it| is_problem(error, it))
}

async fn complete(order: &mut Order, name: &str, kept: &stored::Order, notes: &Notes) -> Result<String, Trouble> {
    let (until, mut pause, mut is_shown) = (now() + PATIENCE_SECONDS, PAUSES.0, false);
    loop {
        match order.state().status {
            OrderStatus::Pending | OrderStatus::Invalid => validate(order, kept, until, &mut is_shown, notes).await?,
            OrderStatus::Ready => {
                note(notes, Some(kept), None).await;
                order.finalize_csr(&signing_request(name, &kept.key).map_err(|_| Error::Crypto)?).await?;
                pause = PAUSES.0;
            }
            OrderStatus::Processing => {}
            OrderStatus::Valid => return Ok(order.certificate().await?.ok_or(Error::Str("the certificate"))?),
        }
        if order.state().status == OrderStatus::Invalid {
            return Err(order.state().error.clone().map_or(Error::Str("why the order is invalid"), Error::Api).into());
        }
        if now() > until + PAUSES.1.as_secs() as i64 * 2 {
            return Err(Error::Timeout(None).into());
        }
        sleep(pause).await;
        pause = (pause * 3 / 2).min(PAUSES.1);
        order.refresh().await?;
    }
}

/// Sets the challenge going if it is not yet. An error if it has failed.
async fn validate(
    order: &mut Order,
    kept: &stored::Order,
    until: i64,
    is_shown: &mut bool,
    notes: &Notes,
) -> Result<(), Trouble> {
    let (method, mut authorizations) = (kept.method, order.authorizations());
    let mut authorization = authorizations.next().await.ok_or(Error::Str("an authorization"))??;
    let problem = authorization.challenges.iter().find_map(|challenge| challenge.error.clone());
    match authorization.status {
        AuthorizationStatus::Valid => return Ok(()),
        AuthorizationStatus::Pending if now() < until => {}
        _ => return Err(Trouble::Validation(vec![(method, problem)])),
    }
    let kind = if method == Method::Http01 { ChallengeType::Http01 } else { ChallengeType::TlsAlpn01 };
    let mut challenge = authorization.challenge(kind).ok_or(Trouble::Validation(Vec::new()))?;
    if !std::mem::replace(is_shown, true) {
        let answer = challenge.key_authorization().as_str().to_owned();
        note(notes, Some(kept), Some(Challenge { method, answer, until })).await;
        if challenge.status == ChallengeStatus::Pending {
            // An authority that validates at once gives its verdict here, and again at the next look.
            challenge.set_ready().await.or_else(|error| if is_refusal(&error) { Ok(()) } else { Err(error) })?;
        }
    }
    Ok(())
}

fn signing_request(name: &str, key: &str) -> Result<Vec<u8>, rcgen::Error> {
    let mut parameters = CertificateParams::new([name.to_owned()])?;
    parameters.distinguished_name = DistinguishedName::new();
    Ok(parameters.serialize_request(&KeyPair::from_pem(key)?)?.der().to_vec())
}
