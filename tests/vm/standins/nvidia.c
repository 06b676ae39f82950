/*
 * Stands in for NVIDIA's module. It has a version, binds to the GPU, and cannot be unloaded while /dev/nvidia0 is open.
 * `echo 79 >/sys/module/nvidia/parameters/xid` makes it log that Xid, in the driver's format.
 */
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/pci.h>

#define NVIDIA_MAJOR 195

static struct pci_dev *gpu;

static int probe(struct pci_dev *device, const struct pci_device_id *id)
{
	gpu = device;
	return 0;
}

static int log_xid(const char *value, const struct kernel_param *parameter)
{
	unsigned int code;

	if (!gpu)
		return -ENODEV;
	if (kstrtouint(value, 10, &code))
		return -EINVAL;
	pr_warn("NVRM: Xid (PCI:%04x:%02x:%02x): %u, pid=%d, name=%s, logged on request\n", pci_domain_nr(gpu->bus),
		gpu->bus->number, PCI_SLOT(gpu->devfn), code, current->pid, current->comm);
	return 0;
}
module_param_call(xid, log_xid, NULL, NULL, 0200);

/* nvidia-uvm calls this, so the kernel enforces the real order of unloading. */
void nvidia_hold(void)
{
}
EXPORT_SYMBOL(nvidia_hold);

static const struct pci_device_id devices[] = { { PCI_DEVICE(PCI_VENDOR_ID_NVIDIA, PCI_ANY_ID) }, {} };
static struct pci_driver driver = { .name = "nvidia", .id_table = devices, .probe = probe };
static const struct file_operations operations = { .owner = THIS_MODULE };

static int __init nvidia_init(void)
{
	int error = register_chrdev(NVIDIA_MAJOR, "nvidia", &operations);

	if (error)
		return error;
	return pci_register_driver(&driver);
}

static void __exit nvidia_exit(void)
{
	pci_unregister_driver(&driver);
	unregister_chrdev(NVIDIA_MAJOR, "nvidia");
}

module_init(nvidia_init);
module_exit(nvidia_exit);
MODULE_LICENSE("Dual MIT/GPL");
MODULE_VERSION(DRIVER_VERSION);
