#!/bin/sh
# The driver container: it starts its daemon, mounts its own root on the host, and waits.
set -e
version=$DRIVER_VERSION
libraries=/usr/lib/$(uname -m)-linux-gnu
for name in libcuda libnvidia-ml; do
    printf '\177ELF\002' >"$libraries/$name.so.$version"
    ln -sf "$name.so.$version" "$libraries/$name.so.1"
done
install /lab/nvidia-smi /usr/bin/nvidia-smi

# Like the real daemon, it keeps the GPU open for as long as persistence mode is on.
mkdir -p /run/nvidia/lab /run/nvidia/driver
touch /run/nvidia/lab/persistent
cp /bin/sh /usr/bin/nvidia-persistenced
nvidia-persistenced -c 'while :; do
    if [ -e /run/nvidia/lab/persistent ]; then exec 3</dev/nvidia0; else exec 3<&-; fi
    sleep 0.5 3<&-
done' &

trap 'echo "Unmounting NVIDIA driver rootfs..."; umount --lazy --recursive /run/nvidia/driver; kill $!; exit' TERM
mount --make-runbindable /sys
mount --rbind / /run/nvidia/driver
echo "Done, now waiting for signal"
wait
