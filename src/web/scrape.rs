//! `/metrics`. Each snapshot is rendered at most once for each encoding, however many ask for it.

use axum::http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, VARY};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;
use bytes::Bytes;
use parking_lot::Mutex;

use super::gzip::{Gzip, PIECE_BYTES};
use crate::dcgm;
use crate::engine::Engine;
use crate::metrics::Renderer;
use crate::snapshot::Snapshot;

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub struct Scrapes {
    engine: Engine,
    latest: Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    renderer: Renderer,
    plain: Page,
    gzipped: Page,
}

#[derive(Default)]
struct Page {
    generation: Option<u64>,
    body: Bytes,
}

impl Scrapes {
    pub fn new(engine: Engine) -> Self {
        Self { engine, latest: Mutex::default() }
    }

    pub fn answer(&self, request: &HeaderMap) -> Response {
        let gzip = accepts_gzip(request);
        let mut response = Response::new(self.body(gzip).into());
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(TEXT_FORMAT));
        headers.insert(VARY, HeaderValue::from_static("accept-encoding"));
        if gzip {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        response
    }

    fn body(&self, gzip: bool) -> Bytes {
        let Latest { renderer, plain, gzipped } = &mut *self.latest.lock();
        let page = if gzip { gzipped } else { plain };
        if page.generation != Some(self.engine.store().generation()) {
            let snapshot = self.engine.store().snapshot();
            // The old page goes first, so that the new one gets its memory.
            let room = std::mem::take(page).body.len() * 9 / 8;
            let body = if gzip {
                let mut gzip = Gzip::with_capacity(room + 2 * PIECE_BYTES);
                let rest =
                    self.render(renderer, &snapshot, 2 * PIECE_BYTES, |text| gzip.offer(text));
                gzip.finish(&rest)
            } else {
                self.render(renderer, &snapshot, room, |_| {}).into()
            };
            *page = Page { generation: Some(snapshot.generation), body: body.into() };
        }
        page.body.clone()
    }

    fn render(
        &self,
        renderer: &mut Renderer,
        snapshot: &Snapshot,
        room: usize,
        after_line: impl FnMut(&mut String),
    ) -> String {
        let (shared, mut text) = (&*self.engine.0, String::with_capacity(room));
        let compat = shared.options.dcgm.as_deref();
        if compat.is_none_or(|compat| compat.has_native_names) {
            let (own, mut samples) = (snapshot.own_samples(), snapshot.readings());
            samples.extend(&own);
            renderer.render(&samples, &mut text, after_line);
        }
        if let Some(compat) = compat {
            dcgm::render(compat, shared, snapshot, &mut text);
        }
        text
    }
}

fn accepts_gzip(request: &HeaderMap) -> bool {
    let lists = request.get_all(ACCEPT_ENCODING).iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|coding| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, ""));
        let refused =
            weight.split_once('=').is_some_and(|(_, weight)| weight.trim().parse() == Ok(0.0_f32));
        name.trim().eq_ignore_ascii_case("gzip") && !refused
    })
}
