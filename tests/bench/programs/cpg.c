/*
 * A client of Corosync's process groups. It prints the group's size whenever that changes. With an
 * argument it floods the group instead, once that has three members, and prints how many messages a
 * second it delivers, in the intervals of `hidra-probe broadcast`.
 */
#include <corosync/cpg.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define WARM_UP 2.5
#define INTERVAL 0.5
#define ROUND 10.0
/* It sends so many between two looks at what has come. */
#define BURST 256

static bool floods;
static size_t members_now;

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void changed(cpg_handle_t handle, const struct cpg_name *group,
		    const struct cpg_address *members, size_t member_count,
		    const struct cpg_address *left, size_t left_count,
		    const struct cpg_address *joined, size_t joined_count)
{
	members_now = member_count;
	if (!floods)
		printf("%zu\n", member_count);
}

static void delivered(cpg_handle_t handle, const struct cpg_name *group, uint32_t node,
		      uint32_t pid, void *message, size_t length)
{
	static double first, began;
	static size_t count, samples;

	/* The clock is dear on an emulator. */
	if (++count % 64 || began - first >= ROUND)
		return;
	double time = now();

	if (!first)
		first = began = time;
	if (time - began < INTERVAL)
		return;
	if (began - first >= WARM_UP || time - first >= ROUND)
		printf("%c%f", samples++ ? ',' : '[', count / (time - began));
	began = time;
	count = 0;
	if (began - first >= ROUND)
		puts("]");
}

static int flood(cpg_handle_t handle)
{
	char message[64] = {};
	struct iovec part = { message, sizeof message };
	struct pollfd news = { .events = POLLIN };

	cpg_fd_get(handle, &news.fd);
	while (members_now < 3)
		cpg_dispatch(handle, CS_DISPATCH_ONE);
	do {
		int sent = 0;

		while (sent < BURST && cpg_mcast_joined(handle, CPG_TYPE_AGREED, &part, 1) == CS_OK)
			sent++;
		if (sent < BURST)
			poll(&news, 1, 10);
	} while (cpg_dispatch(handle, CS_DISPATCH_ALL) == CS_OK);
	return 1;
}

int main(int argc, char **argv)
{
	cpg_callbacks_t callbacks = { .cpg_confchg_fn = changed, .cpg_deliver_fn = delivered };
	struct cpg_name group = { .length = 5, .value = "bench" };
	cpg_handle_t handle;

	floods = argc > 1;
	setlinebuf(stdout);
	/* Both fail until Corosync has started. */
	while (cpg_initialize(&handle, &callbacks) != CS_OK)
		usleep(100000);
	while (cpg_join(handle, &group) != CS_OK)
		usleep(100000);
	return floods ? flood(handle) : cpg_dispatch(handle, CS_DISPATCH_BLOCKING) != CS_OK;
}
