#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The machine of package.sh removes the package again, without a reboot.
source "$(dirname "$0")/machine.sh"

add_case "removing the package restores the C client" remove_package
run_cases
