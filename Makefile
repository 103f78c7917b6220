# SPDX-License-Identifier: GPL-2.0

KDIR ?= /lib/modules/$(shell uname -r)/build
FUZZ_SECONDS ?= 60

.PHONY: modules clean demo check bench fuzz soak

modules clean:
	$(MAKE) -C $(KDIR) M=$(CURDIR) $@

demo:
	scripts/demo

check:
	scripts/check $(TESTS)

bench:
	scripts/bench

soak:
	scripts/soak

fuzz: fuzz-header fuzz-private_data

# The decoders have no unsafe code, so a sanitizer would only cost speed and need a nightly Rust.
fuzz-%:
	cargo fuzz run --fuzz-dir tools/testing/fuzz --sanitizer none $* -- \
		-max_total_time=$(FUZZ_SECONDS) -use_value_profile=1 -print_final_stats=1
