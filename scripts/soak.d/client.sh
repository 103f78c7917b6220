# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# One part of the soak, as the client guest runs it.
set -eu

set -a
# shellcheck source=/dev/null
source ./plan
set +a
bash "./$SOAK_TEST"

# What only the module still points to becomes a leak that kmemleak can see.
[[ $CLIENT == c ]] || rmmod xprtrdma_rust
