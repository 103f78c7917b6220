#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The first boot of the kernel that change-kernel installed.
source "$(dirname "$0")/machine.sh"

add_case "a kernel that came after the package mounts with the Rust client" mounted_at_boot
run_cases
