// SPDX-License-Identifier: GPL-2.0-only
/* A watchdog whose timer is the lab's, so that it also resets a kernel that hangs. */

#include <linux/moduleparam.h>
#include <linux/platform_device.h>
#include <linux/watchdog.h>
#include <os.h>

#include "lab.h"

static bool is_present;
core_param(lab_watchdog, is_present, bool, 0);

static int feed(struct watchdog_device *watchdog)
{
	WRITE_ONCE(lab_controls->reset_at_ns, os_nsecs() + (s64)watchdog->timeout * NSEC_PER_SEC);
	return 0;
}

static int stop(struct watchdog_device *watchdog)
{
	WRITE_ONCE(lab_controls->reset_at_ns, 0);
	return 0;
}

static const struct watchdog_info info = {
	.identity = "lab",
	.options = WDIOF_SETTIMEOUT | WDIOF_KEEPALIVEPING | WDIOF_MAGICCLOSE,
};
static const struct watchdog_ops operations = { .start = feed, .stop = stop };

static int probe(struct platform_device *slot)
{
	struct watchdog_device *watchdog = devm_kzalloc(&slot->dev, sizeof(*watchdog), GFP_KERNEL);

	if (!watchdog)
		return -ENOMEM;
	*watchdog = (struct watchdog_device){
		.parent = &slot->dev,
		.info = &info,
		.ops = &operations,
		.min_timeout = 1,
		.timeout = 30,
		.max_timeout = 3600,
	};
	/* As the driver of QEMU's i6300ESB does. */
	watchdog_stop_on_reboot(watchdog);
	watchdog_stop_on_unregister(watchdog);
	return devm_watchdog_register_device(&slot->dev, watchdog);
}

static struct platform_driver driver = { .probe = probe, .driver.name = "lab-watchdog" };

static int __init lab_watchdog_init(void)
{
	if (is_present)
		platform_device_register_simple("lab-watchdog", 0, NULL, 0);
	return platform_driver_register(&driver);
}
late_initcall(lab_watchdog_init);
