//! Writes uploads to temporary files on the pool, in little memory and no faster than the disk.
//!
//! ```sh
//! cargo run --features http --example http_upload
//! curl --upload-file Cargo.toml localhost:8080
//! ```

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use spheromak::http::{Exchange, Http, Intake, Request, Response, Service};
use spheromak::{Result, Server};

#[derive(Default)]
struct Store {
    file: Option<Arc<File>>,
}

impl Service for Store {
    fn on_head(&mut self, request: Request, _: &mut Exchange) -> Result<Intake> {
        if request.method() != "PUT" {
            return Ok(Intake::Refuse(Response::plain(405).header("Allow", "PUT")));
        }
        self.file = Some(Arc::new(tempfile::tempfile()?));
        Ok(Intake::Stream)
    }

    fn on_body(&mut self, data: &[u8], _last: bool, cx: &mut Exchange) -> Result<()> {
        if let Some(mut file) = self.file.clone() {
            let data = data.to_vec();
            cx.offload(move || Ok(file.write_all(&data)?));
        }
        Ok(())
    }

    fn respond<'a>(&'a mut self, _: Request<'a>, _: &mut Exchange) -> Result<Response<'a>> {
        let Some(file) = self.file.take() else {
            return Ok(Response::ok().text("PUT a file here.\n"));
        };
        Ok(Response::offload(move || {
            Ok(Response::ok().text(format!("Wrote {} bytes.\n", file.metadata()?.len())))
        }))
    }
}

fn main() -> io::Result<()> {
    Server::new().listen("127.0.0.1:8080", || Http::new(Store::default())).run()
}
