//! A web server on this machine, to which the faults of a real network happen on cue.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
};

/// A status, lines of headers, and a body.
pub type Answer = (u16, String, Vec<u8>);

/// What happens to one request.
#[derive(Clone, Copy)]
pub enum Mishap {
    None,
    Status(u16),
    HangUp,
    /// The connection ends after an eighth of the body, or two bytes if that is more.
    Cut,
    /// As `Cut`, but the server stays silent until the client leaves.
    Stall,
    /// As a server that cannot resume.
    IgnoreRange,
    /// The last byte is another.
    WrongTail,
    /// 800 times the body, with no length announced.
    Flood,
}

#[derive(Default)]
struct Script {
    mishaps: VecDeque<Mishap>,
    requests: Vec<String>,
}

pub struct Server {
    pub address: String,
    script: Arc<Mutex<Script>>,
}

impl Server {
    /// `answer` gets a request's path, whether it is a `HEAD`, and the server's address.
    pub fn start(answer: impl Fn(&str, bool, &str) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port is free");
        let address = format!("http://{}", listener.local_addr().expect("it is bound"));
        let script = Arc::<Mutex<Script>>::default();
        let server = Self {
            address: address.clone(),
            script: script.clone(),
        };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                serve(stream, &script, |path, is_head| {
                    answer(path, is_head, &address)
                });
            }
        });
        server
    }

    /// The next requests meet these, in order.
    pub fn suffer(&self, mishaps: &[Mishap]) {
        locked(&self.script).mishaps = mishaps.iter().copied().collect();
    }

    /// The head of each request since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut locked(&self.script).requests)
    }
}

fn locked(script: &Mutex<Script>) -> MutexGuard<'_, Script> {
    script.lock().expect("the server runs")
}

fn serve(mut stream: TcpStream, script: &Mutex<Script>, answer: impl Fn(&str, bool) -> Answer) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
        return;
    };
    locked(script).requests.push(head.join("\n"));
    let mishap = locked(script).mishaps.pop_front().unwrap_or(Mishap::None);
    let is_head = head[0].starts_with("HEAD");
    let (mut status, mut headers, mut body) = answer(path, is_head);
    let start = head.iter().find_map(|line| {
        let range = line.strip_prefix("range: bytes=")?;
        range.trim_end_matches('-').parse().ok()
    });
    if let Some(start) = start.filter(|_| !matches!(mishap, Mishap::IgnoreRange)) {
        let (last, all) = (body.len() - 1, body.len());
        headers += &format!("content-range: bytes {start}-{last}/{all}\r\n");
        (status, body) = (206, body.split_off(start));
    }
    let mut length = format!("content-length: {}\r\n", body.len());
    match mishap {
        Mishap::None | Mishap::IgnoreRange => {}
        Mishap::Status(code) => (status, headers) = (code, "retry-after: 0\r\n".into()),
        Mishap::HangUp => return,
        Mishap::Cut | Mishap::Stall => body.truncate((body.len() / 8).max(2)),
        Mishap::WrongTail => *body.last_mut().expect("there is a body") ^= 1,
        Mishap::Flood => (length, body) = (String::new(), body.repeat(800)),
    }
    let reply = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{length}{headers}\r\n");
    let body = if is_head { &[][..] } else { &body };
    stream.write_all(&[reply.as_bytes(), body].concat()).ok();
    if matches!(mishap, Mishap::Stall) {
        stream.read_to_end(&mut Vec::new()).ok();
    }
}
