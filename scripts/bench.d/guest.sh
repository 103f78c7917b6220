# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs one PART of the benchmark in the lab's client.

cd /lab/src/scripts/bench.d || exit
[[ $PART != failover && $PART != links ]] || exec env PART="$PART" ROUNDS="$ROUNDS" bash "$PART.sh"
# With a delegation, the client would answer by itself.
on_server "echo 0 >/proc/sys/fs/leases-enable" || exit
[[ $PART == speed || $PART == probes ]] || export INSTRUCTION_COUNTS=/lab/run/profile
[[ $PROVIDER != pvrdma ]] || export ADAPTER_REQUESTS=/lab/run/adapter
exec env ROUNDS="$ROUNDS" SETUPS="$SETUPS" CASES="$CASES" TOP_FUNCTIONS="$TOP_FUNCTIONS" SCALE=1 \
	LOAD=/lab/script/load OWN_SERVER=yes bash measure.sh "$PART"
