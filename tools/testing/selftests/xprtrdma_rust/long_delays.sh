#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Packets that arrive a minute late undo nothing, on any NFS version.
# labs: waits
# slow: each case waits for a minute
source "$(dirname "$0")/lib.sh"
source "$LIB/links.sh"
source "$LIB/outages.sh"
source "$LIB/paths.sh"
source "$LIB/late_copies.sh"

for_versions "a path holds packets for 60 s" late_copies 60
run_cases
