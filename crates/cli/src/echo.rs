//! `spheromak echo`: sends back what it gets.

use spheromak::codec::Raw;
use spheromak::{Context, Datagram, DatagramHandler, Handler, LoopContext, Result, Server};

use crate::options::Options;

#[derive(clap::Args)]
pub struct Args {
    /// Turn ASCII letters to upper case
    #[arg(long)]
    upper: bool,

    /// Echo UDP datagrams instead of streams
    #[arg(long)]
    udp: bool,
}

const PORT: u16 = 7000;

pub fn run(args: Args, options: &Options) -> Result<()> {
    let server = Server::with_state(move |_| Mode { upper: args.upper });
    options.run(match (args.udp, options.has_workers()) {
        (true, false) => server.udp(options.udp(PORT)?, || Echo),
        (true, true) => server.udp(options.udp(PORT)?, || PooledEcho),
        (false, false) => server.listen(options.listener(PORT)?, || Echo),
        (false, true) => server.listen(options.listener(PORT)?, || PooledEcho),
    })
}

#[derive(Clone, Copy)]
struct Mode {
    upper: bool,
}

impl Mode {
    fn apply<B: AsMut<[u8]>>(self, mut bytes: B) -> B {
        if self.upper {
            bytes.as_mut().make_ascii_uppercase();
        }
        bytes
    }
}

struct Echo;

impl Handler<Mode> for Echo {
    type Codec = Raw;

    fn on_message(&mut self, cx: &mut Context<Self, Mode>, bytes: &mut [u8]) -> Result<()> {
        let reply = cx.state().apply(bytes);
        cx.write(reply);
        Ok(())
    }
}

impl DatagramHandler<Mode> for Echo {
    fn on_datagram(&mut self, cx: &mut LoopContext<Mode>, datagram: Datagram) -> Result<()> {
        let reply = cx.state().apply(datagram.bytes);
        Ok(cx.send_datagram(datagram.socket, datagram.from, reply)?)
    }
}

struct PooledEcho;

impl Handler<Mode> for PooledEcho {
    type Codec = Raw;

    fn on_message(&mut self, cx: &mut Context<Self, Mode>, bytes: &mut [u8]) -> Result<()> {
        let (mode, request) = (*cx.state(), bytes.to_vec());
        cx.offload(move || mode.apply(request), |_, cx, reply| cx.write(reply));
        Ok(())
    }
}

impl DatagramHandler<Mode> for PooledEcho {
    fn on_datagram(&mut self, cx: &mut LoopContext<Mode>, datagram: Datagram) -> Result<()> {
        let Datagram { socket, from, bytes, .. } = datagram;
        let (mode, request) = (*cx.state(), bytes.to_vec());
        // Under overload a datagram may be dropped here as anywhere on its way.
        Ok(cx.offload(
            move || mode.apply(request),
            move |cx, reply| _ = cx.send_datagram(socket, from, reply),
        )?)
    }
}
