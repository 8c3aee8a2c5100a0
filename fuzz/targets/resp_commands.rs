//! What clients send to a Redis-compatible server: arrays and inline commands.
#![no_main]

use spheromak::resp::{Command, Commands};
use spheromak_fuzz::Case;

fn words(command: Command<'_>) -> Vec<Vec<u8>> {
    [command.name()].into_iter().chain(command.arguments()).map(Vec::from).collect()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let case = Case::new(input);
    case.compare_codec(
        || Commands::with_limit(case.limit()),
        |command| {
            let copied = words(command.to_owned_command().as_command());
            assert_eq!(copied.len(), command.arguments().len() + 1);
            assert_eq!(copied, words(command));
            copied
        },
    );
});
