//! The challenge page, and the answer to its solution.

use crate::engine::shield::{
    Kind, PUZZLES, RETURN_AFTER, Standing, claims_to_be_a_browser, from_challenge_page, is_page_request,
};
use crate::engine::{Cause, Micros, Request, SECOND};
use crate::html;
use crate::message::cookies::TICKET_COOKIE;
use crate::proxy::answer::Answer;
use crate::proxy::context::RequestContext;
use crate::proxy::referer;

const PAGE: &str = include_str!("challenge.html");
const NEEDS_COOKIES: &str =
    "Getting in needs cookies just now. Allow cookies for this site and reload, or come back in a little while.";
const BUSY: &str = "The site is very busy. Your browser is doing a short calculation to get you in.";
const CHECKING: &str = "Your browser is doing a short calculation to get you in.";
const NEEDS_SCRIPTS: &str =
    "This page is open only to browsers that run JavaScript. Turn it on for this site and reload.";
const MANY_NEWCOMERS: &str = "The site has many new visitors right now. This page will try again in a moment.";

/// What differs between challenges.
struct Challenge<'a> {
    /// Empty for a browser that has only to wait.
    puzzle: (String, u32),
    /// Shown while the script works, and where it does not run.
    working: &'a str,
    waiting: &'a str,
    /// Whether asking again without a solution can get it in.
    refreshes: bool,
}

/// Whether this is a person's browser asking for a page, on a route that lets it be challenged.
pub fn is_possible(ctx: &RequestContext<'_>) -> bool {
    let request = ctx.request();
    ctx.route().is_some_and(|route| route.challenge)
        && ctx.who().bot.is_none()
        && claims_to_be_a_browser(request)
        && is_page_request(request)
        && request.header(ctx.snapshot().config.api_keys.header.as_str()).is_none()
}

/// The shield's page. It solves a puzzle if it can run its script, and otherwise asks again until its turn comes.
pub fn page(ctx: &mut RequestContext<'_>, standing: &Standing, now: Micros) -> Answer {
    let request = ctx.request();
    let challenge = ctx.node().shield.challenge(&ctx.visitor(), standing, fastrand::u64(..), now);
    // It has come back from this page without its ticket, and would do so for ever.
    let drops_cookies = referer::is_own_url(request) && request.cookie(TICKET_COOKIE).is_none();
    let in_line = format!(
        "The site is very busy. You are number {} in line, and this page will let you in when it is your turn.",
        challenge.place
    );
    let (puzzle, waiting) =
        (challenge.puzzle.unwrap_or_default(), if drops_cookies { NEEDS_COOKIES } else { &in_line });
    let answer = render(ctx, &Challenge { puzzle, working: BUSY, waiting, refreshes: !drops_cookies });
    ctx.set_cookie(Kind::Ticket, &referer::with_ticket(&challenge.ticket, request, &first_referer(request)));
    answer
}

/// The answer when a rule or a route's `newcomers` challenges. A program gets a 403 from the one, and from the
/// other a 429, since for it waiting helps.
pub fn by_policy(ctx: &RequestContext<'_>) -> Answer {
    let (request, by_rule) = (ctx.request(), ctx.verdict().cause == Some(Cause::Rule));
    // A rule leaves no other way in, so any GET that could show the page gets it.
    if !(if by_rule { request.method == "GET" && request.prefers_html() } else { is_possible(ctx) }) {
        return if by_rule { Answer::Status(403) } else { Answer::Refusal };
    }
    let puzzle = ctx.node().shield.puzzle(&ctx.visitor(), fastrand::u64(..), ctx.started());
    let waiting = if by_rule { NEEDS_SCRIPTS } else { MANY_NEWCOMERS };
    render(ctx, &Challenge { puzzle, working: CHECKING, waiting, refreshes: !by_rule })
}

fn render(ctx: &RequestContext<'_>, challenge: &Challenge<'_>) -> Answer {
    let (request, (puzzle, bits)) = (ctx.request(), &challenge.puzzle);
    let values = [
        ("refresh", if challenge.refreshes { "refresh" } else { "" }),
        ("seconds", &(RETURN_AFTER / SECOND).to_string()),
        ("again", &own_url(ctx.head().target)),
        ("message", challenge.waiting),
        ("working", challenge.working),
        ("needs_cookies", NEEDS_COOKIES),
        ("challenge", puzzle),
        ("bits", &bits.to_string()),
        ("puzzles", &PUZZLES.to_string()),
        ("client", &ctx.who().client.to_string()),
        ("pass", &from_challenge_page(request, "pass").filter(|_| puzzle.is_empty()).unwrap_or_default()),
        ("referer", &first_referer(request)),
        ("request_id", ctx.id().as_str()),
    ];
    Answer::Page { status: 503, html: html::fill(PAGE, &values) }
}

/// Where the reader came from before any challenge.
fn first_referer(request: &Request<'_>) -> String {
    let first = referer::first(request);
    referer::carried(first.as_deref().or(request.header("referer")).unwrap_or_default()).to_owned()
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
