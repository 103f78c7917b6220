# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Sets up NFS-Ganesha.

tar -xf /lab/run/ganesha.tar -C /
mkdir -p /opt/ganesha/var/{lib/nfs,run}/ganesha
mount_export "$EXPORT"
ganesha_start {BELL}<&-
