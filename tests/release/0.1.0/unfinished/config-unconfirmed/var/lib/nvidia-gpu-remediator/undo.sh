# Repair 000001 of nvidia-gpu-remediator removes this file when it is done.
mv -f /var/lib/nvidia-gpu-remediator/undo.sh /var/lib/nvidia-gpu-remediator/undo.fired || exit 0
mv -f '/etc/containerd/.config.toml.old~' /etc/containerd/config.toml
rm -f '/etc/containerd/.config.toml.old~'
systemctl reset-failed containerd.service
systemctl restart containerd.service
rm -f /etc/systemd/system/timers.target.wants/nvidia-gpu-remediator-undo.timer /etc/systemd/system/nvidia-gpu-remediator-undo.timer /etc/systemd/system/nvidia-gpu-remediator-undo.service
