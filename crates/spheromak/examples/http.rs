//! Routes, a count that is spread over the loops, a blocking job and a streamed body.
//!
//! ```sh
//! cargo run --features http --example http
//! curl localhost:8080/hello/you localhost:8080/visits localhost:8080/slow localhost:8080/count/5
//! ```

use std::time::Duration;
use std::{io, thread};

use spheromak::http::{Http, Response, Router};
use spheromak::{AskError, Server};

fn main() -> io::Result<()> {
    let router = Router::<u64>::new()
        .get("/hello/{name}", |request, _| {
            let name = request.param("name").unwrap_or_default();
            Ok(Response::ok().text(format!("Hello, {name}!\n")))
        })
        .get("/visits", |_, cx| {
            *cx.state() += 1;
            Ok(cx.ask_loops(
                |cx| *cx.state(),
                |counts| {
                    let total = counts.into_iter().sum::<Result<u64, AskError>>()?;
                    Ok(Response::ok().text(format!("{total} on all loops\n")))
                },
            ))
        })
        .get("/slow", |_, _| {
            Ok(Response::offload(|| {
                thread::sleep(Duration::from_secs(1));
                Ok(Response::ok().text("Nobody else had to wait.\n"))
            }))
        })
        .get("/count/{last}", |request, _| {
            let Ok(last) = request.param("last").unwrap_or_default().parse::<u64>() else {
                return Ok(Response::plain(404));
            };
            Ok(Response::ok()
                .stream((1..=last).map(|number| io::Result::Ok(format!("{number}\n")))))
        });
    Server::with_state(|_| 0).listen("127.0.0.1:8080", move || Http::new(router.clone())).run()
}
