//! HTTP hello on ntex's own runtime: one worker, and the bare HTTP/1 service with no router.

use std::io;

use bench_common::{HELLO, HELLO_TYPE, READ_SIZE, listen};
use ntex::SharedCfg;
use ntex::http::header::{CONTENT_TYPE, HeaderValue};
use ntex::http::{HttpService, HttpServiceConfig, KeepAlive, Request, Response, StatusCode};
use ntex::io::IoConfig;
use ntex::time::Seconds;

#[ntex::main]
async fn main() -> io::Result<()> {
    let buffers =
        IoConfig::new().set_read_buf(READ_SIZE, 2048, 128).set_write_buf(READ_SIZE, 2048, 128);
    let no_timers =
        HttpServiceConfig::new().set_keepalive(KeepAlive::Os).set_client_timeout(Seconds::ZERO);
    ntex::server::build()
        .listen("hello", listen()?, async |_| HttpService::h1(hello))?
        .config("hello", SharedCfg::new("hello").add(buffers).add(no_timers))
        .workers(1)
        .run()
        .await
}

async fn hello(request: Request) -> io::Result<Response> {
    if request.path() != "/" {
        return Ok(Response::new(StatusCode::NOT_FOUND));
    }
    let mut response = Response::with_body(StatusCode::OK, HELLO.into());
    response.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static(HELLO_TYPE) });
    Ok(response)
}
