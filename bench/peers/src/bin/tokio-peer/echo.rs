//! Echo on tokio.

use std::io;

use bench_common::{ANY_PORT, READ_SIZE, announce};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

pub async fn stream(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(READ_SIZE);
    while stream.read_buf(&mut buffer).await? > 0 {
        stream.write_all(&buffer).await?;
        stream.flush().await?;
        buffer.clear();
    }
    Ok(())
}

/// Takes each message to the blocking pool and back.
pub async fn through_pool(mut stream: TcpStream) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(READ_SIZE);
    while stream.read_buf(&mut buffer).await? > 0 {
        buffer = tokio::task::spawn_blocking(move || buffer).await?;
        stream.write_all(&buffer).await?;
        buffer.clear();
    }
    Ok(())
}

pub async fn datagrams() -> io::Result<()> {
    let socket = UdpSocket::bind(ANY_PORT).await?;
    announce(socket.local_addr()?);
    let mut buffer = vec![0; READ_SIZE];
    loop {
        let (length, sender) = socket.recv_from(&mut buffer).await?;
        socket.send_to(&buffer[..length], sender).await?;
    }
}
