//! A deadline that is cheap to set again and again.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::task::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

/// One timer for a connection's whole life. A wait that ends in time leaves it running, and it is
/// only moved when it rings early, so a busy connection sets a timer once in each timeout and not
/// once for each request.
#[derive(Default)]
pub struct Alarm {
    timer: Option<Pin<Box<Sleep>>>,
    /// When the timer rings and whom it wakes, which spares a look at it.
    set: Option<(Instant, Waker)>,
}

impl Alarm {
    /// `None` if `work` is not done within `limit`.
    pub fn within<T>(&mut self, limit: Duration, work: impl Future<Output = T>) -> impl Future<Output = Option<T>> {
        self.within_from(None, limit, work)
    }

    /// The same, for a caller who may have just read the clock.
    pub async fn within_from<T>(
        &mut self,
        mut now: Option<std::time::Instant>,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let (mut work, mut deadline) = (pin!(work), None);
        std::future::poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Ready(done) => Poll::Ready(Some(done)),
            Poll::Pending => {
                let now = now.take().map_or_else(Instant::now, Instant::from_std);
                self.poll_until(*deadline.get_or_insert(now + limit), now, cx).map(|()| None)
            }
        })
        .await
    }

    fn poll_until(&mut self, deadline: Instant, now: Instant, cx: &mut Context<'_>) -> Poll<()> {
        if self
            .set
            .as_ref()
            .is_some_and(|(rings, waker)| now < *rings && *rings <= deadline && waker.will_wake(cx.waker()))
        {
            return Poll::Pending;
        }
        let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if timer.deadline() > deadline {
            timer.as_mut().reset(deadline);
        }
        self.set = None;
        // Unconstrained, or a task that has used up its turn would leave the timer unset.
        while pin!(unconstrained(timer.as_mut())).poll(cx).is_ready() {
            if timer.deadline() == deadline {
                return Poll::Ready(());
            }
            timer.as_mut().reset(deadline);
        }
        self.set = Some((timer.deadline(), cx.waker().clone()));
        Poll::Pending
    }
}
