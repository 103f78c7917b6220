// SPDX-License-Identifier: GPL-2.0
/*
 * Out-of-line forms of the static inlines and macros that the abstractions use.
 * The bindings drop the rust_ext_ prefix.
 */

#include "debugfs.c"
#include "ib.c"
#include "kernel.c"
#include "net.c"
#include "proc.c"
#include "sunrpc.c"
