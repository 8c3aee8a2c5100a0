# Headless Chromium and telnet in one room of `spheromak chat`.
#
# CHAT_SCREENSHOT names a file to save a picture of the page in.
source "$(dirname "$0")/lib.bash"
need chromium node telnet

CHROMIUM=$(command -v chromium) timeout 2m node "$(dirname "$0")/chat.cjs"
