//! What the fleet's shields share: secrets, signatures, readers, the operator's mode, and spent solutions.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Fleet;
use super::link::{Lua, within};
use super::publish::{Notice, PATIENCE};
use crate::config::Algorithm;
use crate::engine::shield::{Kind, Report, Signature, Token};
use crate::engine::{Digest, Mode, Quota, RedisCharge, TierQuota};
use crate::state::secrets::Secrets;

/// The stream of the nodes' reports. It keeps about this many, for this long after the last.
pub const REPORTS: &str = "shield";
const REPORTS_KEPT: usize = 300;
const REPORTS_KEPT_FOR_MS: u64 = 600_000;

impl Fleet {
    /// The fleet's secrets, which are `own` unless it has others. `None` while Redis is out of reach.
    pub async fn agree_on_secrets(&self, own: &Secrets) -> Option<Secrets> {
        let (link, script) = (self.link()?, Lua::new(include_str!("secrets.lua")));
        let arguments = [serde_json::to_vec(own).ok()?, own.rotations.to_string().into_bytes()];
        let kept: Vec<u8> =
            within(PATIENCE, link.eval(&script, &[self.keys.shared("secrets")], &arguments)).await.ok()?;
        Secrets::parse(&kept)
    }

    pub async fn share_signature(&self, mut signature: Signature) {
        signature.until = signature.until.saturating_add_signed(self.skew.load(Relaxed));
        self.tell_fleet(&Notice::Signature(signature)).await;
    }

    /// A report that cannot be sent is dropped: the readers in it will come again.
    pub async fn share_report(&self, report: &Report) {
        if let Some(link) = self.link() {
            let _ = self.append(&link, REPORTS, report, REPORTS_KEPT, REPORTS_KEPT_FOR_MS).await;
        }
    }

    /// False if the other nodes could not be told.
    pub async fn tell_fleet(&self, notice: &Notice) -> bool {
        match self.link() {
            Some(link) => self.notify(&link, notice).await.is_ok(),
            None => false,
        }
    }

    /// Whether another node has handed out this pass already. It is a budget of one, so that it costs
    /// and fails as any charge does.
    pub async fn is_spent(&self, pass: Token) -> bool {
        let quota =
            Quota { algorithm: Algorithm::SlidingLog, count: 1, period: Kind::Pass.lifetime() / 6, capacity: 1 };
        let size = Arc::new(TierQuota {
            tier: None,
            quota,
            allowance: 0,
            identity: "#pass".to_owned(),
            id: 0,
            fingerprint: 0,
        });
        let digest: Digest = u128::from(pass.id).to_be_bytes();
        let answers = self.ask(vec![RedisCharge { size, digest, tokens: 1, mode: Mode::Enforce }]).await;
        answers.is_some_and(|answers| answers.iter().any(|answer| !answer.reading.allowed))
    }
}
