/* Makes qemu's "edu" teaching device read as a Tesla T4 in the real /sys/bus/pci. */
#include <linux/module.h>
#include <linux/pci.h>

#define QEMU_VENDOR 0x1234
#define QEMU_EDU 0x11e8
#define TESLA_T4 0x1eb8

static int __init disguise_init(void)
{
	struct pci_dev *device = NULL;

	while ((device = pci_get_device(QEMU_VENDOR, QEMU_EDU, device))) {
		device->vendor = PCI_VENDOR_ID_NVIDIA;
		device->device = TESLA_T4;
		device->class = PCI_CLASS_DISPLAY_3D << 8;
	}
	return 0;
}

module_init(disguise_init);
MODULE_LICENSE("Dual MIT/GPL");
