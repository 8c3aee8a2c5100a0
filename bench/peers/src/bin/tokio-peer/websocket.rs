//! WebSocket echo on fastwebsockets.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bench_common::READ_SIZE;
use fastwebsockets::{Frame, OpCode, Role, WebSocket, WebSocketError, upgrade};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, BufReader, BufWriter, ReadBuf};
use tokio::net::TcpStream;

/// The library as it comes: one write for each frame.
pub async fn frame_by_frame(stream: TcpStream) -> io::Result<()> {
    echo(handshake(stream).await?).await.map_err(io::Error::other)
}

/// The library over buffers, so that the frames of one read leave in one write.
pub async fn batched(stream: TcpStream) -> io::Result<()> {
    let writer = BufWriter::with_capacity(READ_SIZE, handshake(stream).await?);
    let stream = BufReader::with_capacity(READ_SIZE, FlushBeforeRead(writer));
    echo(stream).await.map_err(io::Error::other)
}

/// Answers the upgrade request and takes the bare socket back from hyper.
async fn handshake(stream: TcpStream) -> io::Result<TcpStream> {
    let service = service_fn(|request| async { upgrade::upgrade(request).map(|(reply, _)| reply) });
    let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    let parts = connection.without_shutdown().await.map_err(io::Error::other)?;
    Ok(parts.io.into_inner())
}

async fn echo(stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<(), WebSocketError> {
    let mut socket = WebSocket::after_handshake(stream, Role::Server);
    loop {
        let frame = socket.read_frame().await?;
        match frame.opcode {
            OpCode::Close => return Ok(()),
            OpCode::Text | OpCode::Binary | OpCode::Continuation => {
                socket.write_frame(Frame::new(frame.fin, frame.opcode, None, frame.payload)).await?
            }
            OpCode::Ping | OpCode::Pong => {}
        }
    }
}

struct FlushBeforeRead(BufWriter<TcpStream>);

impl AsyncRead for FlushBeforeRead {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.0).poll_flush(cx))?;
        Pin::new(&mut self.0).poll_read(cx, into)
    }
}

impl AsyncWrite for FlushBeforeRead {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
