//! The challenge page, and the answer to its solution.

use crate::engine::shield::{
    Kind, PUZZLES, RETURN_AFTER, Standing, claims_to_be_a_browser, from_challenge_page, is_page_request,
};
use crate::engine::{Micros, SECOND};
use crate::html;
use crate::message::cookies::TICKET_COOKIE;
use crate::proxy::answer::Answer;
use crate::proxy::context::RequestContext;
use crate::proxy::referer;

const PAGE: &str = include_str!("challenge.html");
const NEEDS_COOKIES: &str = "The site is very busy, and getting in needs cookies. Allow cookies for this site and reload, or come back in a little while.";

/// Whether this is a person's browser asking for a page, on a route that lets it be challenged.
pub fn is_possible(ctx: &RequestContext<'_>) -> bool {
    let request = ctx.request();
    ctx.route().is_some_and(|route| route.challenge)
        && ctx.who().bot.is_none()
        && claims_to_be_a_browser(request)
        && is_page_request(request)
        && request.header(ctx.snapshot().config.api_keys.header.as_str()).is_none()
}

/// A page that solves a puzzle if it can run its script, and otherwise asks again until its turn comes.
pub fn page(ctx: &mut RequestContext<'_>, standing: &Standing, now: Micros) -> Answer {
    let request = ctx.request();
    let challenge = ctx.node().shield.challenge(&ctx.visitor(), standing, fastrand::u64(..), now);
    let (puzzle, bits) = challenge.puzzle.unwrap_or_default();
    // It has come back from this page without its ticket, and would do so for ever.
    let drops_cookies = referer::is_own_url(request) && request.cookie(TICKET_COOKIE).is_none();
    let waiting = format!(
        "The site is very busy. You are number {} in line, and this page will let you in when it is your turn.",
        challenge.place
    );
    let first = referer::first(request);
    let first = referer::carried(first.as_deref().or(request.header("referer")).unwrap_or_default());
    let values = [
        ("refresh", if drops_cookies { "" } else { "refresh" }),
        ("seconds", &(RETURN_AFTER / SECOND).to_string()),
        ("again", &own_url(ctx.head().target)),
        ("message", if drops_cookies { NEEDS_COOKIES } else { &waiting }),
        ("needs_cookies", NEEDS_COOKIES),
        ("challenge", &puzzle),
        ("bits", &bits.to_string()),
        ("puzzles", &PUZZLES.to_string()),
        ("client", &ctx.who().client.to_string()),
        ("pass", &from_challenge_page(request, "pass").filter(|_| puzzle.is_empty()).unwrap_or_default()),
        ("referer", first),
        ("request_id", ctx.id().as_str()),
    ];
    let html = html::fill(PAGE, &values);
    ctx.set_cookie(Kind::Ticket, &referer::with_ticket(&challenge.ticket, request, first));
    Answer::Page { status: 503, html }
}

/// Relative, so that it can lead nowhere else. A refresh that names no URL does nothing on a page with a fragment.
fn own_url(target: &[u8]) -> String {
    let target = String::from_utf8_lossy(target);
    let path = target.split('?').next().unwrap_or_default();
    format!("./{}", &target[path.rfind('/').map_or(0, |slash| slash + 1)..])
}

pub async fn redeem(ctx: &mut RequestContext<'_>) -> Answer {
    let node = ctx.node();
    let pass = match node.shield.redeem(&ctx.visitor(), ctx.started()) {
        Some(pass) if !node.shield_controller.is_pass_spent(pass).await => pass,
        _ => {
            node.metrics.shield_solutions.with_label_values(&["rejected"]).inc();
            return Answer::Status(403);
        }
    };
    node.metrics.shield_solutions.with_label_values(&["accepted"]).inc();
    let pass = node.shield.keys.load().sign(Kind::Pass, pass);
    ctx.set_cookie(Kind::Pass, &pass);
    Answer::Json { status: 200, json: serde_json::json!({"pass": pass}).to_string() + "\n" }
}
