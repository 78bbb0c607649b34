/* The promises of the ioctl interface, to older, newer and mistaken programs. Needs a node that is down. */
#include <stddef.h>

#include "check.h"

/* The request as a program built with a struct of another size makes it. */
#define SIZED(request, size) _IOC(_IOC_DIR(request), _IOC_TYPE(request), _IOC_NR(request), size)

/* Up, with one field spoiled. */
#define UP_FAILS(spoil, error)                                  \
	do {                                                    \
		struct hidra_node_entry self;                   \
		struct hidra_up up = alone(&self);              \
		spoil;                                          \
		FAILS(ioctl(device, HIDRA_IOC_UP, &up), error); \
	} while (0)

static const struct hidra_key keys[] = { { { 1 } }, { { 2 } }, { { 2 } } };
static int device;
static char *unmapped, *read_only;

static void make_bad_memory(void)
{
	size_t page = getpagesize();
	char *pages = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(pages != MAP_FAILED);
	unmapped = pages + page;
	read_only = pages + 2 * page;
	WORKS(mprotect(unmapped, page, PROT_NONE));
	WORKS(mprotect(read_only, page, PROT_READ));
}

static struct hidra_status status(void)
{
	struct hidra_status status = { 0 };

	WORKS(ioctl(device, HIDRA_IOC_STATUS, &status));
	return status;
}

static void the_version_is_told(void)
{
	struct hidra_version version = { 0 };

	WORKS(ioctl(device, HIDRA_IOC_VERSION, &version));
	CHECK(version.abi == HIDRA_ABI_VERSION && version.backend == HIDRA_BACKEND_MODULE);
}

static void unknown_requests_are_refused(void)
{
	uint64_t argument = 0;

	FAILS(ioctl(device, _IOWR(HIDRA_IOC_MAGIC, 255, argument), &argument), ENOTTY);
	FAILS(ioctl(device, _IOWR(HIDRA_IOC_MAGIC + 1, HIDRA_NR_VERSION, argument), &argument), ENOTTY);
	CHECK(!isatty(device));
}

static void a_bad_configuration_starts_nothing(void)
{
	UP_FAILS(up.flags |= 1u << 31, EINVAL);
	UP_FAILS(self.flags = 2, EINVAL);
	UP_FAILS(self.id = 0, EINVAL);
	UP_FAILS(self.votes = 256, EINVAL);
	UP_FAILS(up.node = 2, EINVAL);
	UP_FAILS(up.node_count = 0, EINVAL);
	UP_FAILS(up.node_count = UINT32_MAX, EINVAL);
	UP_FAILS(up.tie_breaker = HIDRA_MAX_NODES + 1, EINVAL);
	UP_FAILS(up.heartbeat_us = 0, EINVAL);
	UP_FAILS(up.lease_us = UINT32_MAX, EINVAL);
	UP_FAILS(up.mtu = HIDRA_MIN_MTU - 1, EINVAL);
	UP_FAILS(memset(up.name, 'x', sizeof(up.name)), EINVAL);
	UP_FAILS(up.nodes = 0, EFAULT);
	UP_FAILS(up.nodes = (uintptr_t)(unmapped - 1), EFAULT);
	UP_FAILS(self.udp_port = 5405, EAFNOSUPPORT);
	UP_FAILS(up.ifindex = 9999, ENODEV);
	UP_FAILS(up.ifindex = if_nametoindex("lo"), ENODEV);
	UP_FAILS(self.address[5] ^= 1, EADDRNOTAVAIL);
	UP_FAILS(up.state_fd = -1, EBADF);
	UP_FAILS(up.state_fd = device, EBADF);
	UP_FAILS(up.state_fd = open("/etc/passwd", O_RDONLY), EBADF);
	UP_FAILS(up.key_count = 1, EFAULT);
	UP_FAILS((up.keys = (uintptr_t)keys, up.key_count = HIDRA_MAX_KEYS + 1), EINVAL);
	UP_FAILS(up.second_link = (uintptr_t)(unmapped - 1), EFAULT);
	CHECK(status().state == HIDRA_STATE_DOWN);
}

static void a_good_one_starts_the_node_once(void)
{
	struct hidra_node_entry self;
	struct hidra_up up = alone(&self);

	up.keys = (uintptr_t)keys;
	up.key_count = 1;
	WORKS(ioctl(device, HIDRA_IOC_UP, &up));
	await_event(device, HIDRA_EVENT_OPEN);
	FAILS(ioctl(device, HIDRA_IOC_UP, &up), EALREADY);
}

static int set_keys(const void *first, uint32_t count)
{
	struct hidra_set_keys request = { .keys = (uintptr_t)first, .key_count = count };

	return ioctl(device, HIDRA_IOC_SET_KEYS, &request);
}

static void only_sound_keys_are_taken(void)
{
	FAILS(set_keys(keys, 0), EINVAL);
	FAILS(set_keys(keys, HIDRA_MAX_KEYS + 1), EINVAL);
	FAILS(set_keys(&keys[1], 2), EINVAL);
	FAILS(set_keys(unmapped - 1, 1), EFAULT);
	CHECK(status().key_count == 1);
	WORKS(set_keys(keys, 2));
	CHECK(status().key_count == 2);
}

static void a_refused_charter_changes_nothing(void)
{
	struct hidra_node_entry nodes[2];
	struct hidra_up up = alone(&nodes[0]);
	struct hidra_reconfigure request = {
		.nodes = (uintptr_t)nodes,
		.node_count = 2,
		.tie_breaker = 1,
		.heartbeat_us = up.heartbeat_us,
		.lease_us = up.lease_us,
	};
	struct hidra_force_quorum force = { .survivors = { { 1 } } };

	nodes[1] = (struct hidra_node_entry){ .id = 2, .votes = 2, .address = { 2, 0, 0, 0, 9, 9 } };
	FAILS(ioctl(device, HIDRA_IOC_RECONFIGURE, &request), EDEADLK);
	nodes[1].votes = 0;
	nodes[0].address[5] ^= 1;
	FAILS(ioctl(device, HIDRA_IOC_RECONFIGURE, &request), EADDRNOTAVAIL);
	request.nodes = (uintptr_t)(unmapped - 1);
	FAILS(ioctl(device, HIDRA_IOC_RECONFIGURE, &request), EFAULT);
	FAILS(ioctl(device, HIDRA_IOC_FORCE_QUORUM, &force), EISCONN);
	CHECK(status().configured.words[0] == 1 && status().charter == 0);
}

static void a_shorter_struct_is_padded_with_zeros(void)
{
	size_t size = offsetof(struct hidra_status, members);
	struct hidra_step_complete complete = { .registration = 12345, .flags = UINT32_MAX };
	/* It ends where memory does, so touching one byte more would fail. */
	struct hidra_status *old = (void *)(unmapped - size);

	WORKS(ioctl(device, SIZED(HIDRA_IOC_STATUS, size), old));
	CHECK(old->node == 1 && old->member_count == 1);

	size = offsetof(struct hidra_step_complete, flags);
	FAILS(ioctl(device, SIZED(HIDRA_IOC_STEP_COMPLETE, size), &complete), ENOENT);
}

static void a_longer_struct_passes_if_the_excess_is_zero(void)
{
	struct {
		struct hidra_step_register known;
		uint32_t later[100];
	} step = { .known = { .step = 1, .deadline_ms = 1000 } };
	unsigned long request = SIZED(HIDRA_IOC_STEP_REGISTER, sizeof(step));

	step.later[99] = 1;
	FAILS(ioctl(device, request, &step), E2BIG);
	step.later[99] = 0;
	WORKS(ioctl(device, request, &step));
	WORKS(ioctl(device, HIDRA_IOC_STEP_DROP, &(struct hidra_step_drop){ step.known.registration }));
}

static void unknown_flags_are_refused(void)
{
	struct hidra_step_register step = { .step = 1, .deadline_ms = 1000, .flags = 1u << 31 };
	struct hidra_step_complete complete = { .flags = 1u << 31 };
	struct hidra_force_quorum force = { .survivors = { { 1 } }, .flags = 1u << 31 };

	FAILS(ioctl(device, HIDRA_IOC_DOWN, &(struct hidra_down){ .flags = 1u << 31 }), EINVAL);
	FAILS(ioctl(device, HIDRA_IOC_FORCE_QUORUM, &force), EINVAL);
	FAILS(ioctl(device, HIDRA_IOC_REWIND, &(struct hidra_rewind){ .flags = 1u << 31 }), EINVAL);
	FAILS(ioctl(device, HIDRA_IOC_STEP_REGISTER, &step), EINVAL);
	step.flags = 0;
	WORKS(ioctl(device, HIDRA_IOC_STEP_REGISTER, &step));
	complete.registration = step.registration;
	FAILS(ioctl(device, HIDRA_IOC_STEP_COMPLETE, &complete), EINVAL);
	WORKS(ioctl(device, HIDRA_IOC_STEP_DROP, &(struct hidra_step_drop){ step.registration }));
}

static void bad_pointers_are_refused(void)
{
	const unsigned long requests[] = {
		HIDRA_IOC_VERSION,	 HIDRA_IOC_UP,		  HIDRA_IOC_DOWN,
		HIDRA_IOC_STATUS,	 HIDRA_IOC_COUNTERS,	  HIDRA_IOC_REWIND,
		HIDRA_IOC_STEP_REGISTER, HIDRA_IOC_STEP_COMPLETE, HIDRA_IOC_STEP_DROP,
		HIDRA_IOC_LINK_LIST,	 HIDRA_IOC_SET_KEYS,	  HIDRA_IOC_RECONFIGURE,
		HIDRA_IOC_FORCE_QUORUM,
	};
	struct hidra_event event;

	unmapped[-1] = 0;
	for (size_t i = 0; i < sizeof(requests) / sizeof(*requests); i++) {
		FAILS(ioctl(device, requests[i], NULL), EFAULT);
		FAILS(ioctl(device, requests[i], unmapped - 1), EFAULT);
		FAILS(ioctl(device, requests[i], (void *)-4096), EFAULT);
	}
	FAILS(ioctl(device, HIDRA_IOC_STATUS, read_only), EFAULT);

	/* A failed read loses nothing. */
	WORKS(ioctl(device, HIDRA_IOC_REWIND, &(struct hidra_rewind){ 0 }));
	FAILS(read(device, unmapped, sizeof(event)), EFAULT);
	FAILS(read(device, &event, sizeof(event) - 1), EINVAL);
	CHECK(next_event(device).kind == HIDRA_EVENT_UP);
}

static int register_step(int owner, uint32_t step, uint32_t deadline_ms)
{
	struct hidra_step_register request = { .step = step, .deadline_ms = deadline_ms };

	return ioctl(owner, HIDRA_IOC_STEP_REGISTER, &request) ?: (int)request.registration;
}

static void registrations_have_limits_and_owners(void)
{
	int owner = open_device(O_RDWR), id;

	FAILS(register_step(owner, 0, 1), EINVAL);
	FAILS(register_step(owner, HIDRA_MAX_STEP + 1, 1), EINVAL);
	FAILS(register_step(owner, 1, 0), EINVAL);
	FAILS(register_step(owner, 1, HIDRA_MAX_STEP_DEADLINE_MS + 1), EINVAL);
	for (size_t i = 0; i < HIDRA_MAX_REGISTRATIONS; i++)
		WORKS(id = register_step(owner, HIDRA_MAX_STEP, HIDRA_MAX_STEP_DEADLINE_MS));
	FAILS(register_step(device, 1, 1), ENOSPC);

	struct hidra_step_complete complete = { .registration = id };

	FAILS(ioctl(device, HIDRA_IOC_STEP_DROP, &(struct hidra_step_drop){ id }), ENOENT);
	FAILS(ioctl(device, HIDRA_IOC_STEP_COMPLETE, &complete), ENOENT);
	FAILS(ioctl(owner, HIDRA_IOC_STEP_COMPLETE, &complete), ESTALE);
	WORKS(close(owner));
	WORKS(register_step(device, 1, 1));
}

int main(void)
{
	device = open_device(O_RDWR);
	make_bad_memory();
	the_version_is_told();
	unknown_requests_are_refused();
	a_bad_configuration_starts_nothing();
	a_good_one_starts_the_node_once();
	only_sound_keys_are_taken();
	a_refused_charter_changes_nothing();
	a_shorter_struct_is_padded_with_zeros();
	a_longer_struct_passes_if_the_excess_is_zero();
	unknown_flags_are_refused();
	bad_pointers_are_refused();
	registrations_have_limits_and_owners();

	/* None of that has disturbed the node, and going down twice is no error. */
	CHECK(status().member_count == 1);
	for (int i = 0; i < 2; i++)
		WORKS(ioctl(device, HIDRA_IOC_DOWN, &(struct hidra_down){ 0 }));
	CHECK(status().down_reason == HIDRA_DOWN_REQUESTED);
	return 0;
}
