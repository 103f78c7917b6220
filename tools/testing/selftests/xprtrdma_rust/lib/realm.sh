# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A Kerberos realm: MIT's KDC and nfsd's GSS daemons in the server, and rpc.gssd in the client.

KRB5_CONF="[libdefaults]
	default_realm = LAB.TEST
	dns_canonicalize_hostname = false
	dns_lookup_kdc = false
	dns_lookup_realm = false
	qualify_shortname = \"\"
[realms]
	LAB.TEST = {
		kdc = $SERVER
	}"
# Without a domain, the ID mapper would look for one in DNS.
IDMAPD_CONF="[General]
Domain = lab.test
[Mapping]
Nobody-Group = nogroup"

start_realm() {
	echo "$KRB5_CONF" >/etc/krb5.conf
	echo "$IDMAPD_CONF" >/etc/idmapd.conf
	on_server "set -e
		echo '$KRB5_CONF' >/etc/krb5.conf
		echo '$IDMAPD_CONF' >/etc/idmapd.conf
		mkdir -p /etc/krb5kdc /var/lib/krb5kdc
		: >/etc/krb5kdc/kdc.conf
		kdb5_util create -s -P $SRANDOM$SRANDOM >/dev/null
		printf '%s\n' 'addprinc -randkey nfs/'{server,client} 'ktadd nfs/server' \
			'ktadd -k /tmp/client.keytab nfs/client' | kadmin.local &>/tmp/kadmin.log
		modprobe rpcsec_gss_krb5
		for daemon in 'krb5kdc -n' 'rpc.svcgssd -f' 'rpc.idmapd -f -S'; do
			\$daemon &>>/tmp/realm.log &
			echo \$! >>/tmp/realm.pids
		done
		cp /etc/exports /tmp/exports
		sed -i 's/(/(sec=sys:krb5:krb5i:krb5p,/' /etc/exports
		exportfs -r
		until kinit -k -c MEMORY: nfs/server 2>/dev/null; do sleep 0.2; done
		cat /tmp/client.keytab" >/etc/krb5.keytab || return
	rpc.gssd -f &
	GSSD=$!
	choose_new_pipes
}

# gssd looks for the kernel's new pipe and then for its old one. If a mount makes both in between,
# it takes the old one, which means DES. The kernel refuses old pipes while a new one is open, so a
# TCP mount holds one, which gssd first sees when both exist.
choose_new_pipes() {
	timeout 60 sh -c "until ls -l /proc/$GSSD/fd | grep -q clntXX/gssd; do sleep 0.2; done" || return
	kill -STOP "$GSSD"
	mount --mkdir -t nfs -o vers=3,tcp,sec=krb5 "server:$EXPORT" /mnt/realm &
	timeout 60 sh -c 'until ls /run/rpc_pipefs/nfs/clnt*/krb5; do sleep 0.2; done' &>/dev/null
	kill -CONT "$GSSD"
	wait $!
}

stop_realm() {
	umount /mnt/realm
	kill "$GSSD"
	wait "$GSSD"
	rm /etc/krb5.keytab
	on_server "kill \$(</tmp/realm.pids) && cp /tmp/exports /etc/exports && exportfs -r &&
		rm /tmp/realm.pids /tmp/client.keytab /etc/krb5.keytab /var/lib/krb5kdc/*"
}
