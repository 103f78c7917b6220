# SPDX-License-Identifier: GPL-2.0
#
# Prints what summary.jq makes as a table. A cell is the median and, in brackets, the range of the
# samples as a share of it.

def spread: if .median > 0 then "(\((.max - .min) / .median * 100 | round)%)" else "" end;
def cell($digits): if . == null then "-" else "\(.median | fixed($digits)) \(spread)" end;

def titles: [
	["instructions", 0, "instructions per operation, on the whole client"],
	["module_instructions", 0, "instructions per operation in the module's own code"],
	["string_steps", 0, "instructions per operation that are steps of rep movs or rep stos"],
	["without_strings", 0, "instructions per operation without those steps"],
	["locks", 1, "locks that the module's own code takes per operation"],
	["doorbells", 2, "doorbells per operation"],
	["interrupts", 2, "completion interrupts per operation"],
	["cpu_ns", 0, "CPU ns of tasks per operation (instructions in the lab)"],
	["switches", 1, "context switches per operation"],
	["completions", 2, "completions per operation"],
	["work_requests", 1, "work requests per operation"],
	["mrs", 1, "MRs per operation"],
	["local_invalidations", 1, "local invalidations per operation"],
	["in_flight", 0, "calls in flight"],
	["per_second", 1, "operations per second"],
	["p50_us", 0, "median latency, us"],
	["p99_us", 0, "99th percentile latency, us"],
	["memory_kib", 0, "kernel memory per connection, KiB"],
	["answer_ms", 0, "ms to the first answer after a crashed server is back"],
	["stall_ms", 0, "longest I/O, ms, while one of two links is dead for 20 s"],
	["kib_per_second", 0, "KiB/s of reads over shaped links, without nconnect"]
];

def row($setup; $name; $cells):
	($setup | left(19)) + ($name | left(24)) + ($cells | map(right(17)) | add);

. as $all
| row("Setup"; "Case (depth, nconnect)"; ["C", "Rust", "Rust/C", "TCP"]),
(
	titles[] as [$figure, $digits, $title]
	| [$all.cases[] | select(.figures[$figure])] | select(length > 0)
	| "", "# \($title)",
	(.[] | .figures[$figure] as $f | row(.setup // ""; name;
		[($f.c, $f.rust | cell($digits)), ($f.ratio | fixed(3)), ($f.tcp | cell($digits))])),
	($all.geometric_means | to_entries[] | select(.value[$figure])
		| row(.key; "geometric mean"; ["", "", (.value[$figure] | fixed(3))]))
),
(
	[$all.worst_ratios | to_entries[] | select(.value.instructions)] | select(length > 0)
	| "", "# instructions, Rust/C",
	(.[] | .value.instructions as $worst
		| (.key | if contains("/") then . else "cost/\(.)" end | left(19))
		+ "geometric mean \($all.geometric_means[.key].instructions | fixed(3)), "
		+ "worst \($worst.ratio | fixed(3)) (\($worst | name))")
)
