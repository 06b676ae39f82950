/* Stands in for nvidia-uvm. It depends on the nvidia module, and takes whichever major number is free. */
#include <linux/fs.h>
#include <linux/module.h>

extern void nvidia_hold(void);

static const struct file_operations operations = { .owner = THIS_MODULE };
static int major;

static int __init uvm_init(void)
{
	nvidia_hold();
	major = register_chrdev(0, "nvidia-uvm", &operations);
	return major < 0 ? major : 0;
}

static void __exit uvm_exit(void)
{
	unregister_chrdev(major, "nvidia-uvm");
}

module_init(uvm_init);
module_exit(uvm_exit);
MODULE_LICENSE("Dual MIT/GPL");
MODULE_VERSION(DRIVER_VERSION);
