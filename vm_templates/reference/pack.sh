#!/bin/sh
# Usage, under fakeroot: pack.sh WORK DISK KERNEL INITRD. Turns WORK/root.tar into a disk and its boot files.
set -eu
PATH=$PATH:/usr/sbin:/sbin
root=$1/root
mkdir "$root"
tar -C "$root" --numeric-owner -xpf "$1/root.tar"
rm "$1/root.tar"
cp "$root"/boot/vmlinuz-* "$3"
cp "$root/boot/trapline-initrd" "$4"
# Each run's writes are thrown away, so a journal would only slow them.
mke2fs -q -t ext4 -O ^has_journal -E root_owner=0:0 -d "$root" "$1/disk.raw" 8G
chmod -R u+w "$root"
rm -rf "$root"
qemu-img convert -f raw -O qcow2 "$1/disk.raw" "$2"
