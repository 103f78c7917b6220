# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash

# Lists the files under rust/, without what a build has left there.
module_sources() {
	(cd "$PROJECT" && find rust -name generated.rs -o \
		\( -name '*.rs' -o -name '*.[ch]' -o -name parameters \) -print | sort)
}
