//! Puts a page's content into the operator's file, or into the built-in layout.

use super::words::{self, Tongue};
use crate::config::{CONTENT, PageKind};
use crate::html::{escape, fill};
use crate::proxy::context::RequestContext;

const LAYOUT: &str = include_str!("layout.html");

pub struct Page<'a> {
    pub status: u16,
    pub headline: &'a str,
    /// HTML, which goes between the headline and the request's id.
    pub content: &'a str,
    /// In seconds.
    pub wait: Option<u64>,
}

pub fn tongue(ctx: &RequestContext<'_>) -> Tongue {
    Tongue::of(ctx.snapshot().config.pages.language, ctx.request())
}

impl Page<'_> {
    pub fn render(&self, ctx: &RequestContext<'_>, kind: PageKind) -> String {
        self.render_in(ctx, ctx.snapshot().config.pages.file(kind))
    }

    pub(super) fn render_in(&self, ctx: &RequestContext<'_>, file: Option<&str>) -> String {
        let template = file.or(ctx.snapshot().config.pages.file(PageKind::Layout)).unwrap_or(LAYOUT);
        let (tongue, status, id) = (tongue(ctx), &self.status.to_string(), ctx.id().as_str());
        let values = [
            ("language", tongue.say(words::TAG)),
            ("message", self.headline),
            ("status", status),
            ("request_id", id),
            ("retry_after", &self.wait.map(|wait| wait.to_string()).unwrap_or_default()),
            ("wait", &self.wait.map(|wait| tongue.duration(wait)).unwrap_or_default()),
        ];
        let Some((before, after)) = template.split_once(CONTENT) else { return fill(template, &values) };
        let (headline, reference) = (escape(self.headline), escape(&tongue.say_with(words::REFERENCE, &[status, id])));
        let (before, after) = (fill(before, &values), fill(after, &values));
        format!("{before}<h1>{headline}</h1>\n{}<p><small>{reference}</small></p>{after}", self.content)
    }
}
