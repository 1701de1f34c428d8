//! Reviews the account of what clients hold, so that a stalled one gives way soon after something runs short.

use std::sync::Arc;
use std::time::Duration;

use super::services::Services;
use crate::downstream::{Account, OriginState};

const REVIEW_EVERY: Duration = Duration::from_millis(100);

pub(super) async fn keep_reviewing(services: Services, account: Arc<Account>) {
    loop {
        tokio::time::sleep(REVIEW_EVERY).await;
        let snapshot = services.snapshot();
        let origins =
            snapshot.budgets.iter().map(|budget| OriginState { upstream: budget.id(), starved: budget.starved() });
        account.review(&snapshot.config, origins);
    }
}
