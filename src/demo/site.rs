//! The pages of the demo's news site.

use std::time::Duration;

use pingora::http::RequestHeader;

use crate::html::escape;
use crate::plain_http::Response;

const STORIES: [(&str, &str); 5] = [
    (
        "The levee holds through the night",
        "The river crested at dawn, a hand below the top of the new wall. The market opened on time.",
    ),
    ("Harbour ferries return to the old timetable", "Dredging is finished, and the first boat leaves at six again."),
    ("Rice harvest comes in early", "A dry month has brought the harvest forward by two weeks across the delta."),
    ("Night trains to run every weekend", "The trial drew twice the passengers that the railway had planned for."),
    ("Sixty pictures of the flood season", "A page like this one is why images have a limit of their own."),
];
const GALLERY: usize = 5;
const GALLERY_PICTURES: usize = 60;
/// Search is the dear page of a real site, so it is of this one.
const SEARCH_TIME: Duration = Duration::from_millis(30);
const STYLE: &str = ":root{color-scheme:light dark}body{font:1.05rem/1.55 Georgia,serif;max-width:42rem;margin:2rem auto;padding:0 1rem}\
    header{display:flex;flex-wrap:wrap;gap:1rem;justify-content:space-between;border-bottom:3px double;padding-bottom:.6rem}\
    header a{font-size:1.5rem;font-weight:bold;color:inherit;text-decoration:none}img{width:6.2rem;margin:.2rem}";

pub async fn answer(request: &RequestHeader) -> Response {
    let segments: Vec<&str> = request.uri.path().split('/').filter(|segment| !segment.is_empty()).collect();
    let story = |number: &str| number.parse::<usize>().ok().filter(|number| (1..=STORIES.len()).contains(number));
    match (request.method.as_str(), &segments[..]) {
        ("POST", ["login"]) => Response::text(401, "Wrong password.\n"),
        ("POST", ["comments" | "vote" | "poll"] | ["articles", _, "comments"]) => Response::text(201, "Thank you.\n"),
        (_, []) => page(200, "Front page", &listing(|_| true)).with("Cache-Control", "max-age=5"),
        (_, ["robots.txt"]) => Response::text(200, "User-agent: *\nDisallow: /search\n"),
        (_, ["static", "site.css"]) => Response::new(200, "text/css", STYLE).with("Cache-Control", "max-age=3600"),
        (_, ["static", name]) => picture(name),
        (_, ["articles", number]) if let Some(number) = story(number) => article(number),
        (_, ["search"]) => {
            tokio::time::sleep(SEARCH_TIME).await;
            let query = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
            let words = query.into_owned().find(|(name, _)| name == "q").map(|(_, words)| words).unwrap_or_default();
            let found = listing(|text| text.to_lowercase().contains(&words.to_lowercase()));
            page(200, "Search", &format!("<h1>Stories about “{}”</h1>\n{found}", escape(&words)))
        }
        _ => page(404, "Not found", "<h1>There is no such page</h1>"),
    }
}

fn article(number: usize) -> Response {
    let (title, text) = STORIES[number - 1];
    let count = if number == GALLERY { GALLERY_PICTURES } else { 0 };
    let pictures: String = (0..count).map(|picture| format!("<img src=\"/static/{picture}.svg\" alt=\"\">")).collect();
    page(200, title, &format!("<h1>{title}</h1>\n<p>{text}</p>\n{pictures}")).with("Cache-Control", "max-age=60")
}

fn listing(wanted: impl Fn(&str) -> bool) -> String {
    let stories = STORIES.iter().zip(1..).filter(|((title, text), _)| wanted(title) || wanted(text));
    stories
        .map(|((title, text), number)| format!("<h2><a href=\"/articles/{number}\">{title}</a></h2>\n<p>{text}</p>\n"))
        .collect()
}

fn picture(name: &str) -> Response {
    let hue = name.bytes().fold(0, |hue: u32, b| (hue * 31 + u32::from(b)) % 360);
    let svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 40 30'><rect width='40' height='30' fill='hsl({hue} 50% 75%)'/>\
         <path d='M0 20q10-6 20 0t20 0v10H0z' fill='hsl(205 55% 40%)'/></svg>"
    );
    Response::new(200, "image/svg+xml", svg).with("Cache-Control", "max-age=3600")
}

fn page(status: u16, title: &str, content: &str) -> Response {
    let html = format!(
        "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>{title} · The Delta Post</title>\n<link rel=\"stylesheet\" href=\"/static/site.css\"><link rel=\"icon\" href=\"/static/icon.svg\">\n\
         <header><a href=\"/\">The Delta Post</a><form action=\"/search\"><input name=\"q\" aria-label=\"Search\"> <button>Search</button></form></header>\n\
         {content}\n</html>\n"
    );
    Response::new(status, "text/html; charset=utf-8", html)
}
