//! `spheromak echo`: sends back what it gets.

use spheromak::codec::Raw;
use spheromak::{Context, Handler, Result, Server};

use crate::options::Options;

#[derive(clap::Args)]
pub struct Args {
    /// Turn ASCII letters to upper case
    #[arg(long)]
    upper: bool,
}

pub fn run(args: Args, options: &Options) -> Result<()> {
    let (server, listener) =
        (Server::with_state(move |_| Mode { upper: args.upper }), options.listener(7000)?);
    options.run(if options.has_workers() {
        server.listen(listener, || PooledEcho)
    } else {
        server.listen(listener, || Echo)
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

struct PooledEcho;

impl Handler<Mode> for PooledEcho {
    type Codec = Raw;

    fn on_message(&mut self, cx: &mut Context<Self, Mode>, bytes: &mut [u8]) -> Result<()> {
        let (mode, request) = (*cx.state(), bytes.to_vec());
        cx.offload(move || mode.apply(request), |_, cx, reply| cx.write(reply));
        Ok(())
    }
}
