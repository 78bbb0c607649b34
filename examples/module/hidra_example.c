// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * A kernel module that follows the cluster. It logs each view, takes part in one step of every
 * reconfiguration, and shows the view and the lease in /sys/kernel/hidra_example.
 */

#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/kobject.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <net/net_namespace.h>

#include "hidra_kernel.h"

static unsigned int step = 10;
module_param(step, uint, 0444);
MODULE_PARM_DESC(step, "The step to take part in");

static struct hidra_client *cluster;
static u32 registration;
static struct kobject *folder;

static void recover(struct hidra_client *client, const struct hidra_event *event)
{
	struct hidra_step_complete done = { .registration = event->registration, .view = event->view };

	/* A file system would replay the journals of the nodes in event->left here. */
	pr_info("step %u of view %u, left %#llx\n", event->step, event->view, event->left.words[0]);
	if (hidra_complete_step(client, &done) == -ESTALE)
		pr_info("view %u did not wait\n", event->view);
}

static void on_event(struct hidra_client *client, const struct hidra_event *event, void *context)
{
	if (event->kind == HIDRA_EVENT_VIEW)
		pr_info("view %u, members %#llx\n", event->view, event->members.words[0]);
	else if (event->kind == HIDRA_EVENT_RUN_STEP)
		recover(client, event);
}

static ssize_t view_show(struct kobject *object, struct kobj_attribute *attribute, char *text)
{
	struct hidra_status *status __free(kfree) = kmalloc(sizeof(*status), GFP_KERNEL);
	int length;

	if (!status)
		return -ENOMEM;
	hidra_read_status(cluster, status);
	length = sysfs_emit(text, "%u:", status->view);
	for (u32 i = 0; i < status->member_count; i++)
		length += sysfs_emit_at(text, length, " %u", status->members[i].id);
	return length + sysfs_emit_at(text, length, "\n");
}

static ssize_t may_serve_show(struct kobject *object, struct kobj_attribute *attribute, char *text)
{
	return sysfs_emit(text, "%d\n", hidra_may_serve(cluster));
}

static struct kobj_attribute view = __ATTR_RO(view);
static struct kobj_attribute may_serve = __ATTR_RO(may_serve);
static const struct attribute *files[] = { &view.attr, &may_serve.attr, NULL };

static void example_exit(void)
{
	struct hidra_step_drop drop = { .registration = registration };

	kobject_put(folder);
	hidra_drop_step(cluster, &drop);
	hidra_detach(cluster);
}

static int __init example_init(void)
{
	/* Work that was left undone must not pass for done, so the node would rather leave. */
	struct hidra_step_register request = {
		.step = step,
		.deadline_ms = 30000,
		.flags = HIDRA_STEP_LEAVE_ON_MISS | HIDRA_STEP_LEAVE_ON_DEATH,
	};
	int error;

	cluster = hidra_attach(&init_net, on_event, NULL);
	if (IS_ERR(cluster))
		return PTR_ERR(cluster);
	error = hidra_register_step(cluster, &request);
	if (!error) {
		registration = request.registration;
		folder = kobject_create_and_add(KBUILD_MODNAME, kernel_kobj);
		error = folder ? sysfs_create_files(folder, files) : -ENOMEM;
	}
	if (error)
		example_exit();
	return error;
}

module_init(example_init);
module_exit(example_exit);
MODULE_DESCRIPTION("An example of a module that uses HIDRA");
MODULE_LICENSE("Dual MIT/GPL");
