# SPDX-License-Identifier: GPL-2.0
#
# Prints what summary.jq makes as a table. A cell is the median and, in brackets, the range of the
# samples as a share of it.

def fixed($digits):
	if . == null then "-"
	elif $digits == 0 then round | tostring
	else (. * pow(10; $digits) | round | tostring) as $text
		| ("0" * ([$digits + 1 - ($text | length), 0] | max) + $text)
		| .[:-$digits] + "." + .[-$digits:]
	end;
def right($width): " " * ([$width - length, 1] | max) + .;
def left($width): . + " " * ([$width - length, 0] | max);

def spread: if .median > 0 then "(\((.max - .min) / .median * 100 | round)%)" else "" end;
def cell($digits): if . == null then "-" else "\(.median | fixed($digits)) \(spread)" end;

def size: if . >= 1048576 then " \(. / 1048576)M" elif . > 0 then " \(. / 1024)K" else "" end;
def name: if .depth then "\(.work)\(.bytes | size) q\(.depth) n\(.nconnect)" else .work end;

def titles: [
	["cpu_ns", 0, "CPU ns per operation (instructions in the lab)"],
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
	($setup | left(10)) + ($name | left(22)) + ($cells | map(right(17)) | add);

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
)
