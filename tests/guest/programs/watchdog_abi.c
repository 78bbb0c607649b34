/*
 * What Up and Down do with a watchdog. Needs a node that is down, and a watchdog that is free.
 * It leaves the node fenced, so the machine is reset SECONDS later.
 *
 * Usage: watchdog_abi SECONDS
 */
#include <linux/watchdog.h>
#include <stdbool.h>

#include "check.h"

static int device, seconds;
static uint32_t lease_us = 1000000;

static bool is_running(void)
{
	char state[16] = "";
	int file;

	WORKS(file = open("/sys/class/watchdog/watchdog0/state", O_RDONLY));
	WORKS(read(file, state, sizeof(state) - 1));
	WORKS(close(file));
	return strcmp(state, "active\n") == 0;
}

static int arm(void)
{
	int watchdog;

	WORKS(watchdog = open("/dev/watchdog", O_WRONLY));
	WORKS(ioctl(watchdog, WDIOC_SETTIMEOUT, &seconds));
	WORKS(write(watchdog, "V", 1));
	return watchdog;
}

static int up_with(int watchdog, uint32_t claimed_ms)
{
	struct hidra_node_entry self;
	struct hidra_up up = alone(&self);
	int outcome;

	up.flags |= HIDRA_UP_WATCHDOG;
	up.watchdog_fd = watchdog;
	up.watchdog_ms = claimed_ms;
	up.lease_us = lease_us;
	outcome = ioctl(device, HIDRA_IOC_UP, &up);
	/* The module borrows the request's first bytes to ask for the timeout. */
	CHECK(strcmp((char *)up.name, "alone") == 0);
	return outcome;
}

static void start(void)
{
	int watchdog = arm();

	WORKS(up_with(watchdog, seconds * 1000));
	WORKS(close(watchdog));
	await_event(device, HIDRA_EVENT_OPEN);
	CHECK(is_running());
}

static void down(void)
{
	WORKS(ioctl(device, HIDRA_IOC_DOWN, &(struct hidra_down){ 0 }));
}

static void only_a_fitting_watchdog_is_taken(void)
{
	int watchdog = arm();

	FAILS(up_with(-1, seconds * 1000), ENOTTY);
	FAILS(up_with(device, seconds * 1000), ENOTTY);
	FAILS(up_with(open("/dev/null", O_WRONLY), seconds * 1000), ENOTTY);
	FAILS(up_with(open("/etc/passwd", O_RDONLY), seconds * 1000), ENOTTY);
	FAILS(up_with(watchdog, seconds * 1000 - 1), ENOLCK);
	/* The claim is four leases, and the truth is not. */
	lease_us = seconds * 250000 + 1000;
	FAILS(up_with(watchdog, seconds * 2000), EINVAL);
	lease_us = 1000000;
	/* This one is refused only after the module has taken the file. */
	FAILS(up_with(watchdog, HIDRA_MAX_WATCHDOG_MS + 1), EINVAL);
	WORKS(close(watchdog));
	CHECK(!is_running());
}

static void down_has_stopped_it_when_it_returns(void)
{
	start();
	down();
	CHECK(!is_running());
}

static void a_node_that_failed_keeps_it_and_stays_down(void)
{
	struct hidra_step_register step = { 1, 1000, HIDRA_STEP_LEAVE_ON_DEATH, 0 };
	struct hidra_node_entry self;
	struct hidra_up up = alone(&self);
	int owner = open_device(O_RDONLY);

	start();
	WORKS(ioctl(owner, HIDRA_IOC_STEP_REGISTER, &step));
	WORKS(close(owner));
	CHECK(await_event(device, HIDRA_EVENT_DOWN).reason == HIDRA_DOWN_OWNER_DIED);
	down();
	FAILS(ioctl(device, HIDRA_IOC_UP, &up), EBUSY);
	FAILS(open("/dev/watchdog", O_WRONLY), EBUSY);
	CHECK(is_running());
}

int main(int argc, char **argv)
{
	CHECK(argc == 2);
	seconds = atoi(argv[1]);
	device = open_device(O_RDONLY);
	only_a_fitting_watchdog_is_taken();
	down_has_stopped_it_when_it_returns();
	a_node_that_failed_keeps_it_and_stays_down();
}
