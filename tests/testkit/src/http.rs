//! The least HTTP client that will do. It adds nearly nothing to a measured latency.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

pub struct Response {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: Vec<u8>,
}

impl Response {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("the body is UTF-8")
    }
}

/// `address` is `HOST:PORT` or the path of a Unix socket. Each header ends in CRLF.
pub fn request(address: &str, method: &str, path: &str, headers: &str) -> io::Result<Response> {
    // Version 1.0, so that the answer ends with the connection and is never chunked.
    let request = format!("{method} {path} HTTP/1.0\r\nHost: localhost\r\n{headers}\r\n");
    if address.starts_with('/') {
        return exchange(UnixStream::connect(address)?, &request);
    }
    let stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(crate::PATIENCE))?;
    exchange(stream, &request)
}

pub fn get(address: &str, path: &str) -> io::Result<Response> {
    request(address, "GET", path, "")
}

fn exchange(mut stream: impl Read + Write, request: &str) -> io::Result<Response> {
    stream.write_all(request.as_bytes())?;
    read(&mut stream)
}

/// Reads one answer: as long as it says it is, or else to the end.
pub fn read(stream: &mut impl Read) -> io::Result<Response> {
    read_into(stream, Vec::new())
}

/// The same, with the memory of an earlier answer's body.
pub fn read_into(stream: &mut impl Read, mut body: Vec<u8>) -> io::Result<Response> {
    let mut bytes = Vec::new();
    let end = loop {
        let mut chunk = [0; 4096];
        match stream.read(&mut chunk)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => bytes.extend(&chunk[..length]),
        }
        if let Some(end) = bytes.windows(4).position(|window| window == b"\r\n\r\n") {
            break end;
        }
    };
    let head = String::from_utf8_lossy(&bytes[..end]).to_lowercase();
    let start = &bytes[end + 4..];
    match head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()) {
        Some(length) => {
            body.resize(length, 0);
            start.chain(stream).read_exact(&mut body)?;
        }
        None => {
            body.clear();
            start.chain(stream).read_to_end(&mut body)?;
        }
    }
    let status = head.split(' ').nth(1).and_then(|status| status.parse().ok());
    Ok(Response { status: status.ok_or(io::ErrorKind::InvalidData)?, head, body })
}
