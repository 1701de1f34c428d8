use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use test_case::test_case;

use super::{LogFormat, Parser};
use crate::engine::timestamp;
use crate::replay::line::Field;

const WHOLE: &str = "2026-12-25T08:30:00Z 203.0.113.7 200 GET news.example /search?q=a agent/1.0 (x)";

fn read(format: Option<&str>, lines: &str) -> Result<String, &'static str> {
    let mut parser = Parser::new(format.map(|format| LogFormat::parse(format).unwrap()));
    let logged = lines.lines().find_map(|line| parser.parse(line.as_bytes())).unwrap()?;
    let fields = [Field::Method, Field::Host, Field::Target, Field::UserAgent];
    let fields = fields.map(|field| String::from_utf8_lossy(logged.field(field)).replace(":443", "")).join(" ");
    Ok(format!("{:.0} {} {} {fields}", timestamp(logged.at), logged.peer, logged.status))
}

const SAMPLES: [&str; 11] = [
    r#"{"level":"info","ts":1798187400.123,"logger":"http.log.access","msg":"handled request","request":{"remote_ip":"10.0.0.1","remote_port":"4431","client_ip":"203.0.113.7","proto":"HTTP/2.0","method":"GET","host":"news.example","uri":"/search?q=a","headers":{"User-Agent":["agent/1.0 (x)"]}},"duration":0.01,"size":5,"status":200}"#,
    r#"{"ts":"2026-12-25T15:30:00+07:00","request":{"remote_addr":"203.0.113.7:4431","method":"GET","host":"news.example","uri":"/search?q=a","headers":{"User-Agent":["agent/1.0 (x)"]}},"status":200}"#,
    r#"{"ClientAddr":"10.0.0.1:4431","ClientHost":"203.0.113.7","DownstreamStatus":200,"RequestHost":"news.example","RequestMethod":"GET","RequestPath":"/search?q=a","StartUTC":"2026-12-25T08:30:00.123456789Z","request_User-Agent":"agent/1.0 (x)","level":"info","msg":"","time":"2026-12-25T08:30:09Z"}"#,
    r#"Dec 25 08:30:00 edge haproxy[14389]: 203.0.113.7:33317 [25/Dec/2026:08:30:00.655] web~ site/a 10/0/30/69/109 200 2750 - - ---- 1/1/1/1/0 0/0 {news.example|https://a.example/1|agent/1.0 (x)} {text/html} "GET https://news.example/search?q=a HTTP/2.0""#,
    r#"::ffff:203.0.113.7:33317 [25/Dec/2026:08:30:00.655] web site/<NOSRV> 0/-1/-1/-1/+0 200 +2 - - LR-- 1/1/0/0/0 0/0 {agent/1.0 (x)} "GET http://news.example/search?q=a"#,
    r#"h2 2026-12-25T08:30:00.186641Z app/edge/50dc6c495c0c9188 203.0.113.7:2817 10.0.0.1:80 0.000 0.001 0.000 200 200 34 366 "GET https://news.example:443/search?q=a HTTP/2.0" "agent/1.0 (x)" ECDHE-RSA-AES128-GCM-SHA256 TLSv1.2 arn "Root=1" "-" "-" 0 2026-12-25T08:30:00.1Z "forward" "-" "-""#,
    r#"2026-12-25T08:30:00.945958Z edge 203.0.113.7:2817 - -1 -1 -1 200 - 0 29 "GET https://news.example:443/search?q=a HTTP/1.1" "agent/1.0 (x)" - -"#,
    "2026-12-25\t08:30:00\tCGK50-C1\t392\t203.0.113.7\tGET\td1.cloudfront.net\t/search\t200\t-\tagent/1.0%20(x)\tq=a\t-\tMiss\tid==\tnews.example\thttps",
    "#Version: 1.0\n#Fields: c-ip date time cs-method cs(Host) cs-uri-stem cs-uri-query sc-status cs(User-Agent)\n203.0.113.7\t2026-12-25\t08:30:00\tGET\tnews.example\t/search\tq=a\t200\tagent/1.0%20(x)",
    r#"{"date":"2026-12-25","time":"08:30:00","c-ip":"203.0.113.7","cs-method":"GET","x-host-header":"news.example","cs-uri-stem":"/search","cs-uri-query":"q=a","sc-status":"200","cs(User-Agent)":"agent/1.0%20(x)"}"#,
    r#"news.example 203.0.113.7 - - [25/Dec/2026:15:30:00 +0700] "GET /search?q=a HTTP/1.1" 200 5 "-" "agent/1.0 (x)""#,
];

#[test]
fn every_known_format_says_the_same_of_one_request() {
    for sample in SAMPLES {
        assert_eq!(read(None, sample).as_deref(), Ok(WHOLE), "{sample}");
    }
}

#[test]
fn json_may_follow_a_containers_name_and_a_status_may_be_a_dash() {
    assert_eq!(read(None, &format!("caddy-1  | {}", SAMPLES[0])).as_deref(), Ok(WHOLE));
    assert_eq!(read(None, &SAMPLES[10].replace("200 5", "- -")), Ok(WHOLE.replace("200", "0")));
    assert!(read(None, &SAMPLES[8].replace('\n', "\r")).unwrap_err().contains("carriage return"));
}

#[test_case(r#"$remote_addr $host [$time_local] "$request" $status "$http_user_agent" rt=$request_time"#,
    r#"203.0.113.7 news.example [25/Dec/2026:08:30:00 +0000] "GET /search?q=a HTTP/1.1" 200 "agent/1.0 (x)" rt=0.1"#; "quoted")]
#[test_case("$time_local $remote_addr:$remote_port $request $status $host $http_user_agent",
    "25/Dec/2026:08:30:00 +0000 203.0.113.7:44 GET /search?q=a HTTP/1.1 200 news.example agent/1.0 (x)"; "no quotes")]
#[test_case(r"${msec}\t$http_x_forwarded_for\t$request_method\t$scheme://$host$uri$is_args$args\t$status\t$http_user_agent",
    "1798187400.250\t10.1.1.1, 203.0.113.7\tGET\thttps://news.example/search?q=a\t200\tagent/1.0 (x)"; "tabs and joined variables")]
#[test_case("log_format json escape=json\r\n '{\"t\":\"$time_iso8601\",\"r\":\"$http_referer\",' # it's long\r\n '\"ip\":\"$remote_addr\",\"u\":\"$request_uri\",\"s\":$status,\"h\":\"$host\",\"a\":\"$http_user_agent\"}';",
    r#"{"t":"2026-12-25T15:30:00+07:00","r":"\",\"ip\":\"6.6.6.6","ip":"203.0.113.7","u":"/search?q=a","s":200,"h":"news.example","a":"agent/1.0 (x)"}"#; "the whole directive")]
fn an_nginx_format_is_read(format: &str, line: &str) {
    assert_eq!(read(Some(format), line).as_deref(), Ok(WHOLE));
}

#[test_case("[$time_local] $request", "no $remote_addr")]
#[test_case("$remote_addr $request", "no $time_local")]
#[test_case("$remote_addr $msec", "no $request")]
#[test_case("${remote_addr", "never closed")]
fn a_format_that_says_too_little_is_refused(format: &str, words: &str) {
    assert!(LogFormat::parse(format).unwrap_err().message.contains(words));
}

#[test]
fn other_json_and_lines_that_do_not_fit_name_the_way_out() {
    assert!(read(None, r#"{"remote":"203.0.113.7"}"#).unwrap_err().contains("--format"));
    assert_eq!(read(Some("$remote_addr [$msec] $request"), "something else"), Err("it does not fit --format"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default() })]

    #[test]
    fn a_line_that_is_cut_or_spoiled_is_read_whole_or_refused(sample in 0..SAMPLES.len(), at: usize, cut: bool, byte: u8) {
        let mut line = SAMPLES[sample].as_bytes().to_vec();
        let at = at % line.len();
        if cut { line.truncate(at) } else { line[at] = byte }
        if let Some(Ok(logged)) = Parser::default().parse(&line) {
            prop_assert!(!logged.method().is_empty() && !logged.field(Field::Target).is_empty());
        }
    }
}
