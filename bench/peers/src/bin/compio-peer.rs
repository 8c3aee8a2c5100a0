//! Echo on compio's io_uring driver.

use std::io;

use bench_common::{READ_SIZE, listen};
use compio::BufResult;
use compio::driver::ProactorBuilder;
use compio::io::{AsyncRead, AsyncWriteExt};
use compio::net::{TcpListener, TcpStream};
use compio::runtime::{Runtime, spawn};

fn main() -> io::Result<()> {
    let mut proactor = ProactorBuilder::new();
    proactor.capacity(4096).coop_taskrun(true).taskrun_flag(true);
    Runtime::builder().with_proactor(proactor).build()?.block_on(async {
        let listener = TcpListener::from_std(listen()?)?;
        loop {
            spawn(echo(listener.accept().await?.0)).detach();
        }
    })
}

async fn echo(mut stream: TcpStream) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(READ_SIZE);
    loop {
        let BufResult(read, filled) = stream.read(buffer).await;
        if read? == 0 {
            return Ok(());
        }
        let BufResult(written, emptied) = stream.write_all(filled).await;
        written?;
        buffer = emptied;
        buffer.clear();
    }
}
