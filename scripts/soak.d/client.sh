# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# One part of the soak, as the client guest runs it.
set -eu

read -r SOAK_SEED SOAK_RECONNECTS <plan
export SOAK_SEED SOAK_RECONNECTS
bash ./soak.sh

# What only the module still points to becomes a leak that kmemleak can see.
[[ $CLIENT == c ]] || rmmod xprtrdma_rust
