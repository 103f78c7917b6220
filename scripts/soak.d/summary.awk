# SPDX-License-Identifier: GPL-2.0
#
# Adds up the output of the multipath soak.

/^# [0-9]+\. / { faults++ }
/^# +NFS [0-9.]+: / { operations += $4; repeats += $6 }
/^# reconnects in this round: / { reconnects += $NF }

END {
	printf "%d reconnects; faults: %d, operations: %d, repeated: %d\n", reconnects, faults,
		operations, repeats
}
