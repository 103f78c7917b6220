# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Keeps the driver's modules from importing each other in a circle.

# Prints "IMPORTER IMPORTED" for the modules at the top of the driver's crate.
# shellcheck disable=SC2016 # perl's variables
driver_imports() {
	(cd "$PROJECT/rust/xprtrdma" && find . -name '*.rs' -print0 | xargs -0 perl -0777 -ne '
		my ($from) = $ARGV =~ m|^\./(\w+)|;
		s|//.*||g;
		while (/\bcrate::(\w+|(\{(?:[^{}]|(?2))*\}))/g) {
			my $list = $1 =~ s/^\{|\}$//gr =~ s/(\{(?:[^{}]|(?1))*\})//gr;
			print "$from $1\n" while $list =~ /(?:^|,)\s*(\w+)/g;
		}')
}

# A transport and its connection refer to each other, so they count as one. tsort fails on a circle.
check_layers() {
	driver_imports | sed -E 's/\bconnection\b/xprt/g' | tsort | grep -x transport
}
