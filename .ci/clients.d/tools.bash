# Where .ci/install puts what it fetches, and the paths that find it there.
TOOLS=$(realpath -m "${SPHEROMAK_TOOLS:-$(dirname "${BASH_SOURCE[0]}")/../../.tools}")
export PATH="$TOOLS/bin:$PATH:/usr/sbin"
export NODE_PATH="$TOOLS/node/node_modules"
# The Python that has the packages from `pip_package`.
PYTHON="$TOOLS/python/bin/python"
