version: 1
xid:
  13: ignore
  31: contact_support
  43: restart_app
  109: reset_gpu
  119: reboot
sxid:
  12028: reboot
