// SPDX-License-Identifier: GPL-2.0-only
/*
 * The line between the lab and its agent, which is the only user. A serial line of User-Mode Linux
 * would cost a system call for each byte.
 */

#include <linux/miscdevice.h>
#include <linux/moduleparam.h>
#include <linux/poll.h>
#include <linux/sizes.h>
#include <irq_kern.h>
#include <os.h>

#include "lab.h"

static int fd = -1;
core_param(lab_agent, fd, int, 0);

static DECLARE_WAIT_QUEUE_HEAD(readers);
static char buffer[SZ_64K];

static irqreturn_t on_input(int irq, void *unused)
{
	wake_up(&readers);
	return IRQ_HANDLED;
}

static ssize_t agent_read(struct file *file, char __user *to, size_t size, loff_t *position)
{
	int length;

	if (wait_event_interruptible(readers, lab_is_readable(fd)))
		return -ERESTARTSYS;
	length = os_read_file(fd, buffer, min(size, sizeof(buffer)));
	return length > 0 && copy_to_user(to, buffer, length) ? -EFAULT : length;
}

static ssize_t agent_write(struct file *file, const char __user *from, size_t size, loff_t *position)
{
	int length = min(size, sizeof(buffer));

	if (copy_from_user(buffer, from, length))
		return -EFAULT;
	return lab_write_all(fd, buffer, length) ?: length;
}

static __poll_t agent_poll(struct file *file, poll_table *table)
{
	poll_wait(file, &readers, table);
	return EPOLLOUT | (lab_is_readable(fd) ? EPOLLIN : 0);
}

static const struct file_operations operations = {
	.read = agent_read,
	.write = agent_write,
	.poll = agent_poll,
};

/* It has the name that QEMU's port gets. */
static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "vport0p1",
	.fops = &operations,
};

static int __init agent_init(void)
{
	int irq = um_request_irq(UM_IRQ_ALLOC, fd, IRQ_READ, on_input, 0, "lab-agent", &device);

	return irq < 0 ? irq : misc_register(&device);
}
late_initcall(agent_init);
