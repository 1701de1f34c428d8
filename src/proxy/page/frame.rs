//! Puts a page's content into the operator's file, or into the built-in layout.

use super::words::{self, Tongue};
use crate::config::{CONTENT, PageKind};
use crate::html::{push_text, push_value, push_with};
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
        let (tongue, id, mut numbers) = (tongue(ctx), ctx.id().as_str(), [itoa::Buffer::new(); 2]);
        let [status, wait] = &mut numbers;
        let status = status.format(self.status);
        let values = [
            ("language", tongue.say(words::TAG)),
            ("message", self.headline),
            ("status", status),
            ("request_id", id),
            ("retry_after", self.wait.map_or("", |seconds| wait.format(seconds))),
        ];
        let (mut page, mut content) =
            (String::with_capacity(template.len() + self.content.len() + 512), Some(self.content));
        push_with(&mut page, template, |page, name| {
            if let Some(content) = content.take_if(|_| name == CONTENT.trim_matches(['{', '}'])) {
                page.push_str("<h1>");
                push_text(page, self.headline);
                page.extend(["</h1>\n", content, "<p><small>"]);
                push_text(page, &tongue.say_with(words::REFERENCE, &[status, id]));
                page.push_str("</small></p>");
            } else if name.trim_ascii() == "wait" {
                push_text(page, &self.wait.map(|wait| tongue.duration(wait)).unwrap_or_default());
            } else {
                return push_value(page, name, &values);
            }
            true
        });
        page
    }
}
