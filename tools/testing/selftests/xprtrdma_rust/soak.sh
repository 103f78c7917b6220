#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# One round of the soak, with every kind of fault. "make soak" runs this file with its own numbers.
# lab: --cpus 1 --links 2
source "$(dirname "$0")/lib.sh"
source "$LIB/hang_ups.sh"
source "$LIB/nfsd.sh"
source "$LIB/outages.sh"
source "$LIB/soak_server.sh"
source "$LIB/victims.sh"
source "$LIB/xprts.sh"
source "$LIB/soak.sh"

: "${SOAK_SEED:=1}" "${SOAK_RECONNECTS:=30}"

add_case "$SOAK_RECONNECTS reconnects with seed $SOAK_SEED" soak "$SOAK_SEED" "$SOAK_RECONNECTS"
run_cases
