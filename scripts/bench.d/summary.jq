# SPDX-License-Identifier: GPL-2.0
#
# Turns the benchmark's samples into medians, spreads and ratios.

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

def summarize: { median: median, min: min, max: max, samples: . };

# Instruction counts come from the part that counts them, and elapsed time from the one that does not.
def figures_of_part: {
	cost: ["cpu_ns", "switches", "work_requests", "mrs", "local_invalidations", "in_flight", "memory_kib"],
	probes: ["cpu_ns"],
	speed: ["completions", "per_second", "p50_us", "p99_us"],
	failover: ["answer_ms", "stall_ms"],
	links: ["kib_per_second"],
}[.];

def case: { setup, nconnect, work, bytes, depth };

[
	[
		.[] | . as $sample | .parts | splits(" ") | select(. != "") | figures_of_part[]
		| select($sample[.] != null)
		| { case: ($sample | case), figure: ., client: $sample.client, value: $sample[.] }
	]
	| group_by(.case | [.setup, .nconnect, .bytes, .work, .depth])[]
	| .[0].case + {
		figures: (group_by(.figure) | map({
			key: .[0].figure,
			value: (group_by(.client)
				| map({ key: .[0].client, value: (map(.value) | summarize) }) | from_entries
				| .ratio = if .c.median > 0 and .rust then .rust.median / .c.median else null end),
		}) | from_entries),
	}
] as $cases
| {
	geometric_means: ([
		$cases[] | select(.depth) | .setup as $setup | .figures | to_entries[]
		| select(.value.ratio > 0) | { $setup, key, log: (.value.ratio | log) }
	] | group_by(.setup) | map({
		key: .[0].setup,
		value: (group_by(.key) | map({ key: .[0].key, value: (map(.log) | add / length | exp) })
			| from_entries),
	}) | from_entries),
	cases: $cases,
}
