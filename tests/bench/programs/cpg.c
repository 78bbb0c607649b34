/*
 * Usage: cpg [MILLISECONDS WINDOW]
 * A client of Corosync's process groups. It prints the group's size whenever that changes. With
 * arguments it sends instead, once the group has three members, with WINDOW of its messages on their
 * way at a time. It then reports one turn of that length, as `hidra-probe broadcast` does.
 */
#include <corosync/cpg.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double length;
static int window, in_flight;
static unsigned int me;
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
	if (!window)
		printf("%zu\n", member_count);
}

static void delivered(cpg_handle_t handle, const struct cpg_name *group, uint32_t node,
		      uint32_t pid, void *message, size_t bytes)
{
	static double first, began;
	static size_t count, before;
	static bool is_over;

	if (node == me)
		in_flight--;
	/* The clock is dear on an emulator. */
	if (++count % 16 || is_over)
		return;
	double time = now();
	if (!first)
		first = time;
	if (!began && time - first >= length / 3) {
		puts("measuring");
		began = time;
		before = count;
	} else if (began && time - began >= length) {
		double rate = (count - before) / (time - began);

		printf("{\"figure\":%f,\"per_second\":%f,\"operations\":%zu}\n", rate, rate, count);
		is_over = true;
	}
}

static int send_paced(cpg_handle_t handle)
{
	char message[64] = {};
	struct iovec part = { message, sizeof message };
	struct pollfd news = { .events = POLLIN };

	cpg_fd_get(handle, &news.fd);
	cpg_local_get(handle, &me);
	while (members_now < 3)
		cpg_dispatch(handle, CS_DISPATCH_ONE);
	do {
		while (in_flight < window && cpg_mcast_joined(handle, CPG_TYPE_AGREED, &part, 1) == CS_OK)
			in_flight++;
		poll(&news, 1, 10);
	} while (cpg_dispatch(handle, CS_DISPATCH_ALL) == CS_OK);
	return 1;
}

int main(int argc, char **argv)
{
	cpg_callbacks_t callbacks = { .cpg_confchg_fn = changed, .cpg_deliver_fn = delivered };
	struct cpg_name group = { .length = 5, .value = "bench" };
	cpg_handle_t handle;

	if (argc > 2) {
		length = atoi(argv[1]) / 1e3;
		window = atoi(argv[2]);
	}
	setlinebuf(stdout);
	/* Both fail until Corosync has started. */
	while (cpg_initialize(&handle, &callbacks) != CS_OK)
		usleep(100000);
	while (cpg_join(handle, &group) != CS_OK)
		usleep(100000);
	return window ? send_paced(handle) : cpg_dispatch(handle, CS_DISPATCH_BLOCKING) != CS_OK;
}
