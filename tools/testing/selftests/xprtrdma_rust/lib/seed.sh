# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Choices that a seed in RANDOM fixes.

# roll LOW HIGH: sets REPLY to the seed's next number. Subshells must not call it.
roll() {
	REPLY=$(($1 + RANDOM % ($2 - $1 + 1)))
}
