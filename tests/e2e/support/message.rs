//! HTTP/1 messages, read as they were sent.

use std::io::{self, BufRead, Read};

type Headers = Vec<(String, String)>;

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    /// Names are in lower case.
    pub headers: Headers,
    pub body: Vec<u8>,
}

/// A request as an origin saw it.
#[derive(Clone, Debug)]
pub struct Received {
    pub method: String,
    pub target: String,
    pub headers: Headers,
    pub body: Vec<u8>,
}

impl Response {
    /// The head alone.
    pub fn read_head(input: &mut impl BufRead) -> io::Result<Self> {
        let (line, headers) = read_head(input)?;
        let status = line
            .split(' ')
            .nth(1)
            .and_then(|status| status.parse().ok())
            .ok_or_else(|| io::Error::other(format!("not HTTP: {line:?}")))?;
        Ok(Response { status, headers, body: Vec::new() })
    }

    /// A whole final response, after any interim ones.
    pub fn read(input: &mut impl BufRead, to_head_request: bool) -> io::Result<Self> {
        let mut response = Response::read_head(input)?;
        match response.status {
            100 | 102 | 103 => return Response::read(input, to_head_request),
            101 | 204 | 304 => {}
            _ if to_head_request => {}
            _ => response.body = read_body(input, &response.headers, true)?,
        }
        Ok(response)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        header(&self.headers, name)
    }

    /// The value of each line with this name.
    pub fn all(&self, name: &str) -> Vec<&str> {
        self.headers.iter().filter(|(own, _)| own == name).map(|(_, value)| value.as_str()).collect()
    }

    #[track_caller]
    pub fn number(&self, name: &str) -> u64 {
        self.header(name)
            .and_then(|value| value.parse().ok())
            .unwrap_or_else(|| panic!("no number in {name}: {:?}", self.headers))
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {} {}", self.status, self.text()))
    }
}

impl Received {
    pub fn read_head(input: &mut impl BufRead) -> io::Result<Self> {
        let (line, headers) = read_head(input)?;
        let mut words = line.split(' ').map(str::to_owned);
        Ok(Received {
            method: words.next().unwrap_or_default(),
            target: words.next().unwrap_or_default(),
            headers,
            body: Vec::new(),
        })
    }

    pub fn read_body(&mut self, input: &mut impl BufRead) -> io::Result<()> {
        read_body(input, &self.headers, false).map(|body| self.body = body)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        header(&self.headers, name)
    }
}

fn header<'a>(headers: &'a Headers, name: &str) -> Option<&'a str> {
    headers.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
}

/// What is not UTF-8 is read as Latin-1, so that no byte is lost.
fn read_line(input: &mut impl BufRead) -> io::Result<String> {
    let mut line = Vec::new();
    match input.read_until(b'\n', &mut line)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(String::from_utf8(line.clone())
            .unwrap_or_else(|_| line.iter().map(|b| char::from(*b)).collect())
            .trim_end()
            .to_owned()),
    }
}

fn read_head(input: &mut impl BufRead) -> io::Result<(String, Headers)> {
    let (first, mut headers) = (read_line(input)?, Vec::new());
    while let Some((name, value)) = read_line(input)?.split_once(':') {
        headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
    }
    Ok((first, headers))
}

fn read_body(input: &mut impl BufRead, headers: &Headers, may_end_with_connection: bool) -> io::Result<Vec<u8>> {
    fn read_exactly(input: &mut impl Read, len: usize, body: &mut Vec<u8>) -> io::Result<()> {
        let start = body.len();
        body.resize(start + len, 0);
        input.read_exact(&mut body[start..])
    }
    let mut body = Vec::new();
    if header(headers, "transfer-encoding").is_some() {
        loop {
            let len = usize::from_str_radix(&read_line(input)?, 16).map_err(io::Error::other)?;
            read_exactly(input, len, &mut body)?;
            read_line(input)?;
            if len == 0 {
                break;
            }
        }
    } else if let Some(len) = header(headers, "content-length") {
        read_exactly(input, len.parse().map_err(io::Error::other)?, &mut body)?;
    } else if may_end_with_connection {
        input.read_to_end(&mut body)?;
    }
    Ok(body)
}
