# Repair 000001 of nvidia-gpu-remediator removes this file when it is done.
mv -f /var/lib/nvidia-gpu-remediator/undo.sh /var/lib/nvidia-gpu-remediator/undo.fired || exit 0
systemctl start nvidia-persistenced.service
systemctl start nvidia-fabricmanager.service
nvidia-smi -pm 1 -i 00000000:3B:00.0
rm -f /etc/systemd/system/timers.target.wants/nvidia-gpu-remediator-undo.timer /etc/systemd/system/nvidia-gpu-remediator-undo.timer /etc/systemd/system/nvidia-gpu-remediator-undo.service
