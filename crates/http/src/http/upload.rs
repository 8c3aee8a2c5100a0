//! A request whose body is arriving.

use std::mem;
use std::time::Duration;

use spheromak_core::Result;

use super::flow::{Cx, Flow};
use super::request::Terms;
use super::response::Content;
use super::wire::{CONTINUE, Envelope};
use super::{Http, Intake, OwnedRequest, Refusal, Request, Response};

pub struct Upload {
    request: OwnedRequest,
    terms: Terms,
    mode: Mode,
    /// How much more of the body is allowed.
    room: u64,
    /// A whole body that came with its head, and waits for work that `on_head` began.
    early: Vec<u8>,
    is_complete: bool,
}

enum Mode {
    Collect,
    Stream,
    /// A transformed response waits until the input at hand has been seen. If that is malformed,
    /// the client can still be told; if it ends the request, the response gets a length.
    Staged(Response<'static>, Vec<u8>),
    Transform(Envelope),
}

impl Upload {
    pub fn begun_response(&self) -> Option<Envelope> {
        match self.mode {
            Mode::Transform(envelope) => Some(envelope),
            _ => None,
        }
    }
}

impl<S: 'static> Http<S> {
    /// Starts on a request that has a body. `whole` is that body, if it is all here.
    #[inline(never)]
    pub(super) fn begin_upload(
        &mut self,
        cx: &mut Cx<S>,
        request: Request<'_>,
        whole: Option<&[u8]>,
    ) -> Result<()> {
        let head = Request { body: &[], ..request };
        let (terms, limits) = (head.terms, self.limits);
        let (service, mut exchange) = self.split(cx);
        let (mode, room) = match service.on_head(head, &mut exchange)? {
            Intake::Collect => (Mode::Collect, limits.max_body as u64),
            Intake::CollectUpTo(bytes) => (Mode::Collect, bytes.min(limits.max_body) as u64),
            Intake::Stream => (Mode::Stream, limits.max_streamed_body),
            Intake::Transform(mut response) => {
                if response.has_content() {
                    response.content = Content::Borrowed(&[]);
                    cx.report_ignored(format_args!(
                        "the body of an Intake::Transform was dropped; use Exchange::write"
                    ));
                }
                (Mode::Staged(response, Vec::new()), limits.max_streamed_body)
            }
            Intake::Refuse(mut response) => {
                return self.flow.send(cx, &mut response, Terms { keep_alive: false, ..terms });
            }
        };
        if head.length.is_some_and(|length| length > room) {
            return Err(Refusal::BODY_TOO_LARGE.into());
        }
        if whole.is_some() && matches!(mode, Mode::Collect) && !self.flow.is_held() {
            return self.respond(cx, request);
        }
        let (request, early) = (head.to_owned_request(), Vec::new());
        let is_held = self.flow.is_held();
        let upload = Upload { request, terms, mode, room, early, is_complete: false };
        let upload = self.flow.upload.insert(Box::new(upload));
        match whole {
            Some(body) if is_held => upload.early = body.to_vec(),
            Some(body) => self.continue_upload(cx, body, true)?,
            None if terms.expects_continue => cx.write(CONTINUE),
            None => {}
        }
        Ok(())
    }

    pub(super) fn continue_upload(
        &mut self,
        cx: &mut Cx<S>,
        data: &[u8],
        last: bool,
    ) -> Result<()> {
        let Some(upload) = &mut self.flow.upload else {
            return Ok(());
        };
        upload.room = upload.room.checked_sub(data.len() as u64).ok_or(Refusal::BODY_TOO_LARGE)?;
        upload.is_complete = last;
        if let Mode::Collect = upload.mode {
            upload.request.body.extend_from_slice(data);
        } else {
            let (service, mut exchange) = self.split(cx);
            service.on_body(data, last, &mut exchange)?;
        }
        self.settle_upload(cx)
    }

    /// Answers the request, if all of it has arrived and the service is ready.
    pub(super) fn settle_upload(&mut self, cx: &mut Cx<S>) -> Result<()> {
        if self.flow.is_held() {
            return Ok(());
        }
        if let Some(upload) = self.flow.upload.as_mut().filter(|upload| !upload.early.is_empty()) {
            let body = mem::take(&mut upload.early);
            return self.continue_upload(cx, &body, true);
        }
        if let Some(upload) = self.flow.upload.as_ref().filter(|upload| upload.is_complete)
            && let Mode::Transform(envelope) = upload.mode
        {
            cx.write_with(|out| envelope.write_end(out))?;
        }
        let Some(upload) = self.flow.upload.take_if(|upload| upload.is_complete) else {
            return Ok(());
        };
        match upload.mode {
            Mode::Collect | Mode::Stream => self.respond(cx, upload.request.as_request()),
            Mode::Staged(response, body) => {
                self.flow.send(cx, &mut response.body(body), upload.terms)
            }
            Mode::Transform(envelope) => {
                cx.read_ahead(0);
                envelope.close_if_last(cx);
                Ok(())
            }
        }
    }

    /// Begins a staged response, whose request goes on.
    fn unstage(&mut self, cx: &mut Cx<S>) -> Result<()> {
        let Some(upload) = self.flow.upload.as_deref() else {
            return Ok(());
        };
        let Mode::Staged(response, body) = &upload.mode else {
            return Ok(());
        };
        if body.is_empty() {
            return Ok(());
        }
        let mut envelope = self.flow.envelope(response, None, upload.terms)?;
        let mut first_piece = Vec::new();
        envelope.write_piece(body, &mut first_piece)?;
        // Browsers and many libraries send all of a request before they read.
        cx.read_ahead(self.limits.max_body);
        envelope.write(cx, response, &first_piece);
        if let Some(upload) = &mut self.flow.upload {
            upload.mode = Mode::Transform(envelope);
        }
        Ok(())
    }
}

impl Flow {
    pub fn write_transformed<S: 'static>(&mut self, cx: &mut Cx<S>, bytes: &[u8]) -> Result<()> {
        match self.upload.as_mut().map(|upload| (&mut upload.mode, upload.is_complete)) {
            Some((Mode::Staged(_, body), is_complete)) => {
                if body.is_empty() && !bytes.is_empty() && !is_complete {
                    cx.after(Duration::ZERO, |http, cx| {
                        if let Err(error) = http.unstage(cx) {
                            http.flow.fail(cx, error);
                        }
                    });
                }
                body.extend_from_slice(bytes);
                Ok(())
            }
            Some((Mode::Transform(envelope), _)) => {
                cx.write_with(|out| envelope.write_piece(bytes, out))
            }
            _ => Err("Exchange::write needs an Intake::Transform".into()),
        }
    }
}
