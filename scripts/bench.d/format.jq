# SPDX-License-Identifier: GPL-2.0
#
# What table.jq and profile.jq share.

def fixed($digits):
	if . == null then "-"
	elif $digits == 0 then round | tostring
	else (. * pow(10; $digits) | round | tostring) as $text
		| ("0" * ([$digits + 1 - ($text | length), 0] | max) + $text)
		| .[:-$digits] + "." + .[-$digits:]
	end;
def right($width): " " * ([$width - length, 1] | max) + .;
def left($width): . + " " * ([$width - length, 0] | max);

def size: if . >= 1048576 then " \(. / 1048576)M" elif . > 0 then " \(. / 1024)K" else "" end;
def name: if .depth then "\(.work)\(.bytes | size) q\(.depth) n\(.nconnect)" else .work end;
