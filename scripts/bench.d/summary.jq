# SPDX-License-Identifier: GPL-2.0
#
# Turns the benchmark's samples into medians, spreads and ratios.

def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;

def summarize: { median: median, min: min, max: max, samples: . };

def cost: [
	"instructions", "module_instructions", "string_steps", "without_strings", "locks",
	"doorbells", "interrupts", "switches", "work_requests", "mrs", "local_invalidations", "in_flight",
	"memory_kib"
];

# Instruction counts come from the part that counts them, and elapsed time from the one that does not.
def figures_of_part: {
	adapter: (cost + ["cpu_ns"]),
	cost: (cost + ["cpu_ns"]),
	iommu: (cost + ["cpu_ns"]),
	two_cpus: cost,
	probes: ["cpu_ns"],
	speed: ["completions", "per_second", "p50_us", "p99_us"],
	failover: ["answer_ms", "stall_ms"],
	links: ["kib_per_second"],
}[.];

def case: { setup, nconnect, work, bytes, depth };

# The setups on the adapter are named PART/SETUP. Those of the part adapter come first.
def rank: .setup // "" | if startswith("adapter/") then 0 elif contains("/") then 2 else 1 end;

# Applies f to the ratios of each setup and figure.
def over_ratios(f):
	[
		.[] | select(.depth) | case as $case | .figures | to_entries[]
		| select(.value.ratio > 0) | $case + { figure: .key, ratio: .value.ratio }
	]
	| group_by([rank, .setup]) | map({
		key: .[0].setup,
		value: (group_by(.figure) | map({ key: .[0].figure, value: f }) | from_entries),
	}) | from_entries;

[
	[
		# A copy counts as an instruction for each byte, which would hide all else in buffered I/O.
		.[] | if .instructions then .without_strings = .instructions - .string_steps else . end
		| . as $sample | .parts | splits(" ") | select(. != "") | figures_of_part[]
		| select($sample[.] != null)
		| { case: ($sample | case), figure: ., client: $sample.client, value: $sample[.] }
	]
	| group_by(.case | [rank, .setup, .nconnect, .bytes, .work, .depth])[]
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
	geometric_means: ($cases | over_ratios(map(.ratio | log) | add / length | exp)),
	worst_ratios: ($cases | over_ratios(max_by(.ratio) | del(.setup, .figure))),
	cases: $cases,
}
