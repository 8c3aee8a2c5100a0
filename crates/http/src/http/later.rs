//! A response that is given after its handler has returned.

use std::mem;
use std::sync::{Arc, Mutex, PoisonError};

use spheromak_core::Result;

use super::Response;

type Outcome = Result<Response<'static>>;

/// Whichever side comes first leaves its half here for the other.
#[derive(Default)]
enum Meeting {
    #[default]
    Empty,
    Answered(Box<Outcome>),
    Awaited(Box<dyn FnOnce(Outcome) + Send>),
}

/// The right to answer one request, from [`Response::later`]. If it is dropped, the client gets 500.
pub struct Responder(Option<Arc<Mutex<Meeting>>>);

/// The connection's side of a [`Responder`].
pub struct Promise(Arc<Mutex<Meeting>>);

pub fn pair() -> (Responder, Promise) {
    let meeting = Arc::default();
    (Responder(Some(Arc::clone(&meeting))), Promise(meeting))
}

impl Responder {
    /// Answers the request. If the client has left, the response is dropped.
    pub fn send(mut self, response: Response<'static>) {
        self.settle(|| Ok(response));
    }

    fn settle(&mut self, outcome: impl FnOnce() -> Outcome) {
        let Some(meeting) = self.0.take() else { return };
        let mut meeting = meeting.lock().unwrap_or_else(PoisonError::into_inner);
        match mem::take(&mut *meeting) {
            Meeting::Awaited(deliver) => deliver(outcome()),
            _ => *meeting = Meeting::Answered(Box::new(outcome())),
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.settle(|| Err("a Responder was dropped without a response".into()));
    }
}

impl Promise {
    /// Calls `deliver` once, on whichever thread has the outcome.
    pub fn then(self, deliver: impl FnOnce(Outcome) + Send + 'static) {
        let mut meeting = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match mem::take(&mut *meeting) {
            Meeting::Answered(outcome) => deliver(*outcome),
            _ => *meeting = Meeting::Awaited(Box::new(deliver)),
        }
    }
}
