//! The page for an error or a refusal: what happened, and what to do.

use super::frame::{Page, tongue};
use super::words::{self, Notice, Phrase};
use crate::config::PageKind;
use crate::engine::{Cause, Decision};
use crate::html::escape;
use crate::proxy::context::RequestContext;

const COUNTDOWN: &str = include_str!("countdown.html");
/// After an origin's failure. Any sooner, and open tabs would flood it as it comes back.
const RETRY_FAILURE: u64 = 30;

/// For an error that has no more to say than its status.
pub fn error(ctx: &RequestContext<'_>, status: u16) -> String {
    written(ctx, status, ctx.snapshot().config.pages.file(PageKind::Status(status)))
}

/// The same, in this file of the operator's.
pub fn written(ctx: &RequestContext<'_>, status: u16, file: Option<&str>) -> String {
    render(ctx, status, words::of_status(status), None, (status >= 500).then_some(RETRY_FAILURE), file)
}

/// For the 429 or 503 that the verdict calls for. `wait` is in seconds.
pub fn refusal(ctx: &RequestContext<'_>, status: u16, wait: u64) -> String {
    let (config, verdict) = (&ctx.snapshot().config, ctx.verdict());
    let notice = match (verdict.decision, verdict.cause) {
        (Decision::Shed, Some(Cause::OpenClaim)) => words::UNVERIFIED_CRAWLER,
        (Decision::Shed, _) => words::BUSY,
        (Decision::Banned, Some(Cause::Operator)) => words::BANNED_BY_HAND,
        (Decision::Banned, Some(Cause::RouteBan)) => words::BANNED_FROM_ROUTE,
        (Decision::Banned, _) => words::BANNED,
        _ => words::LIMITED,
    };
    let headline = config.refusal.message.as_ref().map(|message| message.as_str()).filter(|_| status == 429);
    let file = config.pages.file(PageKind::Status(status)).or(config.refusal.page.as_ref().map(|page| &*page.0));
    render(ctx, status, notice, headline, Some(wait), file)
}

fn render(
    ctx: &RequestContext<'_>,
    status: u16,
    notice: Notice,
    headline: Option<&str>,
    wait: Option<u64>,
    file: Option<&str>,
) -> String {
    let (tongue, is_form) = (tongue(ctx), !ctx.request().is_read());
    let say = |phrase: Phrase| escape(tongue.say(phrase));
    let largest = ctx.who().route().filter(|_| status == 413).map(|route| ctx.snapshot().max_body_size(route));
    let largest = largest.map(|bytes| bytesize::ByteSize(bytes).to_string()).unwrap_or_default();
    let mut content = format!("<p>{}</p>\n", escape(&tongue.say_with(notice.1, &[&largest])));
    if is_form {
        let fate =
            if ctx.outcome().reached_origin && status >= 500 { words::FORM_MAYBE_SENT } else { words::FORM_NOT_SENT };
        content += &format!("<p role=\"alert\">{}</p>\n", say(fate));
    }
    if let Some(wait) = wait {
        let (counting, over) =
            (say(if is_form { words::RESEND_IN } else { words::RELOADS_IN }), say(words::RESEND_NOW));
        let text = escape(&tongue.say_with(words::TRY_AGAIN, &[&tongue.duration(wait)]));
        content += &format!(
            "<p id=\"retry\" role=\"timer\" data-seconds=\"{wait}\" data-counting=\"{counting}\" data-over=\"{over}\">{text}</p>\n"
        );
    }
    if ctx.verdict().is_violation {
        content += &format!("<p role=\"alert\">{}</p>\n", say(words::BAN_WARNING));
    }
    if is_form {
        content += &format!("<p><button id=\"back\" hidden>{}</button></p>\n", say(words::GO_BACK));
    } else if (wait.is_none() || ctx.verdict().cause == Some(Cause::RouteBan)) && *ctx.request().path != *b"/" {
        content += &format!("<p><a href=\"/\">{}</a></p>\n", say(words::HOME));
    }
    if is_form || wait.is_some() {
        content += COUNTDOWN;
    }
    Page { status, headline: headline.unwrap_or(tongue.say(notice.0)), content: &content, wait }.render_in(ctx, file)
}
