# SPDX-License-Identifier: GPL-2.0
#
# Prints the dearest functions of each case and client, from the sample with the median cost.

map(select(.functions)) | group_by([.setup, .nconnect, .bytes, .work, .depth, .client])[]
| sort_by(.instructions)[(length - 1) / 2 | floor]
| "# \(.setup), \(name), \(.client): \(.instructions | fixed(0)) instructions per operation",
	"Instructions   Entries  Function",
	(.functions[] | "\(.instructions | fixed(1) | right(12))\(.entries | fixed(2) | right(10))  \(.name)"),
	""
