# SPDX-License-Identifier: GPL-2.0
#
# Input: client, operation, bytes, operations in the sample, instructions, context switches.

# Inserts into the sorted list values[key, 1..].
function insert(key, value,    i) {
	for (i = ++size[key]; i > 1 && values[key, i - 1] > value; i--)
		values[key, i] = values[key, i - 1]
	values[key, i] = value
}

function median(key) {
	return (values[key, int((size[key] + 1) / 2)] + values[key, int(size[key] / 2) + 1]) / 2
}

function spread(key) {
	return 100 * (values[key, size[key]] - values[key, 1]) / median(key)
}

{
	name = $2 ($3 >= 1048576 ? " " $3 / 1048576 " MiB" : $3 ? " " $3 / 1024 " KiB" : "")
	if (!known[name]++)
		names[++count] = name
	insert($1 name, $5 / $4)
	insert($1 name " switches", $6 / $4)
}

END {
	printf "%-12s %-45s %s\n", "", "Instructions (spread: largest less smallest)", "Context switches"
	printf "%-12s %9s %7s %9s %7s %7s %7s %7s\n", "Operation", "C", "spread", "Rust", "spread",
		"Rust/C", "C", "Rust"
	for (i = 1; i <= count; i++) {
		c = "c" names[i]
		rust = "rust" names[i]
		printf "%-12s %9d %6.1f%% %9d %6.1f%% %7.3f %7.1f %7.1f\n", names[i], median(c), spread(c),
			median(rust), spread(rust), median(rust) / median(c), median(c " switches"),
			median(rust " switches")
	}
}
