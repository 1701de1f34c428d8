//! The challenge page, and the answer to its solution.

use std::sync::LazyLock;

use crate::config::PageKind;
use crate::engine::shield::{Kind, PUZZLES, RETURN_AFTER, Standing, from_challenge_page};
use crate::engine::{Browser, Cause, Micros, Proof, Request, SECOND, seconds_up};
use crate::html;
use crate::message::cookies::TICKET_COOKIE;
use crate::proxy::answer::Answer;
use crate::proxy::context::RequestContext;
use crate::proxy::page::words::{self, Phrase};
use crate::proxy::page::{Page, tongue};
use crate::proxy::referer;

/// Without its comments and indentation, since a flood is sent it for each request.
static PAGE: LazyLock<String> = LazyLock::new(|| {
    let lines = include_str!("challenge.html").split_inclusive('\n').map(str::trim_start);
    lines.filter(|line| !line.starts_with("//")).collect()
});
/// A browser that only waits for its address's budget asks again after this many seconds at the latest.
const LONGEST_REFRESH: u64 = 60;

/// What differs between challenges.
struct Challenge<'a> {
    /// Empty for a browser that has only to wait.
    puzzle: (String, u32),
    /// Shown while the script works, and where it does not run.
    working: Phrase,
    waiting: &'a str,
    /// The seconds after which asking again without a solution can get it in.
    refresh: Option<u64>,
}

/// Whether this is a person's browser asking for a page, on a route that lets it be challenged.
pub fn is_possible(ctx: &RequestContext<'_>) -> bool {
    ctx.snapshot().policy.can_challenge(ctx.request(), ctx.who())
}

/// The shield's page. It solves a puzzle if it can run its script, and otherwise asks again until its turn comes.
pub fn page(ctx: &mut RequestContext<'_>, standing: &Standing, now: Micros) -> Answer {
    let request = ctx.request();
    let challenge = ctx.node().shield.challenge(&ctx.visitor(), standing, fastrand::u64(..), now);
    // It has come back from this page without its ticket, and would do so for ever.
    let drops_cookies = referer::is_own_url(request) && request.cookie(TICKET_COOKIE).is_none();
    let waiting = &match drops_cookies {
        true => tongue(ctx).say(words::NEEDS_COOKIES).to_owned(),
        false => tongue(ctx).say_with(words::IN_LINE, &[&challenge.place.to_string()]),
    };
    let (puzzle, refresh) = (challenge.puzzle.unwrap_or_default(), (!drops_cookies).then_some(RETURN_AFTER / SECOND));
    let answer = render(ctx, &Challenge { puzzle, working: words::SOLVING_WHILE_BUSY, waiting, refresh });
    ctx.set_cookie(Kind::Ticket, &referer::with_ticket(&challenge.ticket, request, &first_referer(request)));
    answer
}

/// The answer when a rule or a shared budget challenges. A program gets a 403 from the one, and from the
/// other a 429, since for it waiting helps.
pub fn by_policy(ctx: &RequestContext<'_>) -> Answer {
    let (request, by_rule) = (ctx.request(), ctx.verdict().cause == Some(Cause::Rule));
    // A rule leaves no other way in, so any GET that could show the page gets it.
    if !(if by_rule { request.method == "GET" && request.prefers_html() } else { is_possible(ctx) }) {
        return if by_rule { Answer::Status(403) } else { Answer::Refusal };
    }
    let puzzle = ctx.node().shield.puzzle(&ctx.visitor(), fastrand::u64(..), ctx.started());
    let (soonest, until_quota) =
        (RETURN_AFTER / SECOND, seconds_up(ctx.verdict().retry_at.saturating_sub(ctx.started())));
    let (working, waiting, refresh) = match ctx.verdict().cause {
        Some(Cause::Rule) => (words::SOLVING, words::NEEDS_SCRIPTS, None),
        Some(Cause::SharedAddress) => {
            (words::SOLVING_IN_A_CROWD, words::WAITING_IN_A_CROWD, Some(until_quota.clamp(soonest, LONGEST_REFRESH)))
        }
        _ => (words::SOLVING, words::MANY_NEWCOMERS, Some(soonest)),
    };
    render(ctx, &Challenge { puzzle, working, waiting: tongue(ctx).say(waiting), refresh })
}

fn render(ctx: &RequestContext<'_>, challenge: &Challenge<'_>) -> Answer {
    let (request, (puzzle, bits), tongue) = (ctx.request(), &challenge.puzzle, tongue(ctx));
    let [seconds, difficulty, puzzles] = &mut [itoa::Buffer::new(); 3];
    let values = [
        ("refresh", if challenge.refresh.is_some() { "refresh" } else { "" }),
        ("seconds", seconds.format(challenge.refresh.unwrap_or(RETURN_AFTER / SECOND))),
        // Quota comes back to a browser that keeps no cookies too.
        ("returns", if ctx.verdict().cause == Some(Cause::SharedAddress) { "yes" } else { "" }),
        ("again", &own_url(ctx.head().target)),
        ("message", challenge.waiting),
        ("working", tongue.say(challenge.working)),
        ("needs_cookies", tongue.say(words::NEEDS_COOKIES)),
        ("challenge", puzzle),
        ("bits", difficulty.format(*bits)),
        ("puzzles", puzzles.format(PUZZLES)),
        ("client", &ctx.who().client.to_string()),
        ("pass", &from_challenge_page(request, "pass").filter(|_| puzzle.is_empty()).unwrap_or_default()),
        ("referer", &first_referer(request)),
    ];
    let content = &mut String::with_capacity(PAGE.len() + 512);
    html::push_filled(content, &PAGE, &values);
    let page = Page { status: 503, headline: tongue.say(words::ONE_MOMENT), content, wait: challenge.refresh };
    Answer::Page { status: page.status, html: page.render(ctx, PageKind::Challenge) }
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
    ["./", &target[path.rfind('/').map_or(0, |slash| slash + 1)..]].concat()
}

pub async fn redeem(ctx: &mut RequestContext<'_>) -> Answer {
    let (node, client, now) = (ctx.node(), ctx.who().client, ctx.started());
    let token = match node.shield.redeem(&ctx.visitor(), node.engine.crowds.at(client, now), now) {
        Some(pass) if !node.shield_controller.is_pass_spent(pass).await => pass,
        _ => {
            node.metrics.shield_solutions.with_label_values(&["rejected"]).inc();
            return Answer::Status(403);
        }
    };
    node.metrics.shield_solutions.with_label_values(&["accepted"]).inc();
    let keys = node.shield.keys.load();
    let pass = keys.sign(Kind::Pass, token);
    ctx.set_cookie(Kind::Pass, &pass);
    if ctx.snapshot().policy.tells_readers_apart {
        ctx.set_cookie(Kind::Browser, &keys.sign(Kind::Browser, token));
        node.engine.crowds.note(client, Browser { id: token.id, proof: Proof::Challenge }, now);
    }
    Answer::Json { status: 200, json: serde_json::json!({"pass": pass}).to_string() + "\n" }
}
